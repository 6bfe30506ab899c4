"""Scores a stored policy."""

import os
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from stampede.envs.task import Factory, Task, choose_task
from stampede.errors import InputError
from stampede.networks.threads import one_thread
from stampede.reports.match import Evaluation, Match
from stampede.runs.policy import Policy, load_policy
from stampede.settings.atari import PROTOCOLS, Atari
from stampede.settings.base import Integer, Section
from stampede.settings.exploration import Selection

__all__ = ["Evaluation", "evaluate"]


class _Request(Section):
    games: Integer = Field(ge=1, le=1_000_000)
    seed: Integer = Field(ge=0)
    protocol: Literal["", "classic", "machado"]


def evaluate(
    policy: Policy | str | os.PathLike[str],
    games: int = 30,
    *,
    protocol: str | None = None,
    actions: str | None = None,
    epsilon: float | None = None,
    seed: int = 0,
    env: str | Factory | None = None,
    on_game: Callable[[list[float]], None] | None = None,
) -> Evaluation:
    """Play whole games and report their raw scores.

    Args:
        policy: a policy, a policy file or a run folder.
        games: how many to play.
        protocol: `classic` or `machado`; by default the one that the policy trained under.
        actions: `sample` or `greedy`; by default as the policy's preset evaluates.
        epsilon: the chance of a uniform action; by default the preset's, or 0 if `actions` is given.
        seed: seeds the games and the actions.
        env: the environment again, which is needed if it was `module:factory` or a function.
        on_game: called with the scores so far whenever a game ends.
    """
    request = _Request.read({"games": games, "seed": seed, "protocol": protocol or ""})
    if not isinstance(policy, Policy):
        policy = load_policy(policy)
    card = policy.card
    chosen = card.selection.model_dump() if actions is None else {"actions": actions}
    selection = Selection.read(chosen if epsilon is None else {**chosen, "epsilon": epsilon})
    task = choose_task(card.interface.name, card.interface.atari, env)
    if request.protocol:
        task = _under_protocol(task, request.protocol)
    match = Match(policy.network, task, selection, np.random.SeedSequence(request.seed), request.games, 0)
    try:
        card.interface.check_matches(match.interface)
        with one_thread():
            while not match.is_over:
                finished = len(match.scores)
                match.advance()
                if on_game is not None and len(match.scores) > finished:
                    on_game(match.scores)
        return match.result(card.frames)
    finally:
        match.close()


def _under_protocol(task: Task, protocol: str) -> Task:
    if task.atari is None:
        raise InputError(f"Protocols apply to Atari games, and this policy plays '{task.name}'.")
    # The network's outputs are tied to the actions that it trained with.
    rules = {**PROTOCOLS[protocol], "protocol": protocol, "action_set": task.atari.action_set}
    return Task(task.name, Atari.read({**task.atari.model_dump(), **rules}), None)
