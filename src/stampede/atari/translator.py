"""The two ways to run a ROM, which share one description of each instruction.

A block is `step` compiled for a constant address of a constant ROM, and so on up to the next jump. The interpreter is
`step` compiled for any address of any cartridge. It runs what has no block: code in RAM, targets that nobody foresaw,
and accesses to the TIA late in an overlong frame.
"""

from stampede.atari.bus import LONGEST_BLOCK, MOST_WAITS, last_safe_cycle
from stampede.atari.cartridge import bank_at, is_plain_rom
from stampede.atari.compiler.intrinsics import enter, is_marked, is_planned, known, plan, rarely
from stampede.atari.compiler.language import threaded
from stampede.atari.processor import step
from stampede.atari.state import cart, r, s

_BUDGET = 25_000  # ALE breaks a frame off after this many instructions
_KEPT = "cycle", "a", "x", "y", "n", "z", "c"


def run_processor() -> None:
    """Until the frame ends or is broken off."""
    for name in _KEPT:
        r[name] = s[name]
    r.count = 0
    # ALE has read all of RAM since the last frame, or else the reset vector. Star Gunner's points into the TIA.
    s.bus = s.ram[127] if s.cycle else s.pc >> 8
    _resume()


@threaded
def _resume() -> None:
    """Go on from `s.pc`."""
    r.bank = s.bank
    if not (s.stop | s.jammed) and r.count < _BUDGET:
        enter(cart.interpreter if s.interprets else cart.entry[bank_at(s.pc) << 16 | s.pc])
    for name in _KEPT:
        s[name] = r[name]


def _can_translate(pc: int) -> int:
    return known(pc) and is_plain_rom(pc) and known(bank_at(pc))


def _expect(pc: int) -> None:
    if _can_translate(pc):
        plan(block, bank_at(pc), pc)


def _stop_at(pc: int) -> None:
    s.pc = pc
    s.bus = r.bus


def _leave_if_surprised(pc: int) -> None:
    if rarely(r.leave):
        _stop_at(pc)
        _resume()
    r.leave = 0


def _jump_from_block(target: int) -> None:
    _leave_if_surprised(target)
    if _can_translate(target):
        block(bank_at(target), target)
    _stop_at(target)
    enter(cart.entry[bank_at(target) << 16 | target])


@threaded
def block(bank: int, pc: int) -> None:
    if rarely(r.cycle >= last_safe_cycle()):  # noqa: SIM102  (so that the usual case is one test)
        if is_marked() or r.count + LONGEST_BLOCK >= _BUDGET:
            s.pc = pc
            enter(cart.interpreter)
    r.jump = _jump_from_block
    r.expect = _expect
    r.pc = pc
    r.bank = bank
    r.home = pc >> 10 & 3
    r.waits = r.leave = 0
    for _ in range(LONGEST_BLOCK):
        step()
        _leave_if_surprised(r.pc)
        if not _can_translate(r.pc) or is_planned(block, bank_at(r.pc), r.pc) or r.waits == MOST_WAITS:
            r.jump(r.pc)
    r.jump(r.pc)


def _jump_from_interpreter(target: int) -> None:
    cart.seen[bank_at(target) << 16 | target] = 1
    _stop_at(target)
    _resume()


@threaded
def interpret() -> None:
    r.jump = _jump_from_interpreter
    r.expect = _expect
    r.pc = s.pc
    r.bank = s.bank
    r.bus = s.bus & 255
    r.home = r.waits = r.leave = 0
    bank = bank_at(r.pc)
    step()
    if bank_at(r.pc) != bank:
        r.jump(r.pc)
    _stop_at(r.pc)
    _resume()
