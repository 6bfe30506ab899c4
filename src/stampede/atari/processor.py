"""The 6507: its opcodes, their addressing modes and cycles, and one step."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stampede.atari.bus import fetch, last_safe_cycle, read, read_word, write
from stampede.atari.cartridge import bank_at, is_plain_rom, rom_byte
from stampede.atari.compiler.intrinsics import known
from stampede.atari.compiler.language import table
from stampede.atari.instructions import COMBINED, OPERATIONS
from stampede.atari.riot import timer_left
from stampede.atari.state import r, s

NAMES = """
    BRK ORA JAM SLO NOP ORA ASL SLO PHP ORA ASLA ANC NOP ORA ASL SLO
    BPL ORA JAM SLO NOP ORA ASL SLO CLC ORA NOP  SLO NOP ORA ASL SLO
    JSR AND JAM RLA BIT AND ROL RLA PLP AND ROLA ANC BIT AND ROL RLA
    BMI AND JAM RLA NOP AND ROL RLA SEC AND NOP  RLA NOP AND ROL RLA
    RTI EOR JAM SRE NOP EOR LSR SRE PHA EOR LSRA ASR JMP EOR LSR SRE
    BVC EOR JAM SRE NOP EOR LSR SRE CLI EOR NOP  SRE NOP EOR LSR SRE
    RTS ADC JAM RRA NOP ADC ROR RRA PLA ADC RORA ARR JMP ADC ROR RRA
    BVS ADC JAM RRA NOP ADC ROR RRA SEI ADC NOP  RRA NOP ADC ROR RRA
    NOP STA NOP SAX STY STA STX SAX DEY NOP TXA  ANE STY STA STX SAX
    BCC STA JAM SHA STY STA STX SAX TYA STA TXS  SHS SHY STA SHX SHA
    LDY LDA LDX LAX LDY LDA LDX LAX TAY LDA TAX  LXA LDY LDA LDX LAX
    BCS LDA JAM LAX LDY LDA LDX LAX CLV LDA TSX  LAS LDY LDA LDX LAX
    CPY CMP NOP DCP CPY CMP DEC DCP INY CMP DEX  SBX CPY CMP DEC DCP
    BNE CMP JAM DCP NOP CMP DEC DCP CLD CMP NOP  DCP NOP CMP DEC DCP
    CPX SBC NOP ISB CPX SBC INC ISB INX SBC NOP  SBC CPX SBC INC ISB
    BEQ SBC JAM ISB NOP SBC INC ISB SED SBC NOP  ISB NOP SBC INC ISB
