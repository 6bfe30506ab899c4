"""What a console and a cartridge hold. The compiled code calls them `s` and `cart`, and the processor's registers `r`.

Time is counted from the start of the frame's first line, in cycles (76 a line) or in clocks (228 a line, of which the
last 160 are shown).
"""

from typing import Any

import numpy as np

from stampede.atari.compiler.language import Record, Registers

NEVER = 1 << 60
WIDTH = 160
SCREEN_BYTES = 250 * WIDTH  # of the tallest picture

# Checkpoints store these fields as they lie in memory, so a change here needs a new format and a migration.
# Each has its type, its length if it is an array, and its largest value if the compiled code relies on one.
_SAVED: list[tuple[str, str, int, int | None]] = [
    # The RIOT's memory, and a Superchip's.
    ("ram", "u1", 128, None),
    ("extra_ram", "u1", 128, None),
    # The processor. N is bit 7 of `n`, V is bit 7 of `v`, and Z is set when `z` is 0.
    ("cycle", "i8", 0, 1 << 39),
    ("pc", "u2", 0, None),
    *((name, "u1", 0, None) for name in ("a", "x", "y", "sp", "n", "z", "v")),
    *((name, "u1", 0, 1) for name in ("c", "d", "i", "jammed")),
    ("stop", "u1", 0, 1),  # the frame has ended
    # The cartridge.
    ("bank", "u1", 0, 3),
    ("noise", "u1", 0, None),
    ("slices", "u1", 4, 7),
    *((name, "u1", 8, None) for name in ("fetcher_top", "fetcher_bottom", "fetcher_flag", "fetcher_plays")),
    ("fetcher_count", "u2", 8, 2047),
    # The RIOT and the controllers.
    ("timer", "u1", 0, None),
    ("shift", "u1", 0, 10),
    *((name, "u1", 0, None) for name in ("expired", "direction", "switches", "stick")),
    *((name, "i8", 0, None) for name in ("timer_set", "timer_seen", "origin", "released_at")),  # cycles
    ("paddle", "u4", 2, None),
    # The TIA. Objects are in the order player 0, player 1, missile 0, missile 1, ball.
    *((name, "i8", 0, None) for name in ("vsync_end", "moved_at", "touched")),  # clocks
    *((name, "i8", 0, None) for name in ("line", "due")),  # the first and the last clock of the line being drawn
    *((name, "i8", 0, WIDTH) for name in ("painted", "tested")),  # its pixels that are drawn, and tested for collisions
    ("hits", "u2", 0, None),
    ("position", "u1", 5, WIDTH - 1),
    ("motion", "u1", 5, 15),
    ("shape", "u1", 5, 31),
    ("shown", "u1", 5, None),  # the graphics in force
    ("colour", "u1", 4, None),
    ("field", "u1", 3, None),
    ("enabled", "u1", 3, None),  # missiles and ball
    *((name, "u1", 3, None) for name in ("delayed", "old")),  # players and ball
    *((name, "u1", 2, None) for name in ("graphics", "size", "locked")),
    *((name, "u1", 0, None) for name in ("vblank", "control", "bar", "unsettled", "stars")),
    *((name, "u1", 0, 1) for name in ("mirrored", "odd")),
    ("star_phase", "u1", 0, 3),
    # The game, as ALE keeps it.
    ("over", "u1", 0, 1),
    ("held", "u1", 0, 17),  # the action that stickiness repeats
    ("difficulty", "u1", 0, 3),
    *((name, "i8", 0, None) for name in ("mode", "score", "reward", "lives", "lives_left", "turn")),
    *((name, "i8", 0, None) for name in ("frame_number", "episode_frame_number")),
    ("memory", "i8", 5, None),  # whatever else its rules remember
]
_SAVED_FIELDS = [(name, kind, (length,) if length else ()) for name, kind, length, _ in _SAVED]
SAVED = np.dtype(_SAVED_FIELDS, align=True)
LIMITS = {name: limit for name, _, _, limit in _SAVED if limit is not None}
CHIP_BYTES = 32 * -(-SAVED.fields["over"][1] // 32)  # type: ignore[index]
_PADDING = -SAVED.itemsize % 64

CONSOLE = np.dtype(
    [
        *_SAVED_FIELDS,
        ("padding", "u1", (_PADDING,)),
        ("row", "V32", (6,)),  # each object's mask, and the playfield's, on this line
        ("coming", "V32", (6,)),  # the same, as the registers now stand
        ("drawing", "i8"),  # the line of `screens`, counted from 1, where the frame begins; 0 if it is not drawn
        ("newest", "i8"),  # which of the two screens the last frame belongs to
        ("undrawn", "i8", (2,)),  # for each screen, the pixels of a frame that has been played but not drawn
        ("interprets", "i8"),  # leave the translation unused
        ("frame_cap", "i8"),
        ("stickiness", "i8"),  # out of 2**32
        ("cartridge", "i8"),
        ("chip_random", "i8"),  # the addresses of two numpy bit generators
        ("game_random", "i8"),
        ("bus", "i8"),  # its last byte, which code that has strayed into the TIA reads as part of an opcode
        ("unused", "i8", (5,)),
        ("copies", "u1", (4 * CHIP_BYTES,)),  # of the chips' state
        ("screens", "u1", (2 * SCREEN_BYTES,)),
    ],
    align=True,
)

# How a cartridge switches banks: not at all, by touching an address, by the stack, in slices, or beside a DPC chip.
PLAIN, HOTSPOTS, FE, E0, DPC = range(5)
MOST_BANKS = 8

CARTRIDGE = np.dtype(
    [
        *((name, "u4") for name in ("scheme", "bank_size", "first_bank", "has_ram")),
        *((name, "u4") for name in ("hot", "hot_end")),  # the addresses that select a bank
        *((name, "u4") for name in ("top", "height", "is_pal", "has_bars")),
        *((name, "u4") for name in ("paddles", "paddle_low", "paddle_high", "swapped", "has_fire")),
        *((name, "i8") for name in ("interpreter", "frame", "reset_chips")),  # addresses of the shared machine code
        ("rom", "u1", (1 << 14,)),
        ("entry", "i8", (MOST_BANKS << 16,)),  # by bank and address, the machine code that goes on from there
        ("seen", "u1", (MOST_BANKS << 16,)),  # likewise, whether the interpreter has jumped there
    ],
    align=True,
)

s: Any = Record(CONSOLE)
cart: Any = Record(CARTRIDGE, (s, "cartridge"))
# `count` is the instructions run in this call. Within one function, `r` also has:
#   pc, address   the next byte of code, and the instruction's operand
#   bus           the last byte on the bus
#   bank, home    the bank, and the quarter of the cartridge, that hold the code
#   waits         the WSYNCs so far
#   leave         whether something has happened that the translation did not foresee
#   jump, expect  the functions that go to an address, and that note one to which a subroutine will return
r: Any = Registers({"cycle": 1 << 40, "a": 255, "x": 255, "y": 255, "count": 1 << 40, "n": 255, "z": 255, "c": 1})
