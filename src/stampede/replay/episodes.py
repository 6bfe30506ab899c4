"""Finished episodes as (state, action, return) entries, for self-imitation and the refresher."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from stampede.frames import Frames
from stampede.replay.buffer import ReplayBuffer


@dataclass
class Episode:
    """An episode so far, with its frames and the environment's states packed."""

    frames: list[np.ndarray] = field(default_factory=list)  # the whole first stack, then one for each step
    env_states: list[np.ndarray] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # raw

    def get_state(self) -> dict[str, Any]:
        joined = {
            name: [np.concatenate([np.zeros(0, np.uint8), *pieces]), np.array([*map(len, pieces)], np.int64)]
            for name, pieces in (("frames", self.frames), ("bookmarks", self.env_states))
        }
        return {**joined, "actions": np.array(self.actions, np.int64), "rewards": np.array(self.rewards)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        frames, env_states = (
            np.split(state[name][0], np.cumsum(state[name][1]))[:-1] for name in ("frames", "bookmarks")
        )
        return cls(frames, env_states, state["actions"].tolist(), state["rewards"].tolist())


class Start(NamedTuple):
    observation: np.ndarray
    env_state: np.ndarray
    old_return: float


@dataclass(frozen=True)
class EpisodeBuffer:
    """A batch from `entries` holds each return in `rewards[:, 0]`. `env_states` has the same slots."""

    entries: ReplayBuffer
    env_states: ReplayBuffer | None = None

    def note(self, episode: Episode, observation: Frames, env_state: np.ndarray, action: int) -> None:
        """Extend an episode by a step, whose reward the caller appends."""
        episode.frames += observation.pieces(1 if episode.actions else self.entries.format.stack)
        if self.env_states is not None:
            episode.env_states.append(self.env_states.format.pack_frames(env_state)[0])
        episode.actions.append(action)

    def add(self, lane: int, episode: Episode, returns: np.ndarray) -> None:
        if self.env_states is not None:  # first, so that every entry that can be drawn has its state
            spacers = [episode.env_states[0][:0]] * (self.entries.format.stack - 1)
            self.env_states.add_run(lane, spacers + episode.env_states, episode.actions, returns.tolist())
        self.entries.add_run(lane, episode.frames, episode.actions, returns.tolist())

    def draw_start(self, random: np.random.Generator) -> Start | None:
        """One entry, uniformly."""
        assert self.env_states is not None
        batch = self.entries.sample(1, 1, 0.0, random, uniformly=True)
        env_state = None if batch is None else self.env_states.frame(*batch.places[0].tolist())
        if batch is None or env_state is None:
            return None
        return Start(np.asarray(batch.observations)[0], env_state, float(batch.rewards[0, 0]))


@dataclass(frozen=True)
class EpisodeBuffers:
    """A run's episode buffers. D has a lane for each actor, and one more if the refresher writes there."""

    d: EpisodeBuffer
    r: EpisodeBuffer | None

    @property
    def buffers(self) -> dict[str, ReplayBuffer]:
        named = {
            "bookmarks": self.d.env_states,
            "refreshed": self.r.entries if self.r else None,
            "replay": self.d.entries,
        }
        return {name: buffer for name, buffer in named.items() if buffer is not None}
