"""Tables that give an object on a line as a mask, with a bit for each of the 160 pixels."""

import numpy as np

from stampede.atari.compiler.intrinsics import mask_at
from stampede.atari.compiler.language import Mask, table
from stampede.atari.state import WIDTH

# By the low three bits of NUSIZ: where the copies start, and how far each is stretched.
COPIES = (0,), (0, 16), (0, 32), (0, 16, 32), (0, 64), (0,), (0, 32, 64), (0,)
SCALE = 1, 1, 1, 1, 1, 2, 1, 4
# A shape is those three bits, and these two.
REFLECTED = 8
NO_FIRST = 16

_LINE_BYTES = WIDTH // 8


def _sprites() -> np.ndarray:
    """[shape, position % 8, graphics]: a line twice over, so that reading from a later byte rotates it."""
    source = np.zeros((32, WIDTH), "u1")  # the bit of the graphics that each pixel shows
    for shape in range(32):
        scale = SCALE[shape & 7]
        bits = 1 << np.arange(8) if shape & REFLECTED else 128 >> np.arange(8)
        for start in COPIES[shape & 7][shape // NO_FIRST :]:
            first = start + (scale > 1)  # stretched players start a pixel late
            source[shape, first : first + 8 * scale] = bits.repeat(scale)
    turned = np.stack([np.roll(source, steps, 1) for steps in range(8)], 1)
    lines = np.packbits(turned[:, :, None] & np.arange(256, dtype="u1")[:, None], axis=-1, bitorder="little")
    return np.append(np.tile(lines, 2), np.zeros(32, "u1"))


def _playfields() -> np.ndarray:
    """[register, mirrored, value]. A bit is four pixels wide, and the right half repeats or mirrors the left."""
    half = np.zeros((3, 20), "u1")
    half[0, :4] = 16 << np.arange(4)
    half[1, 4:12] = 128 >> np.arange(8)
    half[2, 12:] = 1 << np.arange(8)
    source = np.zeros((3, 2, 256), "u1")
    source[:, 0, :WIDTH] = np.hstack([half, half]).repeat(4, 1)
    source[:, 1, :WIDTH] = np.hstack([half, half[:, ::-1]]).repeat(4, 1)
    return table(np.packbits(source[:, :, None] & np.arange(256, dtype="u1")[:, None], axis=-1, bitorder="little"))


_SPRITES = _sprites()
_PLAYFIELDS = _playfields()
_TURN = table([x % 8 * 256 * 2 * _LINE_BYTES + _LINE_BYTES - x // 8 for x in range(WIDTH)], "u4")
_BEFORE = table(np.packbits(np.arange(256) < np.arange(WIDTH + 1)[:, None], axis=-1, bitorder="little"))


def sprite(shape: int, position: int, graphics: int) -> Mask:
    """Its bits beyond the line are not clear."""
    return mask_at(_SPRITES, _TURN[position] + (shape * 2048 + graphics) * (2 * _LINE_BYTES))


def playfield(register: int, mirrored: int, value: int) -> Mask:
    return mask_at(_PLAYFIELDS, (register * 512 + mirrored * 256 + value) * 32)


def before(x: int) -> Mask:
    """The pixels to the left of `x`."""
    return mask_at(_BEFORE, x * 32)
