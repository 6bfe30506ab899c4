"""Which chip answers at an address.

An access whose address is known when compiling goes straight to its register. If that is the TIA's, it does not test
for the end of an overlong frame, and marks its block as one that must not run near there.
"""

from stampede.atari.cartridge import bank_at, read_cartridge, rom_byte, write_cartridge
from stampede.atari.compiler.intrinsics import known, mark, rarely
from stampede.atari.compiler.language import outlined
from stampede.atari.riot import read_riot, write_riot
from stampede.atari.state import cart, r, s
from stampede.atari.tia import LINE_CYCLES, VSYNC, WRITERS, WSYNC, effect_clock, read_tia

# A translated block has at most this many instructions and WSYNCs.
LONGEST_BLOCK = 40
MOST_WAITS = 4

_WROTE = 256  # added to `r.bus` after a write


def _deadline() -> int:
    """From this cycle on, a write to the TIA ends the frame."""
    return (343 if cart.is_pal else 291) * LINE_CYCLES


def last_safe_cycle() -> int:
    """A block that is entered before this cycle cannot reach the deadline, so it need not test for it."""
    return _deadline() - (LONGEST_BLOCK + 1) * 8 - (MOST_WAITS + 1) * LINE_CYCLES


def _end_of_line(cycle: int) -> int:
    return (cycle + LINE_CYCLES - 1) // LINE_CYCLES * LINE_CYCLES


@outlined
def _write_any_tia(register: int, value: int, cycle: int, bus: int) -> int:
    """Return the cycle at which the processor goes on."""
    if rarely(cycle >= _deadline()):
        s.stop = 1
    clock = effect_clock(register, cycle)
    s.touched = max(s.touched, clock)
    WRITERS[register](value, clock)
    return _end_of_line(cycle) if register == WSYNC and bus < _WROTE else cycle


def _read_chip(address: int, cycle: int, bus: int) -> int:
    if address & 0x80:
        return read_riot(address & 7, cycle)
    if known(address):
        mark()
    else:
        s.touched = max(s.touched, cycle * 3)
    return read_tia(address & 15, cycle) | bus & 0x3F


@outlined
def _read_any_chip(address: int, cycle: int, bus: int) -> int:
    return _read_chip(address, cycle, bus)


@outlined
def _write_any_riot(address: int, value: int, cycle: int) -> None:
    write_riot(address, value, cycle)


def read(address: int) -> int:
    if address & 0x1000:
        value = read_cartridge(address)
    elif rarely(not address & 0x80 or address & 0x200):
        value = (_read_chip if known(address) else _read_any_chip)(address, r.cycle, r.bus) & 255
    else:
        value = s.ram[address & 127]
    r.bus = value
    return value


def _write_tia(register: int, value: int) -> None:
    if not known(register):
        r.cycle = _write_any_tia(register, value, r.cycle, r.bus)
        r.leave |= s.stop or r.cycle >= last_safe_cycle()
        return
    mark()
    if register == WSYNC:
        r.cycle = _end_of_line(r.cycle)
        r.waits += 1
    else:
        WRITERS[register](value, effect_clock(register, r.cycle))
        if register == VSYNC:
            r.leave = s.stop


def write(address: int, value: int) -> None:
    if rarely(address & 0x1000):
        write_cartridge(address, value)
    elif not address & 0x80:
        _write_tia(address & 63, value)
    elif rarely(address & 0x200):
        (write_riot if known(address) else _write_any_riot)(address, value, r.cycle)
    else:
        s.ram[address & 127] = value
    r.bus = value + _WROTE


def fetch() -> int:
    address = r.pc
    r.pc = address + 1 & 0xFFFF
    if known(address):  # a block's code is plain ROM, and skipping the tests speeds up translating
        r.bus = rom_byte(bank_at(address), address)
        return r.bus
    return read(address)


def read_word(low: int, high: int) -> int:
    return read(low) + read(high) * 256
