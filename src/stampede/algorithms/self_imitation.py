"""Self-imitation (Oh et al. 2018): learn again from past steps whose return beat the present value."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from stampede.algorithms.base import Algorithm
from stampede.algorithms.role import Role
from stampede.algorithms.rollout import Rollout
from stampede.frames import Frames, concatenate
from stampede.ops.losses import policy_terms, self_imitation
from stampede.optim.learner import Learner
from stampede.replay.buffer import Batch, ReplayBuffer
from stampede.replay.episodes import Episode, EpisodeBuffers

if TYPE_CHECKING:
    from torch import Tensor

METRICS = ("useful_share",)
METRICS_WITH_R = "useful_from_d", "useful_from_r"
PRIORITY_EXPONENT = 0.6  # samples are drawn in proportion to A⁺ to this power

_LEAST_PRIORITY = 1e-6


class Imitator(Role):
    """Stores the episodes that its worker learns from, and makes a round of updates for every so many steps."""

    name = "imitator"

    def __init__(
        self, past: EpisodeBuffers, algorithm: Algorithm, learner: Learner, random: np.random.Generator
    ) -> None:
        self._settings: Any = algorithm.context.config.imitation
        self._refreshing = algorithm.context.config.refresher
        self._algorithm = algorithm
        self._past = past
        self._learner = learner
        self._random = random
        self._episodes: dict[int, Episode] = {}
        self._unspent_steps = 0

    def observe(self, rollout: Rollout) -> None:
        buffer = self._past.d
        ended = rollout.ended
        frames = buffer.entries.format.pack(rollout.frames)
        self._unspent_steps += rollout.actions.size
        for column, actor in enumerate(rollout.actors[0].tolist()):
            episode = self._episodes.setdefault(actor, Episode())
            steps = zip(*(each[:, column].tolist() for each in (rollout.actions, rollout.rewards, ended)), strict=True)
            for t, (action, reward, is_last) in enumerate(steps):
                if episode.actions and rollout.firsts[t, column]:  # a resume could not restore its game
                    episode = self._episodes[actor] = Episode()
                buffer.note(episode, frames[t, column], rollout.env_states[t, column], action)
                episode.rewards.append(reward)
                if is_last:
                    final = rollout.final_frames[t, column] if rollout.truncated[t, column] else None
                    self._store(actor, episode, final)
                    episode = self._episodes[actor] = Episode()

    def _store(self, actor: int, episode: Episode, final_observation: Frames | None) -> None:
        if self._settings.episodes == "all" or max(episode.rewards) > 0:
            value = 0.0 if final_observation is None else self._learner.network.predict(final_observation[None])[1][0]
            self._past.d.add(actor, episode, self._algorithm.bellman.episode_returns(episode.rewards, value))

    def turn(self) -> bool:
        rounds, self._unspent_steps = divmod(self._unspent_steps, self._settings.every)
        if not rounds or self._past.d.entries.added < max(self._settings.warmup, 1):
            return False
        self._learner.pull()
        for _ in range(rounds * self._settings.updates):
            loss = self.loss()
            if loss is not None:
                self._learner.apply(loss, follow=True)
        return True

    def _sources(self) -> list[ReplayBuffer]:
        d = self._past.d.entries
        r = self._past.r.entries if self._past.r else None
        has_r = r is not None and r.added >= self._settings.batch
        if self._refreshing and self._refreshing.sample_r:
            return [r] if r and has_r else []
        return [d, r] if r and has_r else [d]

    def loss(self) -> Tensor | None:
        """Draw a batch and renew its priorities. None if nothing in it beats its value."""
        settings = self._settings
        network = self._learner.network
        sources = self._sources()
        drawn = (source.sample(settings.batch, 1, settings.importance_exponent, self._random) for source in sources)
        batches = [batch for batch in drawn if batch]
        if not batches or len(batches) < len(sources):
            return None
        gains = np.concatenate([self._renew(*pair) for pair in zip(sources, batches, strict=True)])
        rows = self.second_draw(gains) if len(batches) > 1 else np.arange(settings.batch)
        # The other samples add nothing to the loss, and they are most of a batch.
        useful = rows[gains[rows] > 0]
        self._record(useful, sources)
        if not len(useful):
            return None

        def pooled(arrays: list[np.ndarray]) -> Tensor:
            return network.tensor(np.concatenate(arrays)[useful])

        outputs = network(network.inputs(concatenate([batch.observations for batch in batches])[useful]))
        terms = policy_terms(outputs.scores, pooled([batch.actions for batch in batches]))
        returns = pooled([batch.rewards[:, 0] for batch in batches])
        cap = settings.advantage_cap or math.inf
        losses = self_imitation(*terms, outputs.values, returns, settings.value_weight, settings.entropy_weight, cap)
        if weights := [batch.weights for batch in batches if batch.weights is not None]:
            losses = losses * pooled(weights)
        return losses.sum() * (1 / max(len(useful), settings.least_useful))

    def _renew(self, source: ReplayBuffer, batch: Batch) -> np.ndarray:
        """Return each sample's A⁺."""
        values = self._learner.network.predict(batch.observations)[1]
        gains = (batch.rewards[:, 0] - values).clip(0, self._settings.advantage_cap or None)
        source.prioritise(batch, np.maximum(gains, _LEAST_PRIORITY) - _LEAST_PRIORITY)  # replay adds it again
        return gains

    def second_draw(self, gains: np.ndarray) -> np.ndarray:
        """One batch from the joined batches of D and R (Du et al. 2020)."""
        assert self._refreshing is not None
        size = len(gains) // 2
        if self._refreshing.second_draw == "uniform":
            return 2 * np.arange(size) + self._random.integers(2, size=size)
        priorities = np.maximum(gains, _LEAST_PRIORITY).astype(np.float64) ** PRIORITY_EXPONENT
        return self._random.choice(len(gains), size, p=priorities / priorities.sum())

    def _record(self, useful: np.ndarray, sources: list[ReplayBuffer]) -> None:
        size = self._settings.batch
        self._learner.counters.metrics.record("useful_share", len(useful) / size)
        if self._past.r is not None and len(useful):
            from_d = float(np.mean(useful < size)) if sources[0] is self._past.d.entries else 0.0
            self._learner.counters.metrics.record("useful_from_d", from_d, len(useful))
            self._learner.counters.metrics.record("useful_from_r", 1 - from_d, len(useful))

    def get_state(self) -> dict[str, Any]:
        return {
            "random": self._random.bit_generator.state,
            "unspent_steps": self._unspent_steps,
            "episodes": {str(actor): episode.get_state() for actor, episode in self._episodes.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        self._unspent_steps = state["unspent_steps"]
        self._episodes = {int(actor): Episode.from_state(saved) for actor, saved in state["episodes"].items()}
