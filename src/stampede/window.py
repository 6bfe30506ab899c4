"""A window on the user's display."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from stampede.errors import InputError
from stampede.extras import require


@contextlib.contextmanager
def open_window(size: tuple[int, int], title: str, alternative: str) -> Iterator[tuple[Any, Any]]:
    """pygame, and the window's surface. `alternative` tells users what to do without a display."""
    pygame = require("pygame", "play", "A window")
    try:
        pygame.display.init()
        if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise pygame.error("there is no display")
        pygame.display.set_caption(title)
        yield pygame, pygame.display.set_mode(size, pygame.RESIZABLE | pygame.SCALED)
    except pygame.error as error:
        raise InputError(f"Cannot open a window: {error}. {alternative}") from None
    finally:
        pygame.quit()
