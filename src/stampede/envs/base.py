"""One environment, played a game at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    reward: float  # raw
    terminated: bool  # nothing follows, as far as returns go: game over, or a lost life
    truncated: bool  # cut off by a cap; the return bootstraps from the final observation
    game_over: bool  # `reset` must come next


class Environment(ABC):
    """Call `reset` before the first step and after each game."""

    backend: str  # tags its states
    actions: Sequence[int]
    observation: np.ndarray  # overwritten by the next step or reset: copy what you keep
    score = 0.0  # raw sum of this game's rewards
    steps = 0  # in this game

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def step(self, action: Any) -> Step: ...

    @abstractmethod
    def get_state(self, whole: bool = True) -> dict[str, Any] | None:
        """All that decides the future, as plain values and arrays; None where that cannot be had.

        Unless it is `whole`, it lacks the observation and any random generator.
        """

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None:
        """A state must have its observation. If it has no random generator, the environment keeps its own."""

    @abstractmethod
    def picture(self) -> np.ndarray | None:
        """The game as people see it, in RGB; None where it is not drawn."""

    def random_action(self, random: np.random.Generator) -> Any:
        return int(random.integers(len(self.actions)))

    def close(self) -> None:  # noqa: B027
        pass
