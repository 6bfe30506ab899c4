"""One frame, drawn or not, and the chips' reset.

ALE draws on two screens in turn and never clears them, so a short frame shows pixels of the last but one. A frame
that is not drawn here keeps the state that it began from, and is played again if its pixels turn out to be seen.
"""

from stampede.atari.bus import read_word
from stampede.atari.compiler.intrinsics import mask_at, put_mask, random_word, rarely
from stampede.atari.compiler.language import exported, outlined
from stampede.atari.picture import FIELD, LINE_CLOCKS, catch_up, graphics_of, mask_of
from stampede.atari.state import CHIP_BYTES, NEVER, SCREEN_BYTES, WIDTH, cart, r, s
from stampede.atari.tia import LINE_CYCLES
from stampede.atari.translator import run_processor

# Copies 0 and 1 are where each screen's undrawn frame began.
_START = 2
_PRESENT = 3
_CLEARED = (
    *("cycle", "origin", "a", "x", "y", "n", "v", "c", "d", "i", "jammed"),
    *("timer_set", "timer_seen", "expired", "direction"),
    *("moved_at", "released_at", "hits", "vblank", "control", "bar", "unsettled", "stars", "star_phase", "mirrored"),
    "painted",
)
_CLEARED_ARRAYS = (
    *(("position", 5), ("motion", 5), ("shape", 5), ("colour", 4), ("field", 3), ("enabled", 3), ("delayed", 3)),
    *(("old", 3), ("graphics", 2), ("size", 2), ("locked", 2), ("undrawn", 2)),
)


def _save(copy: int) -> None:
    for offset in range(0, CHIP_BYTES, 32):  # RAM is the first of the chips' fields
        put_mask(s.copies, copy * CHIP_BYTES + offset, mask_at(s.ram, offset))


@outlined
def _restore(copy: int) -> None:
    for offset in range(0, CHIP_BYTES, 32):
        put_mask(s.ram, offset, mask_at(s.copies, copy * CHIP_BYTES + offset))


def _begin() -> None:
    lines = s.cycle // LINE_CYCLES
    s.odd = lines & 1
    if cart.is_pal:  # a frame with an odd number of lines makes the next lose its colour
        for i in range(4):
            s.colour[i] = s.colour[i] & 0xFE | s.odd
    for name in "cycle", "released_at", "timer_set", "timer_seen":
        s[name] -= lines * LINE_CYCLES
    for name in "vsync_end", "moved_at":
        s[name] -= lines * LINE_CLOCKS
    s.origin = s.cycle
    s.bar = (s.bar >> 1 if s.painted >= 8 else s.bar) != 0
    s.line = cart.top * LINE_CLOCKS
    s.due = s.line + LINE_CLOCKS
    s.painted = s.tested = s.touched = s.stop = 0


@outlined
def _play(screen: int, draws: int) -> int:
    """Begin a frame, or go on with one that was broken off. Return how many pixels it has reached."""
    if s.stop:
        _begin()
    for i in range(6):  # made afresh, so that a saved state needs only the registers
        if i != FIELD:
            s.shown[i] = graphics_of(i)
        s.row[i] = s.coming[i] = mask_of(i)
    s.drawing = 1 + screen * (SCREEN_BYTES // WIDTH) if draws else 0
    run_processor()
    catch_up(s.cycle * 3 if s.stop else s.touched)
    return (s.line // LINE_CLOCKS - cart.top) * WIDTH + s.painted


@outlined
def _draw_skipped(screen: int) -> None:
    if s.undrawn[screen]:
        _save(_PRESENT)
        _restore(screen)
        _play(screen, True)
        _restore(_PRESENT)
        s.undrawn[screen] = 0


def _fade(screen: int) -> None:
    """ALE grays out the lines that a crashed game has not reached."""
    pixel = screen * SCREEN_BYTES + max(s.cycle // LINE_CYCLES - cart.top, 0) * WIDTH
    while pixel < screen * SCREEN_BYTES + cart.height * WIDTH:
        s.screens[pixel] = s.screens[pixel] >> 1 & 7
        pixel += 1


@exported
def show(age: int) -> None:
    """Make sure that the last frame's screen, or the one before it, is drawn."""
    _draw_skipped(s.newest ^ age)


@exported
def frame(draws: int) -> None:
    if rarely(not s.stop):
        _draw_skipped(s.newest)
        _play(s.newest, True)
        return
    screen = s.newest ^ 1
    s.newest = screen
    _save(_START)
    reached = _play(screen, draws)
    if rarely(reached < s.undrawn[screen] or not s.stop):
        # ALE draws a broken-off frame as far as its last access to the TIA, which only the interpreter notes.
        interprets = s.interprets
        _draw_skipped(screen)
        s.interprets = interprets or not s.stop
        _restore(_START)
        _play(screen, True)
        s.interprets = interprets
        if s.jammed:
            _fade(screen)
        return
    s.undrawn[screen] = 0 if draws else reached
    if not draws:
        for offset in range(0, CHIP_BYTES, 32):
            put_mask(s.copies, screen * CHIP_BYTES + offset, mask_at(s.copies, _START * CHIP_BYTES + offset))


@exported
def reset_chips() -> None:
    """As switching on does, except that the RIOT's memory stays as it is."""
    for name in _CLEARED:
        s[name] = 0
    for name, length in _CLEARED_ARRAYS:
        for index in range(length):
            s[name][index] = 0
    s.timer = 25 + random_word(s.chip_random) % 75
    s.shift = 6
    s.vsync_end = NEVER
    s.sp = 255
    s.z = s.stop = 1
    s.bank = cart.first_bank
    for quarter in range(3):
        s.slices[quarter] = 4 + quarter
    offset = 0
    while cart.has_ram and offset < 128:
        s.extra_ram[offset] = random_word(s.chip_random)
        offset += 1
    r.bank = s.bank
    r.home = r.leave = 0
    s.pc = read_word(0xFFFC, 0xFFFD)
    offset = 0
    while offset < 2 * SCREEN_BYTES:
        put_mask(s.screens, offset, 0)
        offset += 32
