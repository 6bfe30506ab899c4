"""Games as ale-py's `AtariVectorEnv` plays them, shared out among threads that take the next job as they come free."""

from typing import NamedTuple

import numpy as np

from stampede.kernels import consoles as emulator
from stampede.kernels.atomics import fence, fetch_and_add
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.consoles import FIRE, NOOP, Consoles
from stampede.kernels.native import byte_pointer, random_below
from stampede.kernels.packing import copy
from stampede.kernels.screen import Resize, Views, blank, keep_pooled, update_frame

STEP, RESET, REPORT = range(3)  # what a job does before it reports on its game
GAME = np.dtype(
    [
        *((name, "i8") for name in ("job", "action", "turn", "random", "frames", "lives", "oldest", "reward")),
        *((name, "i8") for name in ("lost_life", "is_over")),
        ("unused", "i8", (6,)),  # threads would otherwise share cache lines
    ]
)
RESULTS = "reward", "terminated", "truncated", "env_id", "lives", "frame_number", "episode_frame_number"
# Places in `Pool.control`, a cache line apart.
NEXT, DONE, OBSERVATIONS, FINALS = 0, 8, 16, 17
CONTROL_SIZE = 24
_PATIENCE = 20_000  # looks at a counter, which take about a third of a millisecond


class Rules(NamedTuple):
    skip: int
    screens_pooled: int
    noops: int
    fires: bool
    frame_cap: int
    restarts_at_lost_life: bool
    reports_lost_life: bool
    clips: bool
    resets_at_once: bool
    full_turn: int


class Pool(NamedTuple):
    rules: Rules
    consoles: Consoles
    resize: Resize
    views: Views  # for each game, one of each channel
    games: np.ndarray  # GAME [game]
    stacks: np.ndarray  # uint8 [game, frame, byte], as a ring
    batch: np.ndarray  # int64 [job]: its game
    results: np.ndarray  # int32 [RESULTS, job]
    control: np.ndarray  # int64. It holds the addresses of the batch's observations, and of its final ones


@inlined
def _views(pool: Pool, index: int) -> range:
    channels = len(pool.resize.shades) - 1
    return range(index * channels, (index + 1) * channels)


@kernel
def _push(pool: Pool, index: int) -> None:
    game = pool.games[index]
    newest = pool.stacks[index, game.oldest]
    channels = len(pool.resize.shades) - 1
    for view in _views(pool, index):
        update_frame(pool.resize, pool.views, view)
        if channels == 1:
            copy(pool.views.frames[view], newest)
        else:
            copy(pool.views.frames[view], newest[view % channels :: channels])
    game.oldest = (game.oldest + 1) % pool.stacks.shape[1]


@kernel
def _reset(pool: Pool, index: int) -> None:
    rules = pool.rules
    game = pool.games[index]
    console = pool.consoles.fields[index]
    emulator.reset(pool.consoles, index)
    if rules.fires:
        emulator.act(pool.consoles, index, FIRE, rules.full_turn, False)
    for _ in range(random_below(game.random, rules.noops) - rules.fires):
        emulator.act(pool.consoles, index, NOOP, rules.full_turn, False)
        if console.over:
            emulator.reset(pool.consoles, index)
    pool.stacks[index] = 0
    for view in _views(pool, index):
        blank(pool.views, view, 1)
        emulator.capture_screen(pool.consoles, index, pool.views, view, 0)
    _push(pool, index)
    game.frames = game.reward = game.lost_life = game.is_over = 0
    game.lives = console.lives_left


@inlined
def _step(pool: Pool, index: int) -> None:
    rules = pool.rules
    game = pool.games[index]
    console = pool.consoles.fields[index]
    reward = 0
    for remaining in range(rules.skip - 1, -1, -1):
        reward += emulator.act(pool.consoles, index, game.action, game.turn, remaining < rules.screens_pooled)
        game.frames += 1
        game.lost_life = 0 < console.lives_left < game.lives
        game.is_over = (
            console.over or game.frames >= rules.frame_cap or (rules.restarts_at_lost_life and game.lost_life)
        )
        for view in _views(pool, index):
            if game.is_over:
                keep_pooled(pool.views, view)
            elif remaining < rules.screens_pooled:
                emulator.capture_screen(pool.consoles, index, pool.views, view, remaining)
        if game.is_over:
            break
    _push(pool, index)
    game.lives = console.lives_left
    game.reward = min(max(reward, -1), 1) if rules.clips else reward


@inlined
def _write_stack(pool: Pool, index: int, address: int, job: int) -> None:
    frames, size = pool.stacks.shape[1:]
    for frame in range(frames):
        source = pool.stacks[index, (pool.games[index].oldest + frame) % frames]
        destination = byte_pointer(address + (job * frames + frame) * size)
        for byte in range(size):
            destination[byte] = source[byte]


@inlined
def _run(pool: Pool, job: int) -> None:
    rules = pool.rules
    index = pool.batch[job]
    game = pool.games[index]
    console = pool.consoles.fields[index]
    if game.job == RESET or (game.job == STEP and game.is_over):
        _reset(pool, index)
    elif game.job == STEP:
        _step(pool, index)
    terminated = console.over != 0 or (rules.reports_lost_life and game.lost_life != 0)
    results = pool.results
    results[0, job] = game.reward
    results[1, job] = terminated
    results[2, job] = game.frames >= rules.frame_cap and not terminated
    if rules.resets_at_once and game.is_over:
        _write_stack(pool, index, pool.control[FINALS], job)
        _reset(pool, index)
    results[3, job] = index
    results[4, job] = game.lives
    results[5, job] = console.frame_number
    results[6, job] = console.episode_frame_number
    _write_stack(pool, index, pool.control[OBSERVATIONS], job)


@kernel
def work(pool: Pool, is_caller: bool, begins: bool) -> bool:
    """Take jobs, and then wait a little. The caller waits for the others' jobs, and a helper for the next batch.

    Return whether the batch is done. Waking a thread takes as long as a step, so a busy loop never lets them sleep.
    """
    control = pool.control
    jobs = len(pool.batch)
    if begins:
        control[DONE] = 0
        fence()
        control[NEXT] = 0
    looks = 0
    while looks < _PATIENCE:
        fence()
        looks += 1
        if control[NEXT] < jobs:
            job = fetch_and_add(control[NEXT:])
            if job < jobs:
                _run(pool, job)
                fetch_and_add(control[DONE:])
            looks = 0
        elif is_caller and control[DONE] == jobs:
            fence()
            return True
    return False
