"""A worker's Atari games under a protocol: skip, stickiness, no-ops, lives, resets and packed frames.

Stickiness is applied here, from the generator that also draws the no-ops, and not by the console.
"""

from typing import Any, NamedTuple

import numpy as np

from stampede.kernels import consoles as emulator
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.consoles import FIRE, NOOP, Consoles
from stampede.kernels.native import random_below, random_share
from stampede.kernels.packing import copy_frames, push_frame
from stampede.kernels.screen import Resize, Views, blank, keep_pooled, update_frame
from stampede.kernels.tiles import Tiling, update_tiles

RESET = -1  # in a trace, in place of an action
BAD_ACTION = -1
# A bookmark stores the first five fields as they lie in memory.
COUNTERS = np.dtype(
    [("score", "<f8"), *((name, "<i8") for name in ("steps", "frame_count", "lives", "held", "random", "traced"))]
)


class Rules(NamedTuple):
    actions: np.ndarray  # the console's, for each of the agent's
    skip: int
    skip_spread: int
    sticky: float
    noops: int
    frame_cap: int
    fires: bool
    ends_with_life: bool
    screens_pooled: int  # 0 where a frame is the console's RAM
    turn: int


class Packed(NamedTuple):
    """As in `frames.Frames`."""

    reference: np.ndarray
    filler: np.ndarray  # the frame that a game's first stack has before its own; empty for copies of that
    data: np.ndarray
    spans: np.ndarray
    final_data: np.ndarray
    final_spans: np.ndarray


class Games(NamedTuple):
    rules: Rules
    consoles: Consoles
    resize: Resize
    views: Views
    tiling: Tiling
    packed: Packed
    counters: np.ndarray  # COUNTERS [game]
    outcomes: np.ndarray  # `envs.vector.OUTCOME` [game]
    trace: np.ndarray  # int64 [game, event, (action, reward)]: what each console has played in the last call


@inlined
def _note(games: Games, index: int, action: int, reward: int) -> None:
    counters = games.counters[index]
    games.trace[index, counters.traced, 0] = action
    games.trace[index, counters.traced, 1] = reward
    counters.traced += 1


@inlined
def _act(games: Games, index: int, draws: bool) -> int:
    counters = games.counters[index]
    reward = emulator.act(games.consoles, index, counters.held, games.rules.turn, draws)
    _note(games, index, counters.held, reward)
    counters.frame_count += 1
    counters.score += reward
    return reward


@inlined
def _reset_console(games: Games, index: int) -> None:
    emulator.reset(games.consoles, index)
    _note(games, index, RESET, 0)
    games.counters[index].score = 0
    games.counters[index].frame_count = 0


@kernel
def _observe(games: Games, index: int, is_first: bool) -> None:
    """Push the newest frame on a game's stack. A game's first frame fills the stack."""
    packed = games.packed
    is_tiled = len(games.tiling.background) > 0
    if is_tiled:
        frame = games.views.frames[index, : update_tiles(games.tiling, games.views, index, is_first)]
    elif games.rules.screens_pooled:
        update_frame(games.resize, games.views, index)
        frame = games.views.frames[index]
    else:
        frame = games.consoles.memory[index, : len(packed.reference)]
    for age in range(packed.spans.shape[1] - 1 if is_first else 0, -1, -1):
        pushed = packed.filler if age and len(packed.filler) else frame
        push_frame(pushed, packed.reference, is_tiled, packed.data, packed.spans[index])


@kernel
def _start(games: Games, index: int) -> None:
    rules = games.rules
    counters = games.counters[index]
    _reset_console(games, index)
    counters.steps = 0
    counters.held = NOOP
    noops = 1 + random_below(counters.random, rules.noops) if rules.noops else 0
    for frame in range(noops + rules.skip * rules.fires):
        counters.held = NOOP if frame < noops else FIRE
        _act(games, index, False)
        if games.consoles.fields[index].over:
            _reset_console(games, index)
    counters.lives = games.consoles.fields[index].lives_left
    if rules.screens_pooled:
        blank(games.views, index, 1)
        emulator.capture_screen(games.consoles, index, games.views, index, 0)
    _observe(games, index, True)


@kernel
def start(games: Games, index: int) -> None:
    """Begin a new game, which keeps nothing of the last."""
    games.counters[index].traced = 0
    _start(games, index)


@inlined
def _repeat(games: Games, index: int, action: int, skip: int, outcome: Any) -> bool:
    """Hold an action for `skip` frames. Return whether the game ended or hit the cap."""
    rules = games.rules
    counters = games.counters[index]
    for remaining in range(skip - 1, -1, -1):
        if not rules.sticky or random_share(counters.random) >= rules.sticky:
            counters.held = action
        outcome.reward += _act(games, index, remaining < rules.screens_pooled)
        if counters.frame_count >= rules.frame_cap or games.consoles.fields[index].over:
            keep_pooled(games.views, index)
            return True
        if remaining < rules.screens_pooled:
            emulator.capture_screen(games.consoles, index, games.views, index, remaining)
    return False


@inlined
def _step(games: Games, index: int, action: int, outcome: Any) -> None:
    rules = games.rules
    counters = games.counters[index]
    console = games.consoles.fields[index]
    skip = rules.skip - rules.skip_spread + random_below(counters.random, 2 * rules.skip_spread + 1)
    if skip == 1:
        blank(games.views, index, 1)
    is_over = _repeat(games, index, action, skip, outcome)
    lost_life = console.lives_left < counters.lives
    counters.lives = console.lives_left
    if lost_life and rules.fires and not is_over:
        is_over = _repeat(games, index, FIRE, skip, outcome)
    _observe(games, index, False)
    counters.steps += 1
    outcome.terminated = (lost_life and rules.ends_with_life) or console.over != 0
    outcome.truncated = is_over and not outcome.terminated
    outcome.game_over = is_over
    outcome.score = counters.score
    outcome.length = counters.steps


@kernel
def step(games: Games, actions: np.ndarray, restarts: np.ndarray) -> int:
    """As `VectorEnv.step`, but it returns how many episodes ended, or BAD_ACTION without moving any game."""
    packed = games.packed
    missing = -len(actions)
    for index in range(len(games.outcomes)):
        missing += games.outcomes[index].is_playing
    for action in actions:
        if not 0 <= action < len(games.rules.actions):
            return BAD_ACTION
    if missing:
        return BAD_ACTION
    row = endings = 0
    for index in range(len(games.outcomes)):
        outcome = games.outcomes[index]
        outcome.reward = 0
        outcome.terminated = outcome.truncated = outcome.game_over = False
        games.counters[index].traced = 0
        if not outcome.is_playing:
            continue
        _step(games, index, games.rules.actions[actions[row]], outcome)
        row += 1
        endings += outcome.terminated or outcome.truncated
        if outcome.game_over:
            first_byte = index * packed.spans.shape[1] * len(packed.reference)
            copy_frames(packed.data, packed.spans[index], packed.final_data, packed.final_spans[index], first_byte)
            outcome.is_playing = restarts[0] > 0
            if outcome.is_playing:
                restarts[0] -= 1
                _start(games, index)
    return endings
