"""The window in which a person plays: the game at its own speed, the keys, and a line of advice."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from stampede.atari.play import ACTION_NAMES

SIZE = 900, 630
_SCREEN = 640, 630
_FRAMES_PER_SECOND = 60
_PAPER = (24, 24, 28)
_INK = (235, 235, 235)
_DIM = (70, 70, 78)
_LIT = (250, 200, 60)
# Each control: its keys by pygame's names, and its place on the panel.
_CONTROLS = {
    "UP": (("up", "w"), (735, 150, 70, 50)),
    "DOWN": (("down", "s"), (735, 206, 70, 50)),
    "LEFT": (("left", "a"), (659, 206, 70, 50)),
    "RIGHT": (("right", "d"), (811, 206, 70, 50)),
    "FIRE": (("space",), (659, 262, 222, 44)),
}
_HELP = "Arrows or WASD: move", "Space: fire", "P: pause", "Escape: end this game"


class Closed(Exception):
    """The window was closed."""


def nearest_action(controls: set[str], codes: Sequence[int]) -> int:
    """The index of the action that uses most of the pressed controls, and no other."""
    for opposites in {"UP", "DOWN"}, {"LEFT", "RIGHT"}:
        controls = controls - opposites if opposites <= controls else controls
    uses = [{control for control in _CONTROLS if control in ACTION_NAMES[code]} for code in codes]
    return max(range(len(codes)), key=lambda index: len(uses[index]) if uses[index] <= controls else -1)


class Console:
    def __init__(self, pygame: Any, surface: Any, rom: str) -> None:
        self._pygame = pygame
        self._surface = surface
        self._due = time.perf_counter()
        pygame.font.init()
        self._font = pygame.font.Font(None, 26)
        self._keys = {key: control for control, (keys, _) in _CONTROLS.items() for key in keys}
        if rom == "pong":  # its paddle answers to the joystick's right and left
            self._keys |= {"up": "RIGHT", "w": "RIGHT", "down": "LEFT", "s": "LEFT"}
        self._held: set[str] = set()
        self._tapped: set[str] = set()  # since the last step, so that a short tap is not lost
        self._title = pygame.display.get_caption()[0]
        self.status: list[str] = []

    def take_controls(self) -> set[str]:
        pressed = self._held | self._tapped
        self._tapped = set()
        return {self._keys[key] for key in pressed if key in self._keys}

    def was_tapped(self, key: str) -> bool:
        return key in self._tapped

    def show(self, screen: np.ndarray, prompt: tuple[str, ...] = ()) -> None:
        """Draw one frame, wait out its time, and read the keyboard."""
        pygame = self._pygame
        surface = self._surface
        surface.fill(_PAPER)
        surface.blit(pygame.transform.scale(pygame.surfarray.make_surface(screen.swapaxes(0, 1)), _SCREEN), (0, 0))
        for control, (keys, place) in _CONTROLS.items():
            is_lit = bool(self._held.intersection(keys))
            box = pygame.draw.rect(surface, _LIT if is_lit else _DIM, place, border_radius=6)
            label = self._font.render(control.title(), True, _PAPER if is_lit else _INK)
            surface.blit(label, label.get_rect(center=box.center))
        for top, lines, colour in (24, self.status, _INK), (330, _HELP, _INK), (480, prompt, _LIT):
            for row, line in enumerate(lines):
                surface.blit(self._font.render(line, True, colour), (659, top + 28 * row))
        pygame.display.flip()
        # pygame's clock counts whole milliseconds, which would run 4% fast.
        self._due = max(self._due + 1 / _FRAMES_PER_SECOND, time.perf_counter())
        time.sleep(max(self._due - time.perf_counter(), 0))
        self._read_events()

    def _read_events(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                raise Closed
            if event.type == pygame.KEYDOWN:
                self._held.add(pygame.key.name(event.key))
                self._tapped.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))

    def ask(self, screen: np.ndarray, prompt: tuple[str, ...], answers: tuple[str, ...]) -> str:
        """Hold the picture until one of those keys is pressed."""
        self._tapped.clear()
        self._pygame.display.set_caption(f"{self._title} - {prompt[0]}")
        while not self._tapped.intersection(answers):
            self.show(screen, prompt)
        answer = next(key for key in answers if key in self._tapped)
        self._tapped.clear()
        self._pygame.display.set_caption(f"{self._title} - playing")
        return answer
