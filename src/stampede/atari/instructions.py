"""What each instruction of the 6507 does. It gets the byte that was read, and returns the byte to write."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stampede.atari.bus import fetch, read, read_word, write
from stampede.atari.cartridge import read_cartridge
from stampede.atari.compiler.intrinsics import rarely
from stampede.atari.compiler.language import outlined
from stampede.atari.state import DPC, cart, r, s

Operation = Callable[[int], Any]


def _set_nz(value: int) -> int:
    r.n = r.z = value & 255
    return r.z


def _status() -> int:
    return (r.n & 0x80 | s.v >> 1 | 0x30 | s.d << 3 | s.i << 2 | (r.z == 0) << 1 | r.c) & 255


def _set_status(status: int) -> None:
    r.n = status
    s.v = status << 1 & 0x80
    s.d = status >> 3 & 1
    s.i = status >> 2 & 1
    r.z = ~status & 2
    r.c = status & 1


def _push(value: int) -> None:
    pointer = s.sp
    s.sp = pointer - 1
    write(0x100 + pointer, value)


def _pull() -> int:
    s.sp += 1
    return read(0x100 + s.sp)


def _first_pull() -> int:
    read(0x100 + s.sp)  # it shows as the bus value under a stack that lies in the TIA
    return _pull()


def _load(register: str, m: int) -> None:
    r[register] = _set_nz(m)


def _store(register: str, m: int) -> int:
    return r[register]


def _transfer(source: str, destination: str, change: int, m: int) -> None:
    r[destination] = _set_nz(r[source] + change)


def _set_flag(owner: Any, flag: str, value: int, m: int) -> None:
    owner[flag] = value


def _compare(register: str, m: int) -> int:
    r.c = r[register] >= m
    return _set_nz(r[register] - m)


def _branch(owner: Any, flag: str, bits: int, wanted: bool, m: int) -> None:
    if (owner[flag] & bits != 0) == wanted:
        target = r.pc + (m ^ 128) - 128 & 0xFFFF
        r.cycle += 2 if (target ^ r.pc) & 0xFF00 else 1
        r.jump(target)


def _shift(is_left: bool, takes_carry: bool, m: int) -> int:
    carry = r.c if takes_carry else 0
    r.c = m >> 7 & 1 if is_left else m & 1
    return _set_nz(m << 1 | carry if is_left else m >> 1 | carry << 7)


def _increment(change: int, m: int) -> int:
    return _set_nz(m + change)


def _on_accumulator(operation: Operation, m: int) -> None:
    r.a = operation(r.a)


def _both(first: Operation, second: Operation, m: int) -> int:
    m = first(m)
    second(m)
    return m


def _from_decimal(value: int) -> int:
    return (value >> 4) * 10 + (value & 15)


def _to_decimal(value: int) -> int:
    return value % 100 // 10 * 16 + value % 10


@outlined
def _add_decimal(a: int, m: int, carry: int, subtracts: int) -> int:
    """ALE goes through binary, and so differs from the chip on bad digits. Bit 8 of the result is the carry."""
    if subtracts:
        total = _from_decimal(a) - _from_decimal(m) - 1 + carry
        total += 100 if total < 0 else 0
        result = _from_decimal(total & 255) if total < 0 else _to_decimal(total)
        carry = a >= m + 1 - carry
    else:
        total = _from_decimal(a) + _from_decimal(m) + carry
        result = _to_decimal(total & 255)
        carry = total > 99
    s.v = (a ^ result) & (m ^ result) & 0x80
    return result | carry << 8


def _add(subtracts: bool, m: int) -> None:
    if rarely(s.d):
        total = _add_decimal(r.a, m, r.c, subtracts) & 511
    else:
        m ^= 255 * subtracts
        total = r.a + m + r.c
        s.v = (r.a ^ total) & (m ^ total) & 0x80
    r.a = _set_nz(total)
    r.c = total >> 8


def _ora(m: int) -> None:
    r.a = _set_nz(r.a | m)


def _and(m: int) -> None:
    r.a = _set_nz(r.a & m)


def _eor(m: int) -> None:
    r.a = _set_nz(r.a ^ m)


def _bit(m: int) -> None:
    r.n = m
    r.z = r.a & m
    s.v = m << 1 & 0x80


def _tsx(m: int) -> None:
    r.x = _set_nz(s.sp)


def _txs(m: int) -> None:
    s.sp = r.x


def _pha(m: int) -> None:
    _push(r.a)


def _php(m: int) -> None:
    _push(_status())


def _pla(m: int) -> None:
    r.a = _set_nz(_first_pull())


def _plp(m: int) -> None:
    _set_status(_first_pull())


def _jmp(m: int) -> None:
    r.jump(r.address)


def _push_pc() -> None:
    _push(r.pc >> 8)
    _push(r.pc & 255)


def _jsr(m: int) -> None:
    low = fetch()
    _push_pc()
    target = low + fetch() * 256
    r.expect(r.pc)
    r.jump(target)


def _rts(m: int) -> None:
    last = _first_pull() + _pull() * 256
    if rarely(last & 0x1000 and (cart.hot <= last & 0xFFF < cart.hot_end or cart.scheme == DPC)):
        read_cartridge(last)  # the byte before the target is read too, and the cartridge notices
    r.jump(last + 1 & 0xFFFF)


def _brk(m: int) -> None:
    fetch()
    _push_pc()
    _push(_status())
    s.i = 1
    r.jump(read_word(0xFFFE, 0xFFFF))


def _rti(m: int) -> None:
    _plp(m)
    r.jump(_pull() + _pull() * 256)


def _nop(m: int) -> None:
    pass


def _jam(m: int) -> None:
    s.jammed = r.leave = 1
    r.jump(r.pc)


# The rest are undocumented. Where real chips vary, these do what ALE does.


def _lax(m: int) -> None:
    r.a = r.x = _set_nz(m)


def _sax(m: int) -> int:
    return r.a & r.x


def _anc(m: int) -> None:
    _and(m)
    r.c = r.a >> 7


def _asr(m: int) -> None:
    r.a = _shift(False, False, r.a & m)


def _arr(m: int) -> None:
    m &= r.a
    rotated = _shift(False, True, m)
    s.v = (rotated ^ rotated << 1) << 1 & 0x80
    r.c = (m & 0xF0) + (m & 0x10) > 0x50 if s.d else m >> 7
    low = rotated + (6 if (m & 15) + (m & 1) > 5 else 0) & 15
    r.a = (rotated & 0xF0 | low) + 0x60 * r.c & 255 if s.d else rotated


def _sbx(m: int) -> None:
    r.x &= r.a
    r.x = _compare("x", m)


def _ane(m: int) -> None:
    r.a = _set_nz((r.a | 0xEE) & r.x & m)


def _lxa(m: int) -> None:
    _lax((r.a | 0xEE) & m)


def _las(m: int) -> None:
    _lax(s.sp & m)
    s.sp = r.a


def _with_page(operation: Operation, m: int) -> int:
    return operation(m) & (r.address >> 8) + 1


def _shs(m: int) -> int:
    s.sp = _sax(m)
    return _with_page(_sax, m)


OPERATIONS: dict[str, Operation] = {
    **{f"LD{name.upper()}": partial(_load, name) for name in "axy"},
    **{f"ST{name.upper()}": partial(_store, name) for name in "axy"},
    **{f"T{pair.upper()}": partial(_transfer, pair[0], pair[1], 0) for pair in ("ax", "ay", "xa", "ya")},
    **{f"IN{name.upper()}": partial(_transfer, name, name, 1) for name in "xy"},
    **{f"DE{name.upper()}": partial(_transfer, name, name, -1) for name in "xy"},
    **{f"CL{flag.upper()}": partial(_set_flag, r if flag == "c" else s, flag, 0) for flag in "cdiv"},
    **{f"SE{flag.upper()}": partial(_set_flag, r if flag == "c" else s, flag, 1) for flag in "cdi"},
    **{name: partial(_compare, register) for name, register in (("CMP", "a"), ("CPX", "x"), ("CPY", "y"))},
    "BPL": partial(_branch, r, "n", 0x80, False),
    "BMI": partial(_branch, r, "n", 0x80, True),
    "BVC": partial(_branch, s, "v", 0x80, False),
    "BVS": partial(_branch, s, "v", 0x80, True),
    "BCC": partial(_branch, r, "c", 1, False),
    "BCS": partial(_branch, r, "c", 1, True),
    "BEQ": partial(_branch, r, "z", 255, False),
    "BNE": partial(_branch, r, "z", 255, True),
    "ASL": partial(_shift, True, False),
    "ROL": partial(_shift, True, True),
    "LSR": partial(_shift, False, False),
    "ROR": partial(_shift, False, True),
    "INC": partial(_increment, 1),
    "DEC": partial(_increment, -1),
    "ADC": partial(_add, False),
    "SBC": partial(_add, True),
    "SHA": partial(_with_page, _sax),
    "SHX": partial(_with_page, partial(_store, "x")),
    "SHY": partial(_with_page, partial(_store, "y")),
}
for _function in (
    *(_ora, _and, _eor, _bit, _tsx, _txs, _pha, _php, _pla, _plp, _jmp, _jsr, _rts, _brk, _rti, _nop, _jam),
    *(_lax, _sax, _anc, _asr, _arr, _sbx, _ane, _lxa, _las, _shs),
):
    OPERATIONS[_function.__name__[1:].upper()] = _function
for _name in "ASL", "ROL", "LSR", "ROR":
    OPERATIONS[f"{_name}A"] = partial(_on_accumulator, OPERATIONS[_name])
# Each changes a byte of memory, and then works on the accumulator with the result.
COMBINED = {
    "SLO": ("ASL", "ORA"),
    "RLA": ("ROL", "AND"),
    "SRE": ("LSR", "EOR"),
    "RRA": ("ROR", "ADC"),
    "DCP": ("DEC", "CMP"),
    "ISB": ("INC", "SBC"),
}
for _name, (_first, _second) in COMBINED.items():
    OPERATIONS[_name] = partial(_both, OPERATIONS[_first], OPERATIONS[_second])
