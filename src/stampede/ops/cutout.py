"""Cutout (DeVries and Taylor 2017), for learning from a few recorded games.

A network could otherwise tell the recorded states apart by any detail, and would learn nothing general.
"""

import numpy as np

from stampede.frames import Frames
from stampede.kernels.tiles import CELLS, FEATURE_BYTES, STILL

_SQUARES_ACROSS = 7


def cut_out(observations: Frames, share: float, random: np.random.Generator) -> np.ndarray:
    """That share of the squares of a shifted grid shows only the background."""
    images = np.asarray(observations)
    height, width = (CELLS, CELLS) if observations.format.is_list else images.shape[-2:]
    side = max(height // _SQUARES_ACROSS, 1)
    is_cut = random.random((len(images), 1, height // side + 2, width // side + 2)) < share
    top, left = random.integers(side, size=2)
    mask = is_cut.repeat(side, 2).repeat(side, 3)[..., top : top + height, left : left + width]
    if observations.format.is_list:
        samples = np.arange(len(images))[:, None, None]
        longest = observations.spans[..., 1].max() // FEATURE_BYTES
        rows, columns, _, values = np.moveaxis(images[:, :, :longest], -1, 0)
        values[mask[samples, 0, rows, columns]] &= STILL  # it then covers no pixels
    else:
        np.copyto(images, observations.format.reference, where=mask)
    return images
