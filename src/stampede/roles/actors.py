"""A group of actors: it steps their environments together and writes what happens into a rollout."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stampede.algorithms.exploration import Explorer
from stampede.algorithms.rollout import Rollout
from stampede.envs.base import Environment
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
    ) -> None:
        self._numbers, self._envs, self._act, self._explorer = numbers, envs, act, explorer
        self._warmup, self._tally, self._send = warmup, tally, send
        self._states = np.zeros((len(envs), state_size), np.float32)
        self._firsts = np.ones(len(envs), np.bool_)
        self._reports_q = "chosen_q" in tally.metrics
        self._games: list[Game] = []
        for env in envs:
            env.reset()

    def begin(self, rollout: Rollout) -> None:
        self._rollout, self._time = rollout, 0
        rollout.actors[0] = self._numbers
        rollout.states[0] = self._states
        for column, env in enumerate(self._envs):
            rollout.observations[0, column] = env.observation

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations and recurrent states that await a prediction."""
        return self._rollout.observations[self._time], self._states

    def advance(self, scores: np.ndarray, values: np.ndarray, states: np.ndarray, version: int) -> bool:
        """Take one step in every environment. Return whether that completed the rollout."""
        rollout, t, tally = self._rollout, self._time, self._tally
        epsilons = self._explorer.epsilons(tally.steps - self._warmup)
        actions, rollout.log_probabilities[t] = self._act(scores, epsilons)
        rollout.actions[t], rollout.values[t], rollout.versions[t] = actions, values, version
        rollout.firsts[t] = self._firsts
        self._firsts[:], self._states[:] = False, states
        following, outcomes = rollout.observations[t + 1], []
        for column, (env, action) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            step = env.step(action)
            outcomes.append(step)
            if step.terminated or step.truncated:
                self._end_episode(column, step.truncated, step.game_over)
            following[column] = env.observation
        rollout.rewards[t], rollout.terminated[t], rollout.truncated[t], _ = zip(*outcomes, strict=True)
        rollout.states[t + 1] = self._states
        tally.add_steps(len(actions))
        if self._reports_q:
            tally.record("chosen_q", sum(map(list.__getitem__, scores.tolist(), actions.tolist())) / len(actions))
        self._time += 1
        if self._time < len(rollout.actions):
            return False
        tally.record("epsilon", sum(epsilons.tolist()) / len(epsilons))
        if self._games:
            self._send(Games(self._games))
            self._games = []
        return True

    def _end_episode(self, column: int, truncated: bool, game_over: bool) -> None:
        env = self._envs[column]
        if truncated:
            self._rollout.final_observations[self._time, column] = env.observation
            self._rollout.final_states[self._time, column] = self._states[column]
        self._states[column] = 0
        self._explorer.episode_ended(column)
        if game_over:
            self._games.append(Game(self._numbers[column], env.score, env.steps, truncated))
            self._firsts[column] = True
            env.reset()

    def state(self) -> dict[str, Any]:
        return {
            "envs": [env.snapshot() for env in self._envs],
            "states": self._states,
            "firsts": self._firsts,
            "schedules": self._explorer.schedules,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._explorer.schedules[:] = state["schedules"]
        if any(snapshot is None for snapshot in state["envs"]):
            self._send(Notice("This environment has no snapshots, so the run goes on with fresh games."))
            return
        for env, snapshot in zip(self._envs, state["envs"], strict=True):
            env.restore(snapshot)
        self._states[:], self._firsts[:] = state["states"], state["firsts"]

    def close(self) -> None:
        for env in self._envs:
            env.close()
