"""Scores a stored policy, in several processes if that is wanted."""

import contextlib
import math
import os
import pickle
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import cloudpickle
import numpy as np
from pydantic import Field

from stampede.atari.oracle import MismatchError
from stampede.config.atari import PROTOCOLS, Atari, games_to_evaluate
from stampede.config.base import Count, Integer, Section
from stampede.config.code import Code, wrappers_again
from stampede.config.exploration import Selection
from stampede.config.games import find_cartridge
from stampede.config.layers import with_rules
from stampede.config.tables import merge, tidy
from stampede.envs.process import borrowed_generators, check_can_be_sent, seed_generators
from stampede.envs.spec import EnvSpec
from stampede.envs.task import Factory, Task, choose_task
from stampede.evaluation.audit import Audit
from stampede.evaluation.match import Match
from stampede.evaluation.scores import Evaluation
from stampede.networks.engines import one_thread
from stampede.storage.policy import Policy, load_policy, player_of
from stampede.util.errors import InputError, TrainingError, explaining_os_errors
from stampede.util.machine import usable_cores
from stampede.util.spawn import exit_with_parent, spawn

_USUAL_GAMES = 30
_SMALLEST_SET = 4
_MOST_SETS = 256
_RULES_OF_PLAY = {*PROTOCOLS["classic"], "protocol", "mode", "difficulty", "fire_reset"} - {"action_set"}

_Outcome = tuple[list[float], int, EnvSpec]  # a set's scores, how many of its games were truncated, and what was played


class _Request(Section):
    games: Integer = Field(ge=1, le=1_000_000)
    steps: Count | None
    workers: Integer = Field(ge=0, le=1024)
    seed: Integer = Field(ge=0)
    protocol: Literal["", "classic", "machado", "dopamine", "atari100k"]


@dataclass(frozen=True)
class _Tournament:
    """Games are played in sets, each with a seed of its own, so the number of processes changes no score."""

    policy: Policy
    task: Task
    selection: Selection
    request: _Request

    @property
    def sets(self) -> list[int]:
        games = 1 if self.request.steps else self.request.games
        size = max(_SMALLEST_SET, math.ceil(games / _MOST_SETS))
        return [min(size, games - begin) for begin in range(0, games, size)]

    def play(self, number: int, on_game: Callable[[float], None]) -> _Outcome:
        seed = np.random.SeedSequence(self.request.seed, spawn_key=(number,))
        seed_generators(seed)
        games = self.sets[number]
        at_once = max(games // 2, 1)
        match = Match(player_of(self.policy), self.task, self.selection, seed, games, self.request.steps or 0, at_once)
        with contextlib.closing(match), one_thread():
            self.policy.card.interface.check_matches(match.env_spec)
            told = 0
            for _ in match.play():
                for game in match.games[told:]:
                    on_game(game.score)
                told = len(match.games)
        return [game.score for game in match.games], sum(game.truncated for game in match.games), match.env_spec


def _assist(connection: Any, first: int, stride: int) -> None:
    exit_with_parent()
    try:
        tournament = pickle.loads(connection.recv_bytes())
        for number in range(first, len(tournament.sets), stride):
            connection.send(tournament.play(number, lambda score: None))
    except MismatchError as error:
        connection.send(error)
    except Exception:
        connection.send(traceback.format_exc())


def _brief(connection: Any, message: bytes) -> None:
    with contextlib.suppress(OSError):  # reading its answer will show that it has died
        connection.send_bytes(message)


def _play_all(tournament: _Tournament, workers: int, on_game: Callable[[float], None]) -> list[_Outcome]:
    if workers > 1:
        check_can_be_sent(tournament.task, "The environment's code", "use one worker")
    results = []
    helpers = [spawn(_assist, first, workers) for first in range(1, workers)]
    try:
        for _, connection in helpers:
            # Sending waits until the helper has imported torch, and this process can play meanwhile.
            threading.Thread(target=_brief, args=(connection, cloudpickle.dumps(tournament)), daemon=True).start()
        for number in range(len(tournament.sets)):
            if number % workers == 0:
                results.append(tournament.play(number, on_game))
                continue
            results.append(helpers[number % workers - 1][1].recv())
            if isinstance(results[-1], MismatchError):
                raise results[-1]
            if isinstance(results[-1], str):
                raise TrainingError(f"A process that played games failed:\n{results[-1]}")
            for score in results[-1][0]:
                on_game(score)
    except (EOFError, ConnectionError):
        raise TrainingError("A process that played games died.") from None
    finally:
        for process, connection in helpers:
            process.kill()
            process.join()
            connection.close()
    return results


@explaining_os_errors()
def evaluate(
    policy: Policy | str | os.PathLike[str],
    games: int | None = None,
    *,
    steps: int | str | None = None,
    protocol: str | None = None,
    actions: str | None = None,
    epsilon: float | None = None,
    seed: int = 0,
    workers: int = 1,
    env: str | Factory | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] | None = None,
    settings: Mapping[str, Any] | None = None,
    network: Code | None = None,
    on_game: Callable[[list[float]], None] | None = None,
    verify: bool = False,
) -> Evaluation:
    """Play whole games and report their raw scores.

    Args:
        policy: a policy, a policy file or a run folder.
        games: how many to play; 30 by default, or 100 under the protocol `atari100k`.
        steps: instead, play one game after another for this many steps, and count those that end; at least one.
        protocol: `classic`, `machado`, `dopamine` or `atari100k`; by default the one that the policy trained under.
        actions: `sample` or `greedy`; by default as the policy's preset evaluates.
        epsilon: the chance of a uniform action; by default the preset's, or 0 if `actions` is given.
        seed: seeds the games and the actions.
        workers: processes; 0 takes every usable core for Atari. It changes no score.
        env: the environment again, which is needed if it was `module:factory` or a function.
        env_kwargs: laid over the keyword arguments that the policy trained with.
        wrappers: the policy's wrappers again, or others; `[]` plays without any.
        settings: other rules of an Atari game, as in `{"atari.mode": 1}`, or `env_kwargs` and `wrappers`.
        network: your own trunk again, if the policy has one.
        on_game: called with the scores so far whenever a game ends.
        verify: play every frame of an Atari game again on plain ale-py, and fail at the first reward that differs.
    """
    given = {
        "games": _USUAL_GAMES if games is None else games,
        "steps": steps,
        "workers": workers,
        "seed": seed,
        "protocol": protocol or "",
    }
    request = _Request.read(given)
    if not isinstance(policy, Policy):
        policy = load_policy(policy, network=network)
    card = policy.card
    so_far = []
    task = task_for(policy, env, request.protocol, env_kwargs, wrappers, settings)
    if verify and task.atari is None:
        raise InputError(f"Only Atari games can be verified, and this policy plays '{task.name}'.")
    if games is None:
        request = request.changed(games=games_to_evaluate(task.atari, _USUAL_GAMES))
    task = replace(task, follow=Audit if verify else None)
    tournament = _Tournament(policy, task, selection_for(policy, actions, epsilon), request)

    def note(score: float) -> None:
        so_far.append(score)
        if on_game is not None:
            on_game(so_far)

    processes = min(request.workers or (usable_cores() if task.atari else 1), len(tournament.sets))
    with borrowed_generators():
        results = _play_all(tournament, processes, note)
    played = results[0][2]
    result = Evaluation.of(so_far, sum(count for _, count, _ in results), played, tournament.selection, card.frames)
    return replace(result, verified=verify, warning=" ".join(filter(None, [result.warning, *played.caveats])) or None)


