"""Recorded steps as an agent would have seen them, in memory that workers share."""

import numpy as np

from stampede.frames import FrameFormat, Frames, concatenate
from stampede.replay.buffer import Batch
from stampede.util.shared import SharedArrays


class DemoBuffer:
    """Indexing by name gives an array with a row for each step that was played, game after game:

    `actions`, `rewards`, `games` (each step's game), `terminated`, and `ended`, which also marks where a
    recording merely stops. `stacks` and `next_stacks` are the spans of its observations in `data`.
    """

    def __init__(self, layout: FrameFormat, columns: dict[str, np.ndarray]) -> None:
        self._layout = layout
        self._shared = SharedArrays.holding(columns)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._shared[name]

    def __len__(self) -> int:
        return len(self["actions"])

    def observations(self, steps: np.ndarray) -> Frames:
        return Frames(self._layout, self["data"], self["stacks"][steps])

    def next_observations(self, steps: np.ndarray) -> Frames:
        return Frames(self._layout, self["data"], self["next_stacks"][steps])

    def episode_end(self, step: int) -> int:
        """One past the last step of this one's episode."""
        return step + int(self["ended"][step:].argmax()) + 1

    def batch(self, steps: np.ndarray, length: int) -> Batch:
        """Windows of up to `length` steps from these on, as replay would give them."""
        windows = np.minimum(steps[:, None] + np.arange(length), len(self) - 1)
        ended = self["ended"][windows]
        is_inside = np.cumsum(ended, 1) == ended
        lengths = is_inside.sum(1)
        last = steps + lengths - 1
        return Batch(
            places=np.tile([0, -1], (len(steps), 1)),  # older than any slot, so no priority is kept
            observations=self.observations(steps),
            actions=self["actions"][steps].astype(np.int64),
            rewards=(self["rewards"][windows] * is_inside).astype(np.float32),
            lengths=lengths,
            terminated=self["terminated"][last],
            next_observations=self.next_observations(last),
            weights=None,
            recorded=len(steps),
        )


def mixed(played: Batch, recorded: Batch) -> Batch:
    """Recorded transitions without weights of their own weigh as much as the mean played one."""
    if recorded.weights is None:
        weights = None if played.weights is None else np.pad(played.weights, (0, recorded.recorded), "mean")
    else:
        first = np.ones(len(played.actions), np.float32) if played.weights is None else played.weights
        weights = np.concatenate([first, recorded.weights])
    columns = (concatenate(parts) for parts in zip(played[:-3], recorded[:-3], strict=True))
    return Batch._make([*columns, weights, recorded.recorded, 0.0])
