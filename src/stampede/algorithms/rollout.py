"""The record of experience that passes from actors to algorithms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from stampede.frames import FrameFormat, Frames, concatenate
from stampede.ops.distributions import Distribution
from stampede.util.shared import Layout


@dataclass
class Rollout:
    """`steps` steps of some actors. Arrays are [time, actor, ...], and index t goes from s_t to s_{t+1}.

    Its buffers are reused: copy whatever must outlast the call that it was handed to.
    """

    observations: np.ndarray  # one more row than steps; after a game's end, the next game's first
    states: np.ndarray  # likewise: the recurrent state that goes with each observation
    firsts: np.ndarray  # whether s_t starts a game
    actions: np.ndarray
    log_probabilities: np.ndarray  # of the actions, under the policy that acted, exploration included
    values: np.ndarray  # as the network saw them when acting
    versions: np.ndarray  # the update count of the weights that acted
    rewards: np.ndarray  # raw
    bonuses: np.ndarray  # shaping, added to the transformed rewards
    terminated: np.ndarray
    truncated: np.ndarray
    final_observations: np.ndarray  # s_{t+1}, filled only where truncated
    final_states: np.ndarray  # likewise
    env_states: np.ndarray  # of s_t; of width 0 without a refresher
    actors: np.ndarray  # one row: each column's number in the run

    @staticmethod
    def layout(
        steps: int, actors: int, frames: FrameFormat, distribution: Distribution, state_size: int, env_state_size: int
    ) -> Layout:
        """The buffers that `over` takes."""
        grid = steps, actors
        shape = frames.shape
        dtype = frames.reference.dtype
        return {
            "observations": ((steps + 1, actors, *shape), dtype),
            "spans": ((steps + 1, actors, frames.stack, 2), np.int64),
            "states": ((steps + 1, actors, state_size), np.float32),
            "firsts": (grid, np.bool_),
            "actions": ((*grid, *distribution.shape), distribution.dtype),
            "log_probabilities": (grid, np.float32),
            "values": (grid, np.float32),
            "versions": (grid, np.int64),
            "rewards": (grid, np.float32),
            "bonuses": (grid, np.float32),
            "terminated": (grid, np.bool_),
            "truncated": (grid, np.bool_),
            "final_observations": ((*grid, *shape), dtype),
            "final_spans": ((*grid, frames.stack, 2), np.int64),
            "final_states": ((*grid, state_size), np.float32),
            "env_states": ((*grid, env_state_size), np.uint8),
            "actors": ((1, actors), np.int64),
        }

    @classmethod
    def over(cls, buffers: Mapping[str, np.ndarray], layout: FrameFormat) -> Self:
        """A view of buffers whose observations are packed, and so come with `spans` and `final_spans`."""
        arrays: dict[str, Any] = dict(buffers)
        for name, spans in ("observations", "spans"), ("final_observations", "final_spans"):
            arrays[name] = Frames(layout, arrays[name].reshape(-1).view(np.uint8), arrays.pop(spans))
        return cls(**arrays)

    @classmethod
    def join(cls, rollouts: Sequence[Self]) -> Self:
        """A copy that has the actors of all."""
        return cls(
            **{field.name: concatenate([vars(part)[field.name] for part in rollouts], 1) for field in fields(cls)}
        )

    @property
    def frames(self) -> Any:
        """`observations`, still packed unless they have been read, and so may have been changed."""
        return vars(self)["observations"]

    @property
    def final_frames(self) -> Any:
        return vars(self)["final_observations"]

    @property
    def width(self) -> int:
        return self.actions.shape[1]

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def groups(self, size: int) -> list[slice]:
        """Columns in groups of `size` actors; 0 makes one group."""
        size = size or self.width
        return [slice(begin, begin + size) for begin in range(0, self.width, size)]

    def flat_groups(self, size: int, targets: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """The frames, actions and targets of each group, with a row for each step."""
        for columns in self.groups(size):
            frames = self.frames[:-1, columns]
            yield frames.reshape(-1, *frames.shape[2:]), self.actions[:, columns].ravel(), targets[:, columns].ravel()

    def unroll(self, network: Any, columns: slice | np.ndarray = slice(None), with_last: bool = False) -> Any:
        """Run a network over some actors' steps in time order, from the state in which they began."""
        observations = self.frames[: None if with_last else -1, columns]
        return network.unroll(observations, self.states[0, columns], self.ended[:, columns])

    def next_values(
        self,
        values: np.ndarray,
        value_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
        columns: slice = slice(None),
    ) -> np.ndarray:
        """The value of each s_{t+1}, given those of s_t, with or without the row after the last step.

        `value_of(observations, states)` supplies the rest: that row, and final observations.
        """
        following = values[1:].copy()
        if len(values) == len(self.actions):
            last = value_of(np.asarray(self.frames[-1, columns]), self.states[-1, columns])
            following = np.concatenate([following, last[None]])
        truncated = self.truncated[:, columns]
        if truncated.any():
            finals = np.asarray(self.final_frames[:, columns][truncated])
            following[truncated] = value_of(finals, self.final_states[:, columns][truncated])
        return following


def _dense_on_demand(name: str) -> Any:
    def read(rollout: Rollout) -> np.ndarray:
        vars(rollout)[name] = np.asarray(vars(rollout)[name])
        return vars(rollout)[name]

    return property(read, lambda rollout, value: vars(rollout).update({name: value}))


# These two fields may be given packed frames, and unpack them when they are first read.
Rollout.observations = _dense_on_demand("observations")
Rollout.final_observations = _dense_on_demand("final_observations")