def selection_for(policy: Policy, actions: str | None, epsilon: float | None) -> Selection:
    chosen = policy.card.selection.model_dump() if actions is None else {"actions": actions}
    return Selection.read(chosen if epsilon is None else {**chosen, "epsilon": epsilon})


def task_for(
    policy: Policy,
    env: str | Factory | None,
    protocol: str,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Task:
    """What the policy trained on, with the user's changes."""
    stored = policy.card.interface
    task = choose_task(stored.name, stored.atari, env)
    arguments = {"atari": {"protocol": protocol} if protocol else None, "env_kwargs": env_kwargs, "wrappers": wrappers}
    given = merge({key: value for key, value in arguments.items() if value is not None}, tidy(settings or {}))
    for key, value in given.items():
        if key not in ("atari", "env_kwargs", "wrappers") or (key != "wrappers" and not isinstance(value, Mapping)):
            raise InputError(f"Play takes the settings atari.KEY, env_kwargs.KEY and wrappers, not '{key[:100]}'.")
    chosen = wrappers_again(stored.wrappers, given.get("wrappers"))
    if task.atari is None:
        if "atari" in given:
            raise InputError(f"Protocols apply to Atari games, and this policy plays '{task.name}'.")
        keywords = stored.changed(env_kwargs=merge(stored.env_kwargs, given.get("env_kwargs", {}))).env_kwargs
        task = replace(task.as_stored(stored), action_mask=stored.action_mask)
        task.varied(given.get("env_kwargs", {}), []).check_keywords()
        return task.varied(keywords, chosen)
    # A versioned id means here what it means in training.
    game = find_cartridge(env) if isinstance(env, str) else None
    changes = dict(with_rules(given, game).get("atari", {}))
    if "action_set" not in given.get("atari", {}) and "full_action_space" not in given.get("env_kwargs", {}):
        changes.pop("action_set", None)  # the network's outputs are tied to the actions that it trained with
    rules = Atari.read({**task.atari.model_dump(), **changes}, "atari.")
    for key in sorted(changes.keys() - _RULES_OF_PLAY):
        if getattr(rules, key) != getattr(task.atari, key):
            raise InputError(
                f"The network was made for atari.{key}={getattr(task.atari, key)}, so play cannot change it."
            )
    return replace(task, atari=rules).varied({}, chosen)
