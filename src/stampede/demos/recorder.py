"""Records games, played by keyboard or by a policy."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from stampede.atari.console import Console as Emulator
from stampede.config.atari import Atari
from stampede.config.base import Integer, Section, Share
from stampede.config.games import find_game
from stampede.config.layers import atari_rules
from stampede.demos.console import SIZE, Closed, Console, nearest_action
from stampede.demos.dataset import DatasetWriter
from stampede.demos.games import Conditions, Recording, open_game, replayed_frames
from stampede.demos.summary import Summary, describe_demos
from stampede.envs.atari import AtariEnvironment, action_codes
from stampede.envs.task import Task, choose_task, unknown_environment
from stampede.networks.engines import one_thread
from stampede.storage.policy import Policy, load_policy
from stampede.util.errors import InputError, explaining_os_errors
from stampede.util.files import PathLike
from stampede.util.progress import open_progress
from stampede.util.window import open_window

_ENTER = "return", "enter"


class _Request(Section):
    games: Integer | None = Field(ge=1, le=10_000)
    seed: Integer | None = Field(ge=0, lt=2**63)
    epsilon: Share | None


def _play(env: AtariEnvironment, choose: Callable[[], int | None], player: str, seed: int) -> Recording | None:
    """One game that has been reset, until it ends or `choose` returns None. None if it had no step."""
    frames = [env.observation[-1].copy()]
    lives = [env.lives]
    steps = []
    while (action := choose()) is not None:
        step = env.step(action)
        frames.append(env.observation[-1].copy())
        lives.append(env.lives)
        steps.append((action, step.reward))
        if step.game_over:
            break
    if not steps:
        return None
    actions, rewards = map(np.array, zip(*steps, strict=True))
    padding = np.zeros(len(steps), np.bool_)
    marks = np.diff(lives) < 0, padding, step.terminated
    return Recording(np.stack(frames), actions, rewards.astype(np.float32), *marks, player, seed)


def _seeds(first: int | None) -> Iterator[int]:
    """Each game has its own, from which it can be played again."""
    random = np.random.default_rng(first)
    if first is not None:
        yield first
    while True:
        yield int(random.integers(2**63))


def _by_policy(task: Task, stored: Atari, seed: int, policy: Policy, player: str) -> Recording:
    """`stored` are the dataset's settings."""
    assert task.atari is not None
    policy.reset()
    actions = policy.card.interface.actions
    with contextlib.closing(open_game(task.name, task.atari, seed)) as env:
        recording = _play(env, lambda: actions.index(policy.act(env.observation)), player, seed)
    assert recording is not None
    if stored == task.atari:
        return recording
    return replace(recording, frames=replayed_frames(task.name, stored, recording))


def _keyboard_action(env: AtariEnvironment, twin: Emulator, console: Console, kept: int) -> int | None:
    # A step is played all at once, so a twin of the console plays it again to show each of its frames.
    if env.steps:
        for action, _ in env.games.trace(0).tolist():
            twin.play(action)
            console.show(twin.getScreenRGB())
    twin.restoreState(env.emulator.cloneState())
    console.status = [f"Score {env.score:g}", f"Step {env.steps:,}", f"Games kept: {kept}"]
    if console.was_tapped("escape"):
        return None
    if console.was_tapped("p") and console.ask(env.picture(), ("Paused.", "P: go on"), ("p", "escape")) == "escape":
        return None
    return nearest_action(console.take_controls(), env.actions)


def _by_keyboard(
    conditions: Conditions, request: _Request, console: Console, keep: Callable[[Recording], None]
) -> None:
    seeds = _seeds(request.seed)
    kept = 0
    while kept != request.games:
        seed = next(seeds)
        env = open_game(conditions.game, conditions.atari, seed)
        console.status = [f"Games kept: {kept}"]
        if console.ask(env.picture(), ("Enter: start a game", "Escape: quit"), (*_ENTER, "escape")) == "escape":
            return
        choose = partial(_keyboard_action, env, Emulator(env.emulator.game), console, kept)
        recording = _play(env, choose, "keyboard", seed)
        if recording is None:
            continue
        answer = "return"
        prompt = (f"Scored {recording.score:g}.", "Enter: keep it", "Backspace: discard it")
        try:
            answer = console.ask(env.picture(), prompt, (*_ENTER, "backspace"))
        finally:  # however the window goes, the game is kept
            if answer in _ENTER:
                keep(recording)
                kept += 1


