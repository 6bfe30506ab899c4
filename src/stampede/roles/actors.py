"""A group of actors: it steps their environments together and writes what happens into a rollout."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stampede.algorithms.exploration import Explorer
from stampede.algorithms.rollout import Rollout
from stampede.envs.base import Environment, Step
from stampede.envs.bookmarks import write_bookmark
from stampede.roles.adviser import Adviser
from stampede.roles.messages import Game, Games, Notice
from stampede.runtimes.tally import Tally
from stampede.runtimes.worker import Send

Act = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Actors:
    def __init__(
        self,
        numbers: range,
        envs: Sequence[Environment],
        act: Act,
        explorer: Explorer,
        state_size: int,
        warmup: int,
        tally: Tally,
        send: Send,
        adviser: Adviser | None,
        first_actor: int,
    ) -> None:
        """`numbers` are the actors' on this machine, whose first has `first_actor` in the whole run."""
        self._first_actor = first_actor
        self._numbers, self._envs, self._act, self._explorer = numbers, envs, act, explorer
        self._warmup, self._tally, self._send, self._adviser = warmup, tally, send, adviser
        self._states = np.zeros((len(envs), state_size), np.float32)
        self._firsts = np.ones(len(envs), np.bool_)
        self._reports_q = "chosen_q" in tally.metrics
        self._games: list[Game] = []
        for env in envs:
            env.reset()

    def begin(self, rollout: Rollout) -> None:
        self._rollout, self._time, self._chosen_total = rollout, 0, 0.0
        self._epsilons = self._explorer.epsilons(self._tally.steps - self._warmup)
        # Few steps bring a reward or an ending, and writing only those keeps the others quick.
        for array in rollout.rewards, rollout.terminated, rollout.truncated, rollout.firsts:
            array.fill(0)
        rollout.actors[0], rollout.states[0], rollout.firsts[0] = self._numbers, self._states, self._firsts
        self._firsts.fill(False)
        for column, env in enumerate(self._envs):
            rollout.observations[0, column] = env.observation

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations and recurrent states that await a prediction."""
        return self._rollout.observations[self._time], self._rollout.states[self._time]

    def advance(self, scores: np.ndarray, values: np.ndarray, states: np.ndarray, version: int) -> bool:
        """Take one step in every environment. Return whether that completed the rollout."""
        rollout, t = self._rollout, self._time
        actions, rollout.log_probabilities[t] = self._act(scores, self._epsilons)
        if self._adviser:
            self._adviser.advise(rollout.observations[t], scores, actions, rollout.log_probabilities[t])
        if rollout.bookmarks.size:
            for env, bookmark in zip(self._envs, rollout.bookmarks[t], strict=True):
                write_bookmark(env, bookmark)
        rollout.actions[t], rollout.values[t], rollout.versions[t] = actions, values, version
        if states.size:
            rollout.states[t + 1] = states
        chosen, following = actions.tolist(), rollout.observations[t + 1]
        if self._reports_q:
            self._chosen_total += sum(map(list.__getitem__, scores.tolist(), chosen))
        self._tally.add_steps(len(chosen))
        for column, env in enumerate(self._envs):
            step = env.step(chosen[column])
            if step.reward:
                rollout.rewards[t, column] = step.reward
            if step.terminated or step.truncated:
                self._end_episode(column, step)
            following[column] = env.observation
        if self._adviser:
            rollout.bonuses[t] = self._adviser.bonuses(rollout.rewards[t], rollout.terminated[t], rollout.truncated[t])
        self._time += 1
        if self._time < len(rollout.actions):
            return False
        self._finish()
        return True

    def _end_episode(self, column: int, step: Step) -> None:
        env, rollout, t = self._envs[column], self._rollout, self._time
        rollout.terminated[t, column], rollout.truncated[t, column] = step.terminated, step.truncated
        if step.truncated:
            rollout.final_observations[t, column] = env.observation
            rollout.final_states[t, column] = rollout.states[t + 1, column]
        rollout.states[t + 1, column] = 0
        self._explorer.episode_ended(column)
        self._epsilons = self._explorer.epsilons(self._tally.steps - self._warmup)
        if step.game_over:
            self._games.append(Game(self._first_actor + self._numbers[column], env.score, env.steps, step.truncated))
            (rollout.firsts[t + 1] if t + 1 < len(rollout.firsts) else self._firsts)[column] = True
            env.reset()

    def _finish(self) -> None:
        self._states[:] = self._rollout.states[-1]
        self._tally.record("epsilon", sum(self._epsilons.tolist()) / len(self._envs))
        if self._reports_q:
            self._tally.record("chosen_q", self._chosen_total / self._rollout.actions.size)
        if self._games:
            self._send(Games(self._games))
            self._games = []

    def state(self) -> dict[str, Any]:
        return {
            "envs": [env.snapshot() for env in self._envs],
            "states": self._states,
            "firsts": self._firsts,
            "schedules": self._explorer.schedules,
            "potentials": self._adviser.potentials if self._adviser else None,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._explorer.schedules[:] = state["schedules"]
        if any(snapshot is None for snapshot in state["envs"]):
            self._send(Notice("This environment has no snapshots, so the run goes on with fresh games."))
            return
        for env, snapshot in zip(self._envs, state["envs"], strict=True):
            env.restore(snapshot)
        self._states[:], self._firsts[:] = state["states"], state["firsts"]
        if self._adviser:
            self._adviser.potentials[:] = state["potentials"]

    def close(self) -> None:
        for env in self._envs:
            env.close()
