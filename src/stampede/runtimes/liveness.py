"""Notices a network whose ReLUs have died. Its losses look ordinary, so a run would go on for hours in vain."""

import numpy as np

from stampede.frames import Frames

WARNING = (
    "Warning: The network gives the same output whatever it observes. Its ReLUs have probably died, and then it cannot "
    "learn any more. Start again with a lower optimizer.lr or, on Atari, with network.input=foreground."
)
_INTERVAL = 31  # steps between checks; a prime, so that they fall on every part of a rollout
_CHECKS = 100  # that must fail in a row


class LivenessCheck:
    """Now and then compares the first actor's outputs at two steps in a row."""

    def __init__(self) -> None:
        self._steps = 0
        self._failures = 0
        self._earlier: tuple[np.ndarray, np.ndarray, int] | None = None

    def should_warn(self, frames: Frames, scores: np.ndarray, version: int) -> bool:
        """Call it at every step. It is true at most once."""
        self._steps += 1
        if self._steps % _INTERVAL == 0 and version > 0 and self._failures < _CHECKS:
            self._earlier = np.array(frames[:1]), scores[0].copy(), version
        elif self._earlier is not None:
            earlier_frames, earlier_scores, earlier_version = self._earlier
            self._earlier = None
            if version == earlier_version and not np.array_equal(frames[:1], earlier_frames):
                self._failures = self._failures + 1 if np.array_equal(scores[0], earlier_scores) else 0
                return self._failures == _CHECKS
        return False
