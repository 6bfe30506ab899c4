"""The RIOT's timer and ports, and the controllers, some of whose lines go to the TIA."""

from stampede.atari.compiler.language import outlined, table
from stampede.atari.state import cart, s

# The bits of `s.stick`.
UP, DOWN, LEFT, RIGHT, FIRE = 1, 2, 4, 8, 16
_INTERVAL_SHIFTS = table([0, 3, 6, 10])


def timer_left(cycle: int) -> int:
    return s.timer - 1 - (cycle - 1 - s.timer_set >> s.shift)


@outlined
def _timer_run_out(cycle: int) -> int:
    """After it has run out, the count falls once a cycle until it is read."""
    end = s.timer_set + (s.timer << s.shift)
    if not s.expired and cycle - end >= 2:
        s.expired = 1
        s.timer_seen = cycle
    return timer_left(cycle) + 1 - (s.timer_seen - end) if s.expired else end - cycle


def _read_timer(register: int, cycle: int) -> int:
    left = timer_left(cycle)
    if register & 1:
        return 0x80 if left < 0 and not s.expired else 0
    if left < 0:
        return _timer_run_out(cycle) & 255
    return left & 255


def read_riot(register: int, cycle: int) -> int:
    if register & 4:
        return _read_timer(register, cycle)
    if register:
        return s.direction if register == 1 else s.switches if register == 2 else 0
    if cart.paddles:
        return 255 ^ (0x80 >> cart.swapped if s.stick & FIRE else 0)
    return 255 ^ (s.stick & 15) << (0 if cart.swapped else 4)


def write_riot(address: int, value: int, cycle: int) -> None:
    if address & 0x14 == 0x14:
        s.timer = value
        s.shift = _INTERVAL_SHIFTS[address & 3]
        s.timer_set = cycle
        s.expired = 0
    elif address & 7 == 1:
        s.direction = value


def read_input(line: int, cycle: int) -> int:
    """INPT0 to INPT3 are the paddles, which go high once they have charged. INPT4 and INPT5 are the buttons."""
    if line >= 4:
        return 0 if line >= 6 or (not cart.paddles and line == 4 + cart.swapped and s.stick & FIRE) else 0x80
    if line >= cart.paddles:
        return 0
    if line >= 2:
        return 0x80
    charged = s.released_at + s.paddle[line & 1 ^ cart.swapped] * 1904 // 100_000
    # In ALE, a paddle that was charged before this frame began stays low.
    return 0x80 if s.origin <= charged < cycle and not s.vblank & 0x80 else 0
