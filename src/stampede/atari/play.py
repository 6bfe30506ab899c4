"""A game as ALE plays it: actions, stickiness, and the presses that start a game.

`game` stands for one entry of `games.toml`, which is compiled in.
"""

from typing import Any

import numpy as np

from stampede.atari import riot
from stampede.atari.compiler.intrinsics import call_exported, random_word
from stampede.atari.compiler.language import Record, exported, outlined, table
from stampede.atari.rules import bcd, ram
from stampede.atari.state import cart, s

game: Any = Record(np.dtype([]))

_MOVES = "UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT"
ACTION_NAMES = "NOOP", "FIRE", *_MOVES, *(f"{move}FIRE" for move in _MOVES)
NOOP, FIRE, UP, RIGHT, LEFT, DOWN = range(6)
UPFIRE = ACTION_NAMES.index("UPFIRE")
RESET = len(ACTION_NAMES)
SELECT = RESET + 1
FULL_TURN = 23_000  # how far a paddle's resistance moves in a frame

_CONTROLS = {"UP": riot.UP, "DOWN": riot.DOWN, "LEFT": riot.LEFT, "RIGHT": riot.RIGHT, "FIRE": riot.FIRE}
_STICK = table([*(sum(bit for part, bit in _CONTROLS.items() if part in name) for name in ACTION_NAMES), 0, 0])


@outlined
def _press(action: int, draws: int) -> None:
    """Play a frame with an action or a switch of the console."""
    stick = _STICK[action]
    s.stick = stick
    s.switches = s.difficulty << 6 | 0x3C | (action != SELECT) << 1 | (action != RESET)
    if cart.paddles:
        turned = s.paddle[0] + (s.turn if stick & riot.LEFT else -s.turn if stick & riot.RIGHT else 0)
        s.paddle[0] = min(max(turned, cart.paddle_low), cart.paddle_high)
    call_exported(cart.frame, draws)
    if action != SELECT:
        apply_rules()


@exported
def apply_rules() -> None:
    game.rules()


def _count_frame() -> None:
    s.frame_number += 1
    s.episode_frame_number += 1


@outlined
def _act(action: int, turn: int, draws: int) -> int:
    if random_word(s.game_random) >= s.stickiness:
        s.held = action
        s.turn = turn
    random_word(s.game_random)  # ALE draws for a second player too
    if s.over or 0 < s.frame_cap <= s.episode_frame_number:
        return 0
    _press(s.held if cart.has_fire or not _STICK[s.held] & riot.FIRE else NOOP, draws)
    _count_frame()
    return s.reward


@exported
def act(action: int, turn: int, frames: int, drawn: int) -> int:
    """Hold an action for some frames, and return their reward. The last `drawn` of them are drawn."""
    reward = 0
    while frames:
        frames -= 1
        reward += _act(action, turn, frames < drawn)
    return reward


@outlined
def hold(action: int, frames: int) -> None:
    """Frames before a game, which nothing counts."""
    while frames:
        _press(action, False)
        frames -= 1


def tap(action: int) -> None:
    """A frame in a menu, which ALE plays as it does an agent's."""
    _act(action, FULL_TURN, False)


def press_reset() -> None:
    hold(RESET, 4)
    s.held = NOOP


def press_select(frames: int) -> None:
    hold(SELECT, frames)
    hold(NOOP, 1)
    _count_frame()


def select_adventure() -> None:
    while ram(0xDD) >> 1 & 3 != s.mode:
        press_select(2 + random_word(s.game_random) % 256)
        tap(NOOP)
    press_reset()


def _tap_and_release(action: int) -> None:
    tap(action)
    tap(NOOP)


def _next_menu_line() -> None:
    line = ram(0xB0)
    while ram(0xB0) == line:
        _tap_and_release(DOWN)


def select_double_dunk() -> None:
    """Each bit of the mode is an option in the game's menu."""
    press_select(1)
    _next_menu_line()
    for bit, option in enumerate((0x08, 0x10, 0x04, 0x20)):
        _next_menu_line()
        is_wanted = s.mode >> bit & 1
        while (ram(0x80) & option != 0) != is_wanted:
            _tap_and_release(RIGHT if is_wanted else LEFT)
    press_reset()
    _tap_and_release(UPFIRE)


def select_video_cube() -> None:
    """The mode is 100 times the cube, and one of three games."""
    kind = s.mode % 100
    while ram(0xFB) & 31 != (0 if kind == 0 else 2 if kind == 1 else 8):
        press_select(2)
    press_reset()
    while bcd(0x9F) != max(s.mode // 100, 1):
        tap(RIGHT)


@exported
def reset() -> None:
    s.episode_frame_number = 0
    s.paddle[0] = s.paddle[1] = (cart.paddle_low + cart.paddle_high) // 2
    call_exported(cart.reset_chips)
    hold(NOOP, 60)
    press_reset()
    s.score = s.reward = s.over = 0
    s.lives = game.first_lives
    for index in range(5):
        s.memory[index] = 0 if index else game.first_memory
    game.select()
    press_reset()
    game.start()
