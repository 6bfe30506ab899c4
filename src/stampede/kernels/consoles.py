"""The emulator, as kernels see it."""

from typing import NamedTuple

import numpy as np

from stampede.kernels.compiler import inlined
from stampede.kernels.native import call
from stampede.kernels.screen import Views, capture

NOOP = 0
FIRE = 1


class Consoles(NamedTuple):
    memory: np.ndarray  # uint8 [console, byte], which begins with its RAM
    fields: np.ndarray  # the same memory as records: over, lives_left, newest and the frame numbers
    screens: int  # where its two screens begin in a console's memory
    screen_bytes: int
    # The addresses of the game's machine code.
    act: int
    reset: int
    show: int


@inlined
def act(consoles: Consoles, index: int, action: int, turn: int, draws: bool) -> int:
    """Play a frame, and return its reward."""
    return call(consoles.act, (consoles.memory[index].ctypes.data, action, turn, 1, draws))


@inlined
def reset(consoles: Consoles, index: int) -> None:
    call(consoles.reset, (consoles.memory[index].ctypes.data,))


@inlined
def capture_screen(consoles: Consoles, index: int, views: Views, view: int, slot: int) -> None:
    call(consoles.show, (consoles.memory[index].ctypes.data, 0))
    start = consoles.screens + consoles.fields[index].newest * consoles.screen_bytes
    capture(views, view, slot, consoles.memory[index, start:])
