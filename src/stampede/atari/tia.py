"""The TIA's registers. A writer gets the index of its object, the value, and the clock at which it takes effect."""

from functools import partial

from stampede.atari.compiler.intrinsics import rarely
from stampede.atari.compiler.language import outlined, table
from stampede.atari.masks import COPIES, NO_FIRST, REFLECTED, SCALE
from stampede.atari.picture import (
    BALL,
    BLANK_CLOCKS,
    FIELD,
    LINE_CLOCKS,
    M0,
    M1,
    P0,
    P1,
    STAR_PLAIN,
    catch_up,
    collide_until,
    graphics_of,
    paint_until,
    reach,
    reach_switching,
    redraw,
)
from stampede.atari.riot import read_input
from stampede.atari.state import NEVER, WIDTH, cart, s

LINE_CYCLES = 76
VSYNC = 0
WSYNC = 2
_PF0 = 13
_MISSILE_DELAY = 8  # clocks
_BEFORE_COPY = 1
_IN_COPY = 2


def _displacement(cycle: int, nibble: int) -> int:
    """HMOVE sends an object up to 15 extra ticks, four clocks apart. Only those that fall in the blank count."""
    ticks = nibble ^ 8
    if cycle <= 20 or cycle == 75:
        return 8 - min(ticks, (70 - 3 * (cycle % 75)) // 4)
    return -max(0, ticks - (222 - 3 * cycle) // 4)


def _landing(size: int, distance: int) -> int:
    """Where a player's new position lies among its old copies."""
    offsets = [distance - start for start in COPIES[size]]
    if any(4 <= offset < 4 + 8 * SCALE[size] for offset in offsets):
        return _IN_COPY
    return _BEFORE_COPY if any(0 <= offset < 4 for offset in offsets) else 0


_MOTION = table([_displacement(cycle, nibble) + 16 for cycle in range(LINE_CYCLES) for nibble in range(16)])
_WRAP = table([(x - 16) % WIDTH for x in range(WIDTH + 32)])
_LANDING = table([_landing(size, distance) for size in range(8) for distance in range(WIDTH)])
# ALE's exceptions for a reset soon after an HMOVE: the object, the clocks since, the clock in the line, the position.
_AFTER_HMOVE = (
    *((M0, 60, 69, 8), (M1, 9, 18, 3)),
    *((BALL, 54, 60, 10), (BALL, 54, 69, 10), (BALL, 9, 18, 3), (BALL, 21, 30, 6), (BALL, 18, 27, 5)),
)


def _show(i: int, clock: int) -> None:
    """Bring an object's graphics up to date with the registers."""
    graphics = graphics_of(i)
    if graphics != s.shown[i]:
        x = reach_switching(clock)
        s.shown[i] = graphics
        redraw(i, x)


def _reshow(i: int, x: int) -> None:
    """Redraw a missile or the ball. Placing or sizing missile 0 undoes the starfield's look until the next line."""
    if i == M0 and s.stars:
        s.stars = STAR_PLAIN
    s.shown[i] = graphics_of(i)
    redraw(i, x)


def _vsync(i: int, value: int, clock: int) -> None:
    if value & 2:
        s.vsync_end = clock + LINE_CLOCKS
    elif clock >= s.vsync_end:
        s.vsync_end = NEVER
        s.stop = 1


@outlined
def _vblank(i: int, value: int, clock: int) -> None:
    catch_up(clock)
    if s.vblank & ~value & 0x80:
        s.released_at = clock // 3
    s.vblank = value


def _set_size(i: int, value: int, clock: int) -> None:
    if value != s.size[i] or s.unsettled:
        _resize(i, value, clock)


@outlined
def _resize(i: int, value: int, clock: int) -> None:
    x = reach(clock)
    s.size[i] = value
    s.shape[i] = s.shape[i] & REFLECTED | value & 7
    s.shape[M0 + i] = 0 if value & 5 == 5 else value & 7  # missiles are not stretched
    redraw(i, x)
    _reshow(M0 + i, x)


def _set_colour(i: int, value: int, clock: int) -> None:
    value = value & 0xFE | (s.odd if cart.is_pal else 0)
    if s.drawing and value != s.colour[i]:
        paint_until(reach(clock))
    s.colour[i] = value


def _set_control(i: int, value: int, clock: int) -> None:
    if value != s.control or s.unsettled:
        _change_control(value, clock)


@outlined
def _change_control(value: int, clock: int) -> None:
    x = reach(clock)
    paint_until(x)
    s.control = value
    if clock % LINE_CLOCKS < BLANK_CLOCKS + 79:  # later, the right half has begun
        s.mirrored = value & 1
    s.unsettled |= s.mirrored != value & 1
    s.shown[BALL] = graphics_of(BALL)
    redraw(BALL, x)
    redraw(FIELD, x)


def _reflect(i: int, value: int, clock: int) -> None:
    if (value ^ s.shape[i]) & REFLECTED:
        x = reach(clock)
        s.shape[i] ^= REFLECTED
        redraw(i, x)


def _set_field(i: int, value: int, clock: int) -> None:
    if value != s.field[i]:
        x = reach(clock)
        s.field[i] = value
        redraw(FIELD, x)


@outlined
def _place_player(i: int, value: int, clock: int) -> None:
    in_line = clock % LINE_CLOCKS
    position = 3 if in_line < BLANK_CLOCKS else (in_line - BLANK_CLOCKS + 5) % WIDTH
    landing = _LANDING[(s.size[i] & 7) * WIDTH + (position + WIDTH - s.position[i]) % WIDTH]
    if landing == _IN_COPY:  # that copy gets 11 more clocks, which the next write cannot take back
        catch_up(clock + 11)
    x = reach(clock)
    s.position[i] = position
    s.unsettled = 1
    s.shape[i] = s.shape[i] & NO_FIRST - 1 | (0 if landing == _BEFORE_COPY else NO_FIRST)
    redraw(i, x)


@outlined
def _place_other(i: int, value: int, clock: int) -> None:
    x = reach(clock)
    written = clock - (0 if i == BALL else _MISSILE_DELAY)
    in_line = written % LINE_CLOCKS
    position = 2 if in_line < BLANK_CLOCKS else (in_line - BLANK_CLOCKS + 4) % WIDTH
    for who, since, at, special in _AFTER_HMOVE:
        position = special if i == who and written - s.moved_at == since and in_line == at else position
    s.position[i] = position
    _reshow(i, x)


def _set_graphics(i: int, value: int, clock: int) -> None:
    s.graphics[i] = value
    s.old[1 - i] = s.graphics[1 - i]
    _show(i, clock)
    if s.delayed[1 - i]:
        _show(1 - i, clock)
    if i == P1:
        s.old[2] = s.enabled[2]
        if s.delayed[2]:
            _show(BALL, clock)


def _enable(i: int, value: int, clock: int) -> None:
    if value & 2 != s.enabled[i]:
        x = reach_switching(clock)
        s.enabled[i] = value & 2
        s.shown[M0 + i] = graphics_of(M0 + i)
        redraw(M0 + i, x)


def _set_motion(i: int, value: int, clock: int) -> None:
    if i == M0 and rarely(clock == s.moved_at + 63 and s.motion[M0] == 7 and value >> 4 == 6):
        _start_stars(clock)
    s.motion[i] = value >> 4


@outlined
def _start_stars(clock: int) -> None:
    reach(clock)
    s.stars = max(s.stars, STAR_PLAIN)
    s.star_phase = 0
    s.unsettled = 1


@outlined
def _set_delay(i: int, value: int, clock: int) -> None:
    s.delayed[i] = value & 1
    _show(BALL if i == 2 else i, clock)


@outlined
def _lock_missile(i: int, value: int, clock: int) -> None:
    x = reach_switching(clock)
    is_released = s.locked[i] and not value & 2
    s.locked[i] = value & 2
    if is_released:
        size = s.size[i] & 7
        s.position[M0 + i] = (s.position[i] + (8 if size == 5 else 16 if size == 7 else 4)) % WIDTH
        _reshow(M0 + i, x)
    _show(M0 + i, clock)


@outlined
def _move(i: int, value: int, clock: int) -> None:
    x = reach(clock)
    cycle = clock % LINE_CLOCKS // 3
    if cart.has_bars:  # bit 0 is a black bar on this line, and bit 1 on the next
        s.bar |= (1 if x < 8 else 2) if cycle <= 20 or cycle == 75 else 0
    for each in range(5):
        step = _MOTION[cycle * 16 + s.motion[each]]
        if step != 16:
            s.position[each] = _WRAP[s.position[each] + step]
            redraw(each, x)
    s.moved_at = clock
    if rarely(s.unsettled):
        for each in P0, P1:
            s.shape[each] &= NO_FIRST - 1
            redraw(each, x)
        s.stars = 0
        _reshow(M0, x)


def _clear_motion(i: int, value: int, clock: int) -> None:
    for each in range(5):
        s.motion[each] = 0


def _clear_hits(i: int, value: int, clock: int) -> None:
    x = reach(clock)
    s.hits = 0
    s.tested = max(s.tested, x)


def _ignore(i: int, value: int, clock: int) -> None:
    """Sound is left out, and WSYNC halts the processor, which the bus sees to."""


# From address 0 on: a writer, the objects of its registers, and the clocks that pass before they take effect.
_LAYOUT = (
    (_vsync, [0], 0),
    (_vblank, [0], 1),
    (_ignore, [0] * 2, 0),  # WSYNC, RSYNC
    (_set_size, [P0, P1], 8),  # NUSIZ
    (_set_colour, range(4), 0),  # COLUP0, COLUP1, COLUPF, COLUBK
    (_set_control, [0], 0),  # CTRLPF
    (_reflect, [P0, P1], 1),  # REFP
    (_set_field, range(3), 2),  # PF
    (_place_player, [P0, P1], 0),  # RESP
    (_place_other, [M0, M1], _MISSILE_DELAY),  # RESM
    (_place_other, [BALL], 0),  # RESBL
    (_ignore, [0] * 6, 0),  # AUD
    (_set_graphics, [P0, P1], 1),  # GRP
    (_enable, range(3), 0),  # ENAM, ENABL
    (_set_motion, range(5), 0),  # HMP, HMM, HMBL
    (_set_delay, range(3), 0),  # VDELP, VDELBL
    (_lock_missile, range(2), 0),  # RESMP
    (_move, [0], 0),  # HMOVE
    (_clear_motion, [0], 0),  # HMCLR
    (_clear_hits, [0], 0),  # CXCLR
    (_ignore, [0] * 19, 0),
)
WRITERS = tuple(partial(writer, i) for writer, objects, _ in _LAYOUT for i in objects)
_DELAYS = table([delay for _, objects, delay in _LAYOUT for _ in objects])


def effect_clock(register: int, cycle: int) -> int:
    """When a write takes effect. The playfield first finishes the bit that it is drawing."""
    return cycle * 3 + _DELAYS[register] + (cycle + 2 & 3 if _PF0 <= register < _PF0 + 3 else 0)


def read_tia(register: int, cycle: int) -> int:
    """Only bits 7 and 6 are driven."""
    if register >= 8:
        return read_input(register - 8, cycle)
    collide_until(reach(cycle * 3))
    return (s.hits >> 2 * register & 3) << 6
