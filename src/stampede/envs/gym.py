"""Any Gymnasium environment. Whatever it returns is checked before anything learns from it."""

import copy
import inspect
import weakref
from collections.abc import Sequence
from typing import Any

import ale_py
import gymnasium
import numpy as np

from stampede.envs.actions import ActionSpace, with_mask
from stampede.envs.base import Environment, Step
from stampede.envs.scoring import Wrapper, caveats, check_keeps_no_statistics, wrap
from stampede.envs.spaces import MASK_KEY, Encoding, arrays_of
from stampede.envs.states import tagged, untagged
from stampede.util.errors import InputError, TrainingError

STEP_CAP = 100_000  # so that evaluation ends even where the environment sets no limit
MOST_ACTIONS = 100_000
_LARGEST_REWARD = float(np.finfo(np.float32).max)

_PLAYERS: "weakref.WeakValueDictionary[int, GymnasiumEnvironment]" = weakref.WeakValueDictionary()  # by `id` of a game


class MisbehavingError(TrainingError):
    """An environment returned something that Gymnasium's interface does not allow."""


def _check_is_environment(name: str, env: Any) -> None:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise InputError(f"'{name}' returned a vector environment. Return a single one, and set `actors`.")
    if not isinstance(env, gymnasium.Env):
        kind = f"{type(env).__module__}.{type(env).__name__}".removeprefix("builtins.")
        raise InputError(f"'{name}' returned {kind}, not a Gymnasium environment; subclass gymnasium.Env.")
    for space in "observation_space", "action_space":
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise InputError(f"'{name}' has no {space}. Set it to one of gymnasium.spaces.")
    if id(env.unwrapped) in _PLAYERS:
        raise InputError(f"'{name}' returned an environment that is already being played. Make a new one in each call.")


def _check_takes_seed(name: str, env: Any) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise InputError(
            f"The reset of '{name}' takes no seed. Write `def reset(self, *, seed=None, options=None)`."
        ) from None


def _actions_of(name: str, space: Any) -> range:
    if space.n > MOST_ACTIONS:
        raise InputError(f"'{name}' has {space.n:,} actions, and the limit is {MOST_ACTIONS:,}.")
    return range(int(space.start), int(space.start + space.n))


