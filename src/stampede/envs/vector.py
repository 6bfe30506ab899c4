"""A worker's environments, stepped together, and the one loop that plays them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stampede.envs.base import Environment
from stampede.envs.states import to_json
from stampede.frames import FrameFormat, Frames
from stampede.kernels.packing import push_frame

# From observations and recurrent states to actions and the next states. None stops the play.
Act = Callable[[Frames, np.ndarray], tuple[np.ndarray, np.ndarray] | None]

# What a step did to an environment. The first four are those of `base.Step`.
OUTCOME = np.dtype(
    [
        ("reward", "f8"),
        *((name, "?") for name in ("terminated", "truncated", "game_over")),
        ("is_playing", "?"),  # the next step will move it
        ("score", "f8"),  # of the game that the step was part of
        ("length", "i8"),
    ],
    align=True,
)


class Game(NamedTuple):
    actor: int
    score: float  # raw, for the whole game
    length: int  # in steps
    truncated: bool


class VectorEnv(ABC):
    """Each step overwrites its arrays, which have a row for each environment. It starts with a new game in each.

    When a game ends, the next one starts at once while `restarts` last. After that, the environment stops there.
    """

    backend: str  # tags its states

    def __init__(self, count: int, layout: FrameFormat) -> None:
        self.layout = layout
        self.frames = layout.allocate(count)  # the observations, packed as they are made
        self.finals = layout.allocate(count)  # the last observation of the last game that ended
        self.outcomes = np.zeros(count, OUTCOME)
        self.rewards = self.outcomes["reward"]
        self.terminated = self.outcomes["terminated"]
        self.truncated = self.outcomes["truncated"]
        self.game_over = self.outcomes["game_over"]
        self.is_playing = self.outcomes["is_playing"]
        self.is_playing[:] = True
        self.restarts = np.full(1, math.inf)

    def __len__(self) -> int:
        return len(self.outcomes)

    @abstractmethod
    def step(self, actions: np.ndarray) -> bool:
        """Move those that are playing, each by its action. Return whether any episode ended."""

    @abstractmethod
    def progress(self, index: int) -> tuple[float, int]:
        """The score and the steps so far."""

    @abstractmethod
    def picture(self, index: int) -> np.ndarray | None:
        """The game as people see it, in RGB; None where it is not drawn."""

    @abstractmethod
    def packed_states(self) -> Sequence[Any]:
        """Each one's state as bytes, without its observation or its random generators. None where there is none."""

    @abstractmethod
    def get_state(self) -> list[Any]: ...

    @abstractmethod
    def _restore(self, index: int, state: dict[str, Any]) -> np.ndarray:
        """Return the observation."""

    def set_state(self, states: list[Any]) -> None:
        for index, state in zip(range(len(self)), states, strict=True):
            if state.get("backend", self.backend) != self.backend:
                raise ValueError(f"it holds a state of {state['backend']}, not of {self.backend}")
            self._pack(index, self._restore(index, state), self.layout.stack)
        self.is_playing[:] = True

    def _pack(self, index: int, observation: np.ndarray, new_frames: int) -> None:
        reference = self.layout.reference_bytes
        for frame in observation.view(np.uint8).reshape(self.layout.stack, len(reference))[-new_frames:]:
            push_frame(frame, reference, self.layout.is_list, self.frames.data, self.frames.spans[index])

    def close(self) -> None:  # noqa: B027
        pass


class LoopedEnvs(VectorEnv):
    """Environments that are stepped one after another, as Gymnasium's must be."""

    def __init__(self, envs: Sequence[Environment], layout: FrameFormat) -> None:
        super().__init__(len(envs), layout)
        self.envs = envs
        self.backend = envs[0].backend
        for index in range(len(envs)):
            self._reset(index)

    def _reset(self, index: int) -> None:
        self.envs[index].reset()
        self._pack(index, self.envs[index].observation, self.layout.stack)

    def step(self, actions: np.ndarray) -> bool:
        chosen = iter(actions.tolist())
        has_ended = False
        for index, (env, is_playing) in enumerate(zip(self.envs, self.is_playing.tolist(), strict=True)):
            if not is_playing:
                self.outcomes[index] = 0, False, False, False, False, env.score, env.steps
                continue
            step = env.step(next(chosen))
            self._pack(index, env.observation, 1)
            goes_on = not step.game_over or self.restarts[0] > 0
            self.outcomes[index] = *step, goes_on, env.score, env.steps
            has_ended |= step.terminated or step.truncated
            if step.game_over:
                self.finals.put(index, self.frames[index])
                if goes_on:
                    self.restarts -= 1
                    self._reset(index)
        return has_ended

    def progress(self, index: int) -> tuple[float, int]:
        return self.envs[index].score, self.envs[index].steps

    def picture(self, index: int) -> np.ndarray | None:
        return self.envs[index].picture()

    def packed_states(self) -> list[bytes | None]:
        states = [env.get_state(whole=False) for env in self.envs]
        return [to_json([state["env"], *state["counters"]]) if state else None for state in states]

    def get_state(self) -> list[Any]:
        return [env.get_state() for env in self.envs]

    def _restore(self, index: int, state: dict[str, Any]) -> np.ndarray:
        self.envs[index].set_state(state)
        return self.envs[index].observation

    def close(self) -> None:
        for env in self.envs:
            env.close()


class Driver:
    """Keeps the recurrent states of the environments that are playing, and lists the games that end."""

    def __init__(self, envs: VectorEnv, state_size: int = 0, restarts: float = math.inf) -> None:
        self.envs = envs
        envs.restarts[0] = restarts
        self._playing = np.flatnonzero(envs.is_playing)
        self.states = np.zeros((len(self._playing), state_size), np.float32)
        self.games: list[Game] = []

    @property
    def frames(self) -> Frames:
        envs = self.envs
        return envs.frames if len(self._playing) == len(envs) else envs.frames[self._playing]

    def step(self, actions: np.ndarray, states: np.ndarray) -> bool:
        """Return whether any episode ended."""
        envs = self.envs
        self.states = states.copy()
        if not envs.step(actions):
            return False
        outcomes = envs.outcomes[self._playing]
        self.states[outcomes["terminated"] | outcomes["truncated"]] = 0
        for index in np.flatnonzero(envs.game_over).tolist():
            self.games.append(Game(index, *envs.outcomes[["score", "length", "truncated"]][index].item()))
        self.states = self.states[outcomes["is_playing"]]
        self._playing = self._playing[outcomes["is_playing"]]
        return True

    def play(self, act: Act) -> Iterator[np.ndarray]:
        """Yield the actions of each step, once it has been taken."""
        while len(self._playing) and (choice := act(self.frames, self.states)) is not None:
            self.step(*choice)
            yield choice[0]
