"""One picture of a game, with the policy's view of it beside."""

import functools
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stampede.envs.actions import ActionSpace
from stampede.kernels.heads import MASKED

WIDTH = 640
HEIGHT = 448
_GAME = 320, 420
_MARGIN = 14
_LEFT = 350
_RIGHT = WIDTH - 14
_PAPER = (22, 24, 29)
_INK = (236, 238, 242)
_FAINT = (150, 156, 168)
_BAR = (84, 104, 140)
_CHOSEN = (255, 196, 61)
_HEAT = 255, 48, 48
_MOST_ROWS = 18
_HISTORY = 138


class Moment(NamedTuple):
    screen: np.ndarray | None  # None for an environment that draws nothing
    observation: np.ndarray
    title: str
    status: str
    scores: np.ndarray  # logits or Q values
    value: float
    action: Any  # the one that is played: a number, or a list of them
    heat: Image.Image | None = None
    heat_rows: tuple[float, float] = 0.0, 1.0  # the part of the screen's height that the frame covers


_font = functools.cache(ImageFont.load_default)  # a font keeps the letters that it has drawn


@functools.lru_cache(4096)
def _lettering(text: str, size: int) -> Image.Image:
    """Drawing text is most of a picture's cost, and most text repeats."""
    font: Any = _font(size)
    mask = Image.new("L", (int(font.getlength(text)) + 2, size + 5))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask.crop((0, 0, min(mask.width, _RIGHT - _LEFT), mask.height))


class Panel:
    def __init__(self, action_names: list[str], head: str, space: ActionSpace | None = None) -> None:
        self._space = space
        self._names = action_names
        self._is_policy = head == "policy"
        self._values: deque[float] = deque(maxlen=_HISTORY)

    def draw(self, moment: Moment) -> Image.Image:
        self._picture = Image.new("RGB", (WIDTH, HEIGHT), _PAPER)
        self._pen = ImageDraw.Draw(self._picture)
        self._draw_game(moment)
        self._write(moment.title, _LEFT, 12, _INK, 15)
        self._write(moment.status, _LEFT, 34, _FAINT)
        if self._space is None:
            self._draw_actions(moment)
        else:
            self._draw_parts(self._space.decoder()(moment.action).ravel().tolist())
        self._draw_values(moment.value)
        return self._picture

    def _write(self, text: str, x: int, y: int, colour: Any, size: int = 13, ends_there: bool = False) -> None:
        mask = _lettering(text, size)
        self._picture.paste(colour, (x - mask.width * ends_there, y), mask)

    def _draw_game(self, moment: Moment) -> None:
        if moment.screen is None:
            self._write("observation", _MARGIN, 12, _FAINT)
            for row, number in enumerate(moment.observation.ravel()[:24].tolist()):
                self._write(f"{row}:  {number:.3f}", _MARGIN, 34 + 16 * row, _INK)
            return
        game = Image.fromarray(moment.screen).convert("RGB")
        scale = min(_GAME[0] / game.width, _GAME[1] / game.height)
        size = max(round(game.width * scale), 1), max(round(game.height * scale), 1)
        game = game.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX)
        if moment.heat is not None:
            # In gray, so that the heat shows on a game of any colour.
            game = game.convert("L").convert("RGB")
            top, bottom = (round(share * size[1]) for share in moment.heat_rows)
            mask = moment.heat.resize((size[0], bottom - top), Image.Resampling.BILINEAR)
            game.paste(_HEAT, (0, top), mask.point(lambda level: level * 0.7))
        self._picture.paste(game, (_MARGIN + (_GAME[0] - size[0]) // 2, _MARGIN + (_GAME[1] - size[1]) // 2))

    def _draw_parts(self, parts: list[float]) -> None:
        self._write("action", _LEFT, 64, _FAINT)
        for row, part in enumerate(parts[:_MOST_ROWS]):
            self._write(f"part {row}", _LEFT, 86 + 14 * row, _INK, 11)
            self._write(f"{part:.3g}", _RIGHT, 86 + 14 * row, _CHOSEN, 11, ends_there=True)

    def _draw_actions(self, moment: Moment) -> None:
        scores = moment.scores.astype(np.float64)
        allowed = scores > MASKED / 2
        if self._is_policy:
            lengths = np.exp(scores - scores.max())
            lengths /= lengths.sum()
            labels = [f"{share:.0%}" for share in lengths]
        else:
            lengths = 0.1 + 0.9 * (scores - scores[allowed].min()).clip(0) / (np.ptp(scores[allowed]) or 1)
            labels = [f"{score:.3g}" if abs(score) >= 100 else f"{score:.2f}" for score in scores]
        self._write("action probabilities" if self._is_policy else "Q values", _LEFT, 64, _FAINT)
        best = [
            action
            for action in np.argsort(-scores)[:_MOST_ROWS].tolist()
            if action != moment.action and allowed[action]
        ]
        shown = sorted([moment.action, *best[: _MOST_ROWS - 1]])
        pitch = min(252 // len(shown), 26)
        for row, action in enumerate(shown):
            top = 86 + row * pitch
            is_played = action == moment.action
            self._write(self._names[action], _LEFT, top, _CHOSEN if is_played else _INK, 11)
            bar = _LEFT + 104, top + 2, _LEFT + 104 + round(128 * lengths[action]), top + 12
            self._pen.rectangle(bar, _CHOSEN if is_played else _BAR)
            self._write(labels[action], _RIGHT, top, _INK, 11, ends_there=True)

    def _draw_values(self, value: float) -> None:
        self._values.append(value)
        self._write("value" if self._is_policy else "value (highest Q)", _LEFT, 346, _FAINT)
        self._write(f"{value:.2f}", _RIGHT, 346, _INK, ends_there=True)
        top = 368
        bottom = HEIGHT - _MARGIN
        low = min(self._values)
        high = max(self._values)
        self._pen.rectangle((_LEFT, top, _RIGHT, bottom), outline=(52, 57, 68))
        heights = [bottom - 4 - (bottom - top - 8) * (each - low) / max(high - low, 0.1) for each in self._values]
        self._pen.line([(_LEFT + 1 + 2 * age, height) for age, height in enumerate(heights)], _CHOSEN, 2)
