"""LiDER's refresher (Du et al. 2020): go back to a past state, play on, and keep what went better."""

import itertools
from typing import Any

import numpy as np

from stampede.algorithms.off_policy import OffPolicyUpdater
from stampede.algorithms.role import Role
from stampede.envs.states import read_state, write_states
from stampede.envs.vector import Driver, VectorEnv
from stampede.frames import Frames
from stampede.networks.engine import Player
from stampede.ops.actions import select_actions
from stampede.replay.episodes import Episode, EpisodeBuffers, Start
from stampede.storage import migrations

METRICS = "refresh_success", "refresh_old_return", "refresh_new_return", "refresh_step_count"

_LONGEST = 10_000  # a rollout that reaches this many steps is discarded
_NO_EXPLORATION = np.zeros(1)


class Refresher(Role):
    """Plays a whole rollout, with fixed weights, whenever it has taken less than its share of the run's steps."""

    name = "refresher"

    def __init__(
        self,
        past: EpisodeBuffers,
        envs: VectorEnv,
        env_name: str,
        teacher: Player | None,
        updater: OffPolicyUpdater,
        random: np.random.Generator,
    ) -> None:
        self._settings: Any = updater.config.refresher
        self._source = past.d
        self._sink = past.r or past.d
        self._lane = 0 if past.r else updater.config.actors
        self._envs = envs
        self._env_name = env_name
        self._teacher = teacher
        self._updater = updater
        self._learner = updater.learner
        self._random = random
        self._counted_steps = self._learner.counters.steps
        self._credit = 0.0

    def turn(self) -> bool:
        steps = self._learner.counters.steps
        played = False
        earned = (steps - self._counted_steps) * self._settings.share / (1 - self._settings.share)
        # With very many cores, one refresher cannot keep up, and must still let its worker's other roles run.
        self._counted_steps = steps
        self._credit = min(self._credit + earned, _LONGEST)
        while self._credit >= 1:
            start = self._source.draw_start(self._random)
            if start is None:
                self._credit = 0.0
            else:
                self.refresh(start)
                played = True
        return played

    def refresh(self, start: Start) -> None:
        record = self._learner.counters.metrics.record
        self._learner.pull()
        episode, last_value = self._play(start)
        self._credit -= len(episode.actions)
        self._counted_steps += len(episode.actions)
        record("refresh_step_count", len(episode.actions))
        if len(episode.actions) >= _LONGEST:
            record("refresh_success", 0)
            return
        returns = self._updater.bellman.episode_returns(episode.rewards, last_value)
        is_better = bool(returns[0] > start.old_return)
        record("refresh_success", is_better)
        record("refresh_old_return", start.old_return)
        record("refresh_new_return", float(returns[0]))
        if is_better or self._settings.add_all:
            self._sink.add(self._lane, episode, returns)
            if self._settings.update_in_rollout:
                self._updater.update(self._envs.layout.stacks(episode.frames), np.array(episode.actions), returns)

    def _play(self, start: Start) -> tuple[Episode, float]:
        """The steps up to the end of a life or of the game, and the value of what would follow them."""
        envs = self._envs
        network = self._learner.network
        episode = Episode()

        def act(frames: Frames, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self._teacher is not None and len(episode.actions) < self._settings.teacher_steps:
                action = int(self._teacher.predict(frames)[0].argmax())
            else:
                action = int(select_actions(network.predict(frames)[0], False, _NO_EXPLORATION, self._random)[0][0])
            if self._sink.env_states is not None:
                write_states(envs.packed_states(), self._sink.env_states.format.reference, start.env_state[None])
            self._sink.note(episode, frames[0], start.env_state, action)
            return np.array([action]), states

        state = read_state(start.env_state, envs.backend, start.observation)
        envs.set_state([migrations.env_state(state, self._env_name)])
        for _ in itertools.islice(Driver(envs, restarts=0).play(act), _LONGEST):
            self._learner.counters.add_steps(1)
            episode.rewards.append(float(np.float32(envs.rewards[0])))  # as rollouts hold it, so that equal play ties
            if envs.terminated[0]:
                break
        return episode, float(network.predict(envs.frames)[1][0]) if envs.truncated[0] else 0.0

    def get_state(self) -> dict[str, Any]:
        counters = [self._counted_steps, self._credit]
        return {"random": self._random.bit_generator.state, "env": self._envs.get_state()[0], "counters": counters}

    def set_state(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        self._counted_steps, self._credit = state["counters"]
        self._envs.set_state([state["env"]])

    def close(self) -> None:
        self._envs.close()