""".split()  # noqa: SIM905

# An addressing mode returns the operand's address. `is_read` is whether crossing a page costs a cycle.


def _implied(is_read: int) -> int:
    return 0


def _immediate(is_read: int) -> int:
    address = r.pc
    r.pc = address + 1 & 0xFFFF
    return address


def _zero_page(index: str, is_read: int) -> int:
    return fetch() + (r[index] if index else 0) & 255


def _indexed(base: int, index: str, is_read: int) -> int:
    if not index:
        return base
    r.cycle += (base & 255) + r[index] >> 8 if is_read else 0
    return base + r[index] & 0xFFFF


def _absolute(index: str, is_read: int) -> int:
    return _indexed(fetch() + fetch() * 256, index, is_read)


def _through_pointer(before: str, after: str, is_read: int) -> int:
    pointer = _zero_page(before, is_read)
    return _indexed(read_word(pointer, pointer + 1), after, is_read)  # ALE does not wrap at the end of the page


def _indirect(is_read: int) -> int:
    pointer = _absolute("", is_read)
    return read_word(pointer, pointer & 0xFF00 | pointer + 1 & 255)


# Each mode's function, and the cycles of a read.
MODES: dict[str, tuple[Callable[[int], int], int]] = {
    "": (_implied, 2),
    "#": (_immediate, 2),
    "z": (partial(_zero_page, ""), 3),
    "z,x": (partial(_zero_page, "x"), 4),
    "z,y": (partial(_zero_page, "y"), 4),
    "a": (partial(_absolute, ""), 4),
    "a,x": (partial(_absolute, "x"), 4),
    "a,y": (partial(_absolute, "y"), 4),
    "(z,x)": (partial(_through_pointer, "x", ""), 6),
    "(z),y": (partial(_through_pointer, "", "y"), 5),
    "(a)": (_indirect, 5),
}
_OWN_CYCLES = {"BRK": 7, "JSR": 6, "RTI": 6, "RTS": 6, "PHA": 3, "PHP": 3, "PLA": 4, "PLP": 4, "JAM": 2}


class Opcode(NamedTuple):
    mode: str
    reads: bool
    writes: bool
    cycles: int


def decode(opcode: int) -> Opcode:
    """The low five bits of an opcode nearly fix its mode."""
    name = NAMES[opcode]
    odd_modes = "(z,x)", "z", "#", "a", "(z),y", "z,x", "a,y", "a,x"
    even_modes = "#", "z", "", "a", "#", "z,x", "", "a,x"
    mode = (odd_modes if opcode & 1 else even_modes)[opcode >> 2 & 7]
    if name in ("STX", "LDX", "SAX", "LAX", "SHX", "SHA") and mode.endswith(",x"):
        mode = mode.replace("x", "y")
    if name == "JMP":
        return Opcode("(a)", False, False, 5) if opcode == 0x6C else Opcode("a", False, False, 3)
    if name in _OWN_CYCLES or not mode:
        return Opcode("", False, False, _OWN_CYCLES.get(name, 2))
    stores = name in ("STA", "STX", "STY", "SAX", "SHA", "SHS", "SHX", "SHY")
    modifies = name in ("ASL", "LSR", "ROL", "ROR", "INC", "DEC", *COMBINED)
    writes = stores or modifies
    cycles = MODES[mode][1] + 2 * modifies + (writes and mode in ("a,x", "a,y", "(z),y"))
    return Opcode(mode, not stores, writes, cycles + (opcode == 0xA7))  # ALE's LAX from page zero takes one more


_OPCODES = [decode(opcode) for opcode in range(256)]
_ADDRESSING = tuple(MODES[each.mode][0] for each in _OPCODES)
_OPERATIONS = tuple(OPERATIONS[name] for name in NAMES)
_READS = table([each.reads for each in _OPCODES])
_WRITES = table([each.writes for each in _OPCODES])
_CYCLES = table([each.cycles for each in _OPCODES])
_ABSOLUTE_LOADS = 0xAC, 0xAD, 0xAE
_ABSOLUTE_BIT = 0x2C


def step() -> None:
    """As in ALE, all of an instruction's cycles pass before it touches memory, and it makes no dummy accesses."""
    opcode = fetch()
    r.cycle += _CYCLES[opcode]
    r.count += 1
    r.address = _ADDRESSING[opcode](not _WRITES[opcode])
    m = 0
    if _READS[opcode]:
        if known(opcode) and known(r.address) and r.address & 0x1284 == 0x284:
            _skip_wait(opcode)
        m = read(r.address)
    result = _OPERATIONS[opcode](m)
    if _WRITES[opcode]:
        write(r.address, result & 255)


def _skip_wait(opcode: int) -> None:
    """In a loop of just a timer read and a branch, pass at once the rounds that are sure to go round again."""
    if not (is_plain_rom(r.pc) and known(bank_at(r.pc)) and known(bank_at(r.pc + 1))):
        return
    branch = NAMES[rom_byte(bank_at(r.pc), r.pc)]
    reads_flag = r.address & 1
    until_zero = branch == "BNE" and opcode in _ABSOLUTE_LOADS and not reads_flag
    until_negative = branch == "BPL" and (opcode in _ABSOLUTE_LOADS or opcode == _ABSOLUTE_BIT)
    if (until_zero or until_negative) and rom_byte(bank_at(r.pc + 1), r.pc + 1) == 256 - 5:
        period = 8 if (r.pc + 2 ^ r.pc - 3) & 0xFF00 else 7
        left = min(s.timer_set + 1 + (s.timer - until_zero << s.shift), last_safe_cycle()) - r.cycle
        if left > 0 and (until_zero or reads_flag or timer_left(r.cycle) < 128):
            rounds = (left + period - 1) // period
            r.cycle += rounds * period
            r.count += rounds * 2
