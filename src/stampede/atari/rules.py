"""The words that `games.toml` uses to read a game's score, lives and end from its memory."""

from collections.abc import Callable, Iterable

from stampede.atari.state import s


def ram(address: int) -> int:
    return s.ram[address & 127]


def extra_ram(address: int) -> int:
    return s.extra_ram[address & 127]


def signed(byte: int) -> int:
    return (byte & 255 ^ 128) - 128


def decimal(byte: int) -> int:
    return (byte >> 4) * 10 + (byte & 15)


def bcd(*addresses: int) -> int:
    """A number with two digits to a byte, lowest first."""
    total = 0
    for place, address in enumerate(addresses):
        total += decimal(ram(address)) * pow(100, place)
    return total


def digits(read: Callable[[int], int], *addresses: int) -> int:
    """A number with one digit to a byte, lowest first. `read` turns a byte into its digit."""
    total = 0
    for place, address in enumerate(addresses):
        total += read(ram(address)) * pow(10, place)
    return total


def blank_as_zero(byte: int) -> int:
    return 0 if byte & 15 == 10 else byte & 15


def whole_byte(byte: int) -> int:
    return byte


def alien_digit(byte: int) -> int:
    return 0 if byte == 0x80 else byte >> 3


def riverraid_digit(byte: int) -> int:
    return 0 if byte & 7 or byte > 72 else byte >> 3


def boxing_points(address: int) -> int:
    return 100 if ram(address) == 0xC0 else bcd(address)


def count(addresses: Iterable[int], *values: int) -> int:
    """How many of the bytes have one of the values."""
    total = 0
    for address in addresses:
        total += ram(address) in values
    return total


def checkers(*pieces: int) -> int:
    total = 0
    for first in 0x80, 0x89, 0x92, 0x9B:
        total += count(range(first, first + 8), *pieces)
    return total


def backgammon_result() -> int:
    """1 or -1 once a side has borne all its pieces off. A board in the middle of a move does not count."""
    our_pieces = ours_off = -signed(ram(0x80))
    their_pieces = theirs_off = signed(ram(0x8E))
    for address in range(0x81, 0x9C):
        if address != 0x8E:
            our_pieces += max(-signed(ram(address)), 0)
            their_pieces += max(signed(ram(address)), 0)
    if signed(our_pieces) != 15 or signed(their_pieces) != 15:
        return 0
    return 1 if ours_off == 15 else -1 if theirs_off == 15 else 0


def solved_faces() -> int:
    total = 0
    for first in range(0xA0, 0xA0 + 6 * 9, 9):
        total += count(range(first + 1, first + 9), ram(first)) == 8
    return total


_HOLE, _PAR, _CARRIED, _STROKES, _STROKES_BEFORE = range(5)


def golf_reward() -> int:
    """A hole earns its par less its strokes. The strokes shown start again from 0 now and then."""
    memory = s.memory
    reward = 0
    if bcd(0xAF) != memory[_HOLE]:
        strokes = memory[_STROKES] + memory[_CARRIED] - memory[_STROKES_BEFORE]
        reward = memory[_PAR] - strokes if strokes > 0 else 0
        memory[_HOLE] = bcd(0xAF)
        memory[_CARRIED] = 0
        memory[_STROKES_BEFORE] = memory[_STROKES]
    if bcd(0x88):
        memory[_PAR] = bcd(0x88)
    else:
        memory[_CARRIED] += memory[_STROKES] if bcd(0x87) < memory[_STROKES] else 0
        memory[_STROKES] = bcd(0x87)
    return reward