def _task(env: str, policy: Policy | None, protocol: str | None, settings: Mapping[str, Any]) -> Task:
    if policy is not None:
        env_spec = policy.card.interface
        if protocol or settings:
            raise InputError("A policy is recorded under the settings that it was trained with; leave them out.")
        if env_spec.atari is None:
            raise InputError(f"Only Atari games can be recorded, and the policy plays '{env_spec.name}'.")
        if env_spec.wrappers:
            raise InputError("A dataset holds plain screens and rewards, and this policy was trained behind wrappers.")
        return choose_task(env_spec.name, env_spec.atari, env)
    if find_game(env) is None:
        raise InputError(f"{unknown_environment(env)} Only Atari games can be recorded.")
    return Task.find(env, atari_rules(env, protocol, settings))


@explaining_os_errors()
def record(
    env: str,
    out: PathLike,
    *,
    policy: PathLike | None = None,
    epsilon: float | None = None,
    games: int | None = None,
    protocol: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Summary | None:
    """Record Atari games into a Minari dataset, new or not. Return what it holds, or None if nothing.

    Args:
        env: the game.
        out: the dataset's folder.
        policy: a policy file or run that plays, at full speed and without a window, in place of the keyboard.
        epsilon: the policy's chance of a uniform action, for games of mixed quality; by default its preset's.
        games: stop after keeping this many; by default 1 for a policy, and otherwise when the window closes.
        protocol: `classic`, `machado`, `dopamine` or `atari100k`.
        settings: `atari` settings, as in `{"atari.size": 88}`.
        seed: by default a new one each time, so that added games differ.
        progress: whether to report on standard error.
    """
    request = _Request.read({"games": games, "seed": seed, "epsilon": epsilon})
    if policy is None and epsilon is not None:
        raise InputError("--epsilon makes a policy play worse. Add --policy, or leave it out.")
    path = Path(out)
    player = None if policy is None else load_policy(policy, seed=request.seed)
    if player and request.epsilon is not None:
        player.card = player.card.changed(selection=player.card.selection.changed(epsilon=request.epsilon))
    task = _task(env, player, protocol, settings or {})
    note = open_progress(progress).note
    assert task.atari is not None
    named = find_game(env)
    if player and named and task.atari != task.atari.changed(**named.rules):
        note(f"The policy is recorded under its own protocol, {task.atari.label}, not under the rules of '{env}'.")
    if task.atari.observation == "ram":
        raise InputError("A dataset holds screens, so atari.observation=ram cannot be recorded.")
    # A dataset holds gray frames, and an agent that needs tiles plays its games again.
    rules = task.atari.changed(preprocessing="gray") if task.atari.is_tiled else task.atari
    conditions = Conditions(game=task.name, atari=rules)
    with contextlib.ExitStack() as cleanup:
        if player is None:
            window = open_window(SIZE, f"Stampede: recording {task.name}", "To record an agent, add --policy.")
            console = Console(*cleanup.enter_context(window), task.name)
        writer = DatasetWriter(path, conditions, len(action_codes(task.name, rules)))
        cleanup.callback(writer.close)
        scores: list[float] = []

        def keep(recording: Recording) -> None:
            writer.add([recording])
            scores.append(recording.score)
            note(f"Kept game {len(scores)}: score {recording.score:g} in {len(recording.actions):,} steps.")

        with contextlib.suppress(Closed, KeyboardInterrupt), one_thread():
            if player is None:
                _by_keyboard(conditions, request, console, keep)
            else:
                name = "policy" if request.epsilon is None else f"policy with epsilon {request.epsilon:g}"
                for game_seed in islice(_seeds(request.seed), request.games or 1):
                    keep(_by_policy(task, rules, game_seed, player, name))
    return describe_demos(path) if (path / "data").exists() else None
