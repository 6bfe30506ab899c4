"""The TIA's picture and collisions.

Each object is a mask over a line, and a write patches the mask from the beam onwards. A line is tested for collisions
and painted when it is over, or up to the beam when a latch is read or a colour changes.
"""

from stampede.atari.compiler.intrinsics import paint, rarely
from stampede.atari.compiler.language import Mask, outlined, table
from stampede.atari.masks import NO_FIRST, before, playfield, sprite
from stampede.atari.state import NEVER, WIDTH, cart, s

P0, P1, M0, M1, BALL, FIELD = range(6)
LINE_CLOCKS = 228
BLANK_CLOCKS = LINE_CLOCKS - WIDTH
# In CTRLPF.
SCORE_COLOURS = 2
FIELD_IN_FRONT = 4
# What `s.stars` says of missile 0 under the starfield effect. It is 0 without the effect.
STAR_PLAIN = 1
_STAR_WIDE = 2
_STAR_HIDDEN = 3

_LEFT_HALF = (1 << WIDTH // 2) - 1
_BLOCKS = table([0x80, 0xC0, 0xF0, 0xFF])  # missiles and the ball are drawn as players with these graphics
_STAR_STEP = table([18, 33, 0, 17])
# The pair of objects for each bit of `s.hits`. Bits 0 and 1 are bits 6 and 7 of the first collision register.
LATCHES = (
    *((M0, P0), (M0, P1), (M1, P1), (M1, P0), (P0, BALL), (P0, FIELD), (P1, BALL), (P1, FIELD)),
    *((M0, BALL), (M0, FIELD), (M1, BALL), (M1, FIELD), (), (BALL, FIELD), (M0, M1), (P0, P1)),
)


def graphics_of(i: int) -> int:
    """What the registers tell an object to show."""
    if i < M0:
        return s.old[i] if s.delayed[i] else s.graphics[i]
    if i == BALL:
        return _BLOCKS[s.control >> 4 & 3] if (s.old[2] if s.delayed[2] else s.enabled[2]) else 0
    star = s.stars if i == M0 else 0
    graphics = _BLOCKS[s.size[i - M0] >> 4 & 3 | (star == _STAR_WIDE)]
    return graphics if s.enabled[i - M0] and not s.locked[i - M0] and star != _STAR_HIDDEN else 0


def mask_of(i: int) -> Mask:
    if i != FIELD:
        return sprite(s.shape[i], s.position[i], s.shown[i])
    mask = 0
    for register in range(3):
        mask |= playfield(register, s.mirrored, s.field[register])
    return mask


def redraw(i: int, x: int) -> None:
    """From pixel `x` on, an object is as its registers now say."""
    mask = mask_of(i)
    s.coming[i] = mask
    s.row[i] = s.row[i] & before(x) | mask & ~before(x)


def _collide(end: int) -> None:
    if s.vblank & 2:
        return
    window = before(end) & ~before(s.tested)
    row = s.row[P0], s.row[P1], s.row[M0], s.row[M1], s.row[BALL], s.row[FIELD]
    first = row[P0] | row[M0]
    second = row[P1] | row[M1]
    within = row[P0] & row[M0] | row[P1] & row[M1] | row[FIELD] & row[BALL]
    if (within | first & second | (first | second) & (row[FIELD] | row[BALL])) & window:
        hits = s.hits
        for bit, pair in enumerate(LATCHES):
            if pair:
                hits |= 1 << bit if row[pair[0]] & window & row[pair[1]] else 0
        s.hits = hits


def _shows_field_alone() -> int:
    return not s.shown[P0] | s.shown[P1] | s.shown[M0] | s.shown[M1] | s.shown[BALL]


def _paint(window: Mask | None) -> None:
    offset = (s.drawing + s.line // LINE_CLOCKS - cart.top - 1) * WIDTH
    if s.vblank & 2:
        paint(s.screens, offset, window, 0)
        return
    field = s.row[FIELD]
    first = s.row[P0] | s.row[M0]
    second = s.row[P1] | s.row[M1]
    third = field | s.row[BALL]
    if s.control & (SCORE_COLOURS | FIELD_IN_FRONT):
        # With both bits set, ALE uses the score colours only while the playfield is the one thing switched on.
        if s.control & SCORE_COLOURS and (_shows_field_alone() or not s.control & FIELD_IN_FRONT):
            first |= field & _LEFT_HALF
            second |= field & ~_LEFT_HALF
        else:
            first &= ~third
            second &= ~third
    bar = before((s.bar & 1) * 8) & 0xFF  # the constant shows LLVM that only the first word matters
    colour = s.colour
    paint(s.screens, offset, window, colour[3], (third, colour[2]), (second, colour[1]), (first, colour[0]), (bar, 0))


@outlined
def _collide_to(x: int) -> None:
    _collide(x)
    s.tested = x


@outlined
def _paint_to(x: int) -> None:
    if s.drawing:
        _paint(before(x) & ~before(s.painted))
    s.painted = x


@outlined
def _settle() -> None:
    """What a write left pending until the end of the line."""
    s.unsettled = s.stars
    s.mirrored = s.control & 1
    s.coming[FIELD] = mask_of(FIELD)
    for i in P0, P1:
        s.shape[i] &= NO_FIRST - 1
        s.coming[i] = mask_of(i)
    if rarely(s.stars):
        s.star_phase = s.star_phase + 1 & 3
        s.position[M0] = (s.position[M0] + WIDTH - _STAR_STEP[s.star_phase]) % WIDTH
        s.stars = STAR_PLAIN + s.star_phase
        s.shown[M0] = graphics_of(M0)
        s.coming[M0] = mask_of(M0)


@outlined
def _finish_lines(clock: int) -> None:
    """Outside the lines that ALE shows nothing happens: no collisions, and no end of a line."""
    while True:
        _collide(WIDTH)
        if s.drawing:
            if s.painted:
                _paint_to(WIDTH)
            else:
                _paint(None)
        if rarely(s.line == (cart.top + cart.height - 1) * LINE_CLOCKS):
            s.due = NEVER
            s.painted = s.tested = WIDTH
            return
        if rarely(s.unsettled):
            _settle()
        for i in range(6):
            s.row[i] = s.coming[i]
        s.line += LINE_CLOCKS
        s.due = s.line + LINE_CLOCKS
        s.painted = s.tested = 0
        s.bar >>= 1
        if clock <= s.due:
            return


def reach(clock: int) -> int:
    """Finish the lines before the clock, and return its pixel. A line's last clock is also the next line's first."""
    if clock > s.due:
        _finish_lines(clock)
    x = clock - s.line - BLANK_CLOCKS
    return 0 if x < 0 else min(x, WIDTH)


def collide_until(x: int) -> None:
    if x > s.tested:
        _collide_to(x)


def paint_until(x: int) -> None:
    if x > s.painted:
        _paint_to(x)


def catch_up(clock: int) -> None:
    x = reach(clock)
    collide_until(x)
    paint_until(x)


def reach_switching(clock: int) -> int:
    """`reach`, for a write that may switch an object on or off, and so change the playfield's colours."""
    x = reach(clock)
    if rarely(s.control & (SCORE_COLOURS | FIELD_IN_FRONT) == SCORE_COLOURS | FIELD_IN_FRONT):
        paint_until(x)
    return x