class GymnasiumEnvironment(Environment):
    """An environment that has `snapshot()` and `restore(snapshot)` methods resumes mid-game."""

    backend = "gymnasium"
    step_cap = STEP_CAP

    def __init__(
        self,
        name: str,
        env: Any,
        seed: np.random.SeedSequence,
        wrappers: Sequence[Wrapper] = (),
        stored: Encoding | None = None,
        is_masked: bool | None = None,
        stored_actions: ActionSpace | None = None,
    ) -> None:
        """What is `stored` is kept if it fits, because a network has learned to use it.

        If `is_masked` is None, the environment is not expected to offer a mask. If it is false, a mask is ignored.
        """
        _check_is_environment(name, env)
        self._name = name
        try:
            self._env, self._meter = wrap(env, wrappers)
            _check_takes_seed(name, self._env)
            self._read_actions(self._env.action_space, bool(is_masked), stored_actions)
            space = self._env.observation_space
            self.encoding = stored if stored and stored.fits(space) else Encoding.of(space)
            self.arrays = arrays_of(space)
        except InputError:
            env.close()
            raise
        game_seed, *space_seeds = seed.generate_state(3).tolist()
        self._seed: int | None = game_seed
        for layer in env.unwrapped, self._env:
            for kind, space_seed in zip(("action_space", "observation_space"), space_seeds, strict=True):
                if hasattr(layer, kind):
                    getattr(layer, kind).seed(space_seed)
        self._spaces = self._env.observation_space, self._env.action_space
        self._first_actions = copy.deepcopy(self._env.action_space)
        self._expects_no_mask = is_masked is None
        self._observed_mask: Any = None
        self._next_game: tuple[Any] | None = None  # the first observation of one that has already been started
        self._emulator = env.unwrapped.ale if isinstance(env.unwrapped, ale_py.AtariEnv) else None
        _PLAYERS[id(env.unwrapped)] = self

    def _read_actions(self, space: Any, is_masked: bool, stored: ActionSpace | None) -> None:
        self.action_space = None if isinstance(space, gymnasium.spaces.Discrete) else ActionSpace.of(self._name, space)
        if stored and self.action_space and stored.has_bounds_of(self.action_space):
            self.action_space = stored
        self.actions = range(self.action_space.outputs) if self.action_space else _actions_of(self._name, space)
        self._decode: Any = self.action_space.decoder() if self.action_space else self.actions.__getitem__
        self._sizes = self.action_space.sizes if self.action_space else [len(self.actions)]
        self.is_masked = is_masked
        self._info: Any = None
        if is_masked and not self._sizes:
            raise InputError(f"'{self._name}' has continuous actions, which take no mask. Set action_mask=false.")

    def _check_spaces(self, thoroughly: bool) -> None:
        """The network is built from the spaces as they were at first."""
        observations = self._env.observation_space
        actions = self._env.action_space
        if observations is not self._spaces[0] and observations != self._spaces[0]:
            raise self._fault("changed its observation_space after it was made. Set it once, in __init__")
        if (thoroughly or actions is not self._spaces[1]) and actions != self._first_actions:
            raise self._fault("changed its action_space after it was made. Set it once, in __init__, and use a mask")
        self._spaces = observations, actions

    @property
    def offers_mask(self) -> bool:
        return self._has_mask_in_info or self._observed_mask is not None or self._env.has_wrapper_attr("action_masks")

    @property
    def _has_mask_in_info(self) -> bool:
        return isinstance(self._info, dict) and MASK_KEY in self._info

    def _masked(self, encoded: np.ndarray, has_ended: bool) -> np.ndarray:
        if not self.is_masked:
            if self._expects_no_mask and self._has_mask_in_info:
                raise self._fault(
                    f"gave an action mask at step {self.steps:,} of a game, which this run cannot obey. Give one "
                    "from every reset and step, in a game that is not Atari, or ignore it with action_mask=false"
                )
            return encoded
        if self._has_mask_in_info:
            mask = self._info[MASK_KEY]
        elif self._env.has_wrapper_attr("action_masks"):
            mask = self._env.get_wrapper_attr("action_masks")()
        elif self._observed_mask is not None or has_ended:
            mask = np.zeros(len(self.actions)) if self._observed_mask is None else self._observed_mask
        else:
            raise self._fault('has neither info["action_mask"] nor action_masks(), which action_mask=true needs')
        try:
            return with_mask(encoded, mask, self.action_space, len(self.actions), has_ended)
        except (ValueError, TypeError, IndexError) as error:
            raise self._fault(f"gave a wrong action mask at step {self.steps:,} of a game: {error}") from None

    def random_action(self, random: np.random.Generator) -> Any:
        if not self._sizes:
            return random.uniform(-1, 1, len(self.actions) // 2)
        if not (self.is_masked or self.action_space):
            return super().random_action(random)
        allowed = self.observation[-len(self.actions) :] if self.is_masked else np.ones(len(self.actions))
        choices = [int(random.choice(np.flatnonzero(each))) for each in np.split(allowed, np.cumsum(self._sizes)[:-1])]
        return choices if self.action_space else choices[0]

    @property
    def caveats(self) -> list[str]:
        found = caveats(self._env, self._meter)
        if self._emulator is not None:
            found.append(
                f"'{self._name}' makes its own Atari game, so it gets neither Stampede's preprocessing nor a preset's "
                "Atari settings. For those, name the game and pass your wrappers as wrappers=[...]."
            )
        return found

    def check_can_be_trained(self) -> None:
        check_keeps_no_statistics(self._env)

    @property
    def is_emulated(self) -> bool:
        return self._emulator is not None

    @property
    def frames_played(self) -> int:
        """Rises by the frames in each step of a game."""
        return self.steps if self._emulator is None else int(self._emulator.getFrameNumber())

    def _fault(self, what: str) -> MisbehavingError:
        return MisbehavingError(f"'{self._name}' {what}.")

    def _encoded(self, observation: Any, is_first: bool = False) -> np.ndarray:
        try:
            if is_first:
                self.encoding.check_scale(observation)
            if self.encoding.parts and self.encoding.holds_mask:
                self._observed_mask = observation[MASK_KEY]
            return self.encoding.encode(observation)
        except (ValueError, TypeError, LookupError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            space = " ".join(str(self._env.observation_space).split())[:100]
            raise self._fault(
                f"gave an observation at step {self.steps:,} of a game that is no {space}: {cause}"
            ) from None

    def _observe(self, encoded: np.ndarray, starts_game: bool) -> None:
        self.observation = encoded

    def _restart(self) -> Any:
        outcome = self._env.reset(seed=self._seed)
        self._seed = None
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2 and isinstance(outcome[1], dict | None)):
            raise self._fault("must return (observation, info) from reset, where info is a dictionary")
        self._info = outcome[1]
        self._check_spaces(thoroughly=True)
        return outcome[0]

    def reset(self) -> None:
        is_first = self._seed is not None
        (observation,) = self._next_game or (self._restart(),)
        self._next_game = None
        self.score = 0.0
        self.steps = 0
        self._observe(self._masked(self._encoded(observation, is_first), False), starts_game=True)

    def _checked(self, outcome: Any) -> tuple[Any, float, bool, bool]:
        if not isinstance(outcome, tuple | list) or len(outcome) != 5:
            given = f"{len(outcome)} values" if isinstance(outcome, tuple | list) else type(outcome).__name__
            raise self._fault(f"returned {given} from step, not (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, self._info = outcome
        try:
            number = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
        except (ValueError, TypeError, OverflowError):
            number = np.nan
        if not abs(number) <= _LARGEST_REWARD:
            shown = " ".join(str(reward).split())[:60]
            raise self._fault(f"gave the reward {shown} at step {self.steps:,} of a game; it must be one finite number")
        for flag in terminated, truncated:
            if not isinstance(flag, bool | np.bool_) and (isinstance(flag, dict | str) or np.size(flag) != 1):
                raise self._fault(f"returned {type(flag).__name__} for terminated or truncated, not True or False")
        return observation, number, bool(terminated), bool(truncated)

    def step(self, action: Any) -> Step:
        outcome = self._env.step(self._decode(action))
        self.steps += 1
        observation, reward, terminated, truncated = self._checked(outcome)
        self._check_spaces(thoroughly=False)
        encoded = self._encoded(observation)
        meter = self._meter
        self.score = self.score + reward if meter is None else meter.score
        if not abs(self.score) < np.inf:
            raise self._fault(f"gave the reward {self.score} beneath its wrappers; it must be one finite number")
        is_cut = truncated or self.steps >= self.step_cap
        over = terminated or is_cut
        if terminated and not is_cut and meter is not None and not meter.is_over:
            # A wrapper has ended the episode. Only its reset shows whether the game goes on, as after a lost life.
            encoded = encoded.copy()
            resets = meter.resets
            following = self._restart()
            over = meter.resets > resets
            if over:
                self._next_game = (following,)
            else:
                encoded = self._encoded(following)
        self._observe(self._masked(encoded, over), starts_game=False)
        return Step(reward, terminated, over and not terminated, over)

    def picture(self) -> np.ndarray | None:
        try:
            return np.asarray(self._env.render(), np.uint8) if self._env.render_mode == "rgb_array" else None
        except gymnasium.error.DependencyNotInstalled:  # most draw with pygame
            return None

    def get_state(self, whole: bool = True) -> dict[str, Any] | None:
        # Only the outermost object counts: a wrapper may hold state of its own.
        if self._env is self._meter or not (hasattr(self._env, "snapshot") and hasattr(self._env, "restore")):
            return None
        state = {"backend": self.backend, "env": tagged(self._env.snapshot()), "counters": [self.score, self.steps]}
        rest = (
            {"random": self._env.np_random.bit_generator.state, "observation": self.observation.copy()} if whole else {}
        )
        return state | rest

    def set_state(self, state: dict[str, Any]) -> None:
        self.reset()
        self._env.restore(untagged(state["env"]))
        if "random" in state:
            self._env.np_random.bit_generator.state = state["random"]
        self.observation = state["observation"].copy()
        self.score, self.steps = state["counters"]
        if self._meter is not None:
            self._meter.score = self.score

    def close(self) -> None:
        _PLAYERS.pop(id(self._env.unwrapped), None)
        self._env.close()
