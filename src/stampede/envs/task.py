"""A task is an environment by name: how to make one, and how to describe it."""

import contextlib
import copy
import functools
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration

from stampede.config.atari import Atari
from stampede.config.code import Code, find_code, import_users_module, name_of, names_code, never_imported
from stampede.config.games import bare_name, find_cartridge, find_game, is_atari_spec, registered
from stampede.envs.actions import ActionSpace
from stampede.envs.atari import AtariEnvironment, AtariGames, Follow, action_codes, observation_shape
from stampede.envs.gym import GymnasiumEnvironment, MisbehavingError
from stampede.envs.process import ScriptSetup
from stampede.envs.scoring import Wrapper
from stampede.envs.spaces import Encoding
from stampede.envs.spec import EnvSpec
from stampede.envs.vector import LoopedEnvs, VectorEnv
from stampede.envs.wrapped import WrappedAtari
from stampede.frames import FrameFormat
from stampede.util.errors import InputError, suggest
from stampede.util.roms import games

Factory = Callable[..., Any]

_SURVEY_STEPS = 300


@dataclass(frozen=True)
class Task:
    name: str
    atari: Atari | None
    factory: Factory | None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrapper] = ()
    wrapper_names: Sequence[str] = ()
    encoding: Encoding | None = None  # a stored one, which is kept wherever it fits
    action_space: ActionSpace | None = None  # likewise
    setup: ScriptSetup | None = None
    action_mask: bool | None = False  # as `GymnasiumEnvironment` takes it
    follow: Follow | None = None  # makes a listener for each Atari console

    @classmethod
    def find(cls, name: str, atari: Atari | None, factory: Factory | None = None) -> "Task":
        """This imports the module in `module:factory`, so pass such a name only if the user gave it."""
        if atari is None:
            return cls(name, None, factory or _find_factory(name), setup=ScriptSetup())
        game = find_cartridge(name)
        if game is None:
            raise unknown_environment(name)
        return cls(game.rom, atari, None)

    def varied(self, env_kwargs: Mapping[str, Any], wrappers: Sequence[Code]) -> "Task":
        """This imports wrappers that are given by name, so pass such names only if the user gave them."""
        if self.atari and env_kwargs:
            raise InputError(f"'{self.name}' is an Atari game, so its env_kwargs belong among the atari settings.")
        names = [name_of(each, "wrapper") for each in wrappers]
        found = [find_code(each.strip(), "wrapper") if isinstance(each, str) else each for each in wrappers]
        setup = ScriptSetup() if wrappers else self.setup
        return replace(self, env_kwargs=env_kwargs, wrappers=found, wrapper_names=names, setup=setup)

    def as_stored(self, env_spec: EnvSpec) -> "Task":
        """Stored weights go on reading observations, and scaling actions, as they learned to."""
        return self if self.atari else replace(self, encoding=env_spec.encoding, action_space=env_spec.action_space)

    @property
    def _registration(self) -> Any:
        """Gymnasium's spec, if the task is one of its ids."""
        if not (isinstance(self.factory, functools.partial) and self.factory.func is gymnasium.make):
            return None
        return next((each for each in self.factory.args if isinstance(each, registration.EnvSpec)), None)

    @property
    def _maker(self) -> Any:
        entry = self._registration.entry_point if self._registration else self.factory
        with self._explaining("cannot be made"):
            return registration.load_env_creator(entry) if isinstance(entry, str) else entry

    @property
    def own_code(self) -> Any:
        """What makes the environment, unless that is Gymnasium's or ale-py's own."""
        spec = self._registration
        if spec is None:
            return self.factory
        if str(spec.entry_point).startswith(("gymnasium.", "ale_py.")):
            return None
        return functools.partial(self._maker, **spec.kwargs | {"max_episode_steps": spec.max_episode_steps})

    def check_keywords(self) -> None:
        """Any text is true, so text for a flag would turn it on."""
        texts = [key for key, value in self.env_kwargs.items() if isinstance(value, str)]
        if not texts:
            return
        maker = self._maker
        try:
            parameters = inspect.signature(maker).parameters
        except (ValueError, TypeError):  # it has no signature
            return
        for key in texts:
            if key in parameters and isinstance(parameters[key].default, bool):
                raise InputError(f"env_kwargs.{key} is the text {self.env_kwargs[key][:60]!r}. Give true or false.")

    def first_look(self, is_new: bool) -> bool:
        """Refuse what a new run could not learn rightly. Return whether the environment offers an action mask."""
        if self.atari and not self.wrappers:
            return False
        if is_new:
            self.check_keywords()
        plain = replace(self, action_mask=False)
        with (
            self._explaining("failed in its first steps"),
            contextlib.closing(plain.make(np.random.SeedSequence(0))) as env,
        ):
            assert isinstance(env, GymnasiumEnvironment)
            if is_new:
                env.check_can_be_trained()
            env.reset()
            return env.offers_mask

    def make(
        self, seed: np.random.SeedSequence, training: bool = False, drawn: bool = False
    ) -> AtariEnvironment | GymnasiumEnvironment:
        """With `drawn`, a registered environment that can draw itself is asked to."""
        if self.setup is None:
            return self._make(seed, training, drawn)
        self.setup.put_in_place()
        env = self._make(seed, training, drawn)
        if self.setup.put_in_place():  # making it imported a module that the script had changed
            env.close()
            return self._make(seed, training, drawn)
        return env

    def _make(
        self, seed: np.random.SeedSequence, training: bool, drawn: bool
    ) -> AtariEnvironment | GymnasiumEnvironment:
        if self.atari is not None and not self.wrappers:
            return AtariEnvironment(self.name, self.atari, seed, training, self.follow)
        with self._explaining("cannot be made"):
            if self.atari is not None:
                game = AtariEnvironment(self.name, self.atari, seed, False, self.follow)
                return WrappedAtari(game, seed, training, self.wrappers, self.action_mask)
            assert self.factory is not None
            keywords = copy.deepcopy(dict(self.env_kwargs))
            env = self.factory(**keywords)
            is_registered = isinstance(self.factory, functools.partial) and self.factory.func is gymnasium.make
            if drawn and is_registered and "rgb_array" in env.metadata.get("render_modes", []):
                env.close()
                env = self.factory(**{**keywords, "render_mode": "rgb_array"})
            return GymnasiumEnvironment(
                self.name, env, seed, self.wrappers, self.encoding, self.action_mask, self.action_space
            )

    @contextlib.contextmanager
    def _explaining(self, failure: str) -> Iterator[None]:
        """Before anything has been learned, a fault in the user's code is bad input."""
        try:
            yield
        except InputError:
            raise
        except MisbehavingError as error:
            raise InputError(str(error)) from None
        except gymnasium.error.Error as error:
            raise InputError(f"Gymnasium cannot make '{self.name}': {error}") from None
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".")
            given = f" with env_kwargs {', '.join(self.env_kwargs)}" if self.env_kwargs else ""
            where = "" if place.filename == __file__ else f" ({Path(place.filename).name}, line {place.lineno})"
            raise InputError(f"'{self.name}' {failure}{given}: {cause}{where}.") from error

    def open(
        self,
        seeds: Sequence[np.random.SeedSequence],
        background: np.ndarray | None = None,
        training: bool = False,
        drawn: bool = False,
        layout: FrameFormat | None = None,
    ) -> tuple[VectorEnv, EnvSpec]:
        """An environment for each seed. Without a `layout`, frames are packed against a `background` that fits."""
        if self.atari is not None and not self.wrappers:
            spec = describe_game(self.name, self.atari)
            layout = layout or _layout(spec, background)
            return AtariGames(self.name, self.atari, seeds, layout, training, self.follow), spec
        envs = [self.make(seed, training, drawn) for seed in seeds]
        spec = self._describe(envs[0])
        for env in envs[1:]:
            spec.check_matches(describe(self.name, env))
        return LoopedEnvs(envs, layout or _layout(spec, background)), spec

    def _describe(self, env: AtariEnvironment | GymnasiumEnvironment) -> EnvSpec:
        return describe(self.name, env).changed(env_kwargs=self.env_kwargs, wrappers=self.wrapper_names)

    def random_play(self, seed: np.random.SeedSequence) -> Generator[tuple[Any, EnvSpec], None, None]:
        """Yield the environment after each of endless uniform actions."""
        random = np.random.default_rng(seed)
        with contextlib.closing(self.make(seed)) as env:
            spec = self._describe(env)
            env.reset()
            while True:
                if env.step(env.random_action(random)).game_over:
                    env.reset()
                yield env, spec

    def random_observations(self, seed: np.random.SeedSequence, steps: int) -> np.ndarray:
        return np.stack([env.observation.copy() for env, _ in itertools.islice(self.random_play(seed), steps)])

    def survey(self, seed: np.random.SeedSequence, steps: int = 0) -> tuple[EnvSpec, np.ndarray]:
        """Describe the environment, and return the newest frame of some steps of random play."""
        frames = []
        counts = [0]
        is_users = self.atari is None or self.wrappers
        guard = self._explaining("failed in its first steps") if is_users else contextlib.nullcontext()
        with guard, contextlib.closing(self.random_play(seed)) as play:
            for env, spec in play:
                frames.append(env.observation[-len(env.observation) // spec.stack :].copy())
                counts.append(env.frames_played if is_users else 0)
                if len(frames) == (steps or (_SURVEY_STEPS if spec.encoding.is_bytes or env.is_emulated else 1)):
                    env.get_state()  # a snapshot that cannot be stored must not wait for the first checkpoint
                    break
        # Wrappers may repeat an action, so the frames in a step are counted.
        skips = [skip for skip in np.diff(counts).tolist() if skip > 0]
        return spec.changed(frames_per_step=round(np.median(skips))) if skips else spec, np.stack(frames)


def _layout(spec: EnvSpec, background: np.ndarray | None) -> FrameFormat:
    fits = background is not None and not spec.action_mask and list(background.shape[1:]) == spec.encoding.shape[1:]
    return spec.frame_format(background if fits else None)


def describe_game(name: str, settings: Atari, shape: Sequence[int] | None = None) -> EnvSpec:
    shape = list(shape or observation_shape(settings))
    return EnvSpec(
        name=name,
        atari=settings,
        encoding=Encoding(kind="image" if len(shape) == 3 else "vector", shape=shape, is_bytes=True),
        actions=settings.action_subset or list(range(len(action_codes(name, settings)))),
        frames_per_step=settings.skip,
    )


def describe(name: str, env: AtariEnvironment | GymnasiumEnvironment) -> EnvSpec:
    if isinstance(env, AtariEnvironment):
        return describe_game(name, env.settings)
    if isinstance(env, WrappedAtari):
        spec = describe_game(name, env.settings, env.observation.shape)
        return spec.changed(actions=list(env.actions), caveats=env.caveats)
    return EnvSpec(
        name=name,
        encoding=env.encoding,
        actions=list(env.actions),
        action_space=env.action_space,
        action_mask=env.is_masked,
        arrays=env.arrays,
        caveats=env.caveats,
    )


def median_image(frames: np.ndarray) -> np.ndarray:
    """For each pixel, a value that it really takes: the usual one, if it has one."""
    return np.sort(frames, axis=0, kind="stable")[len(frames) // 2]


def choose_task(stored: str, atari: Atari | None, given: str | Factory | None) -> Task:
    """The task that a file names, or the one that the user has given in its place."""
    if given is None:
        if names_code(stored):
            raise never_imported("environment", stored, "env")
        return Task.find(stored, atari)
    name = name_of(given)
    if atari is not None:
        task = Task.find(stored, atari)
        game = find_cartridge(name) if name == stored else find_game(name)
        if game is None or game.rom != task.name:
            raise InputError(f"This was trained on '{task.name}', not on '{name}'.")
        return task
    if name != stored and find_game(name) is not None:
        raise InputError(f"This was trained on '{stored}', not on '{name}'.")
    return Task.find(name, None, None if isinstance(given, str) else given)


def unknown_environment(name: str) -> InputError:
    others = [known for known, spec in gymnasium.registry.items() if not is_atari_spec(spec)]
    hint = suggest(bare_name(name), games()) if "-v" not in name.lower() else ""
    hint = hint or suggest(name, others) or suggest(bare_name(name), games())
    return InputError(f"Unknown game or environment '{name[:100]}'.{hint}")


def _find_factory(name: str) -> Factory:
    if names_code(name):
        module, _, attribute = name.partition(":")
        import_users_module(module)  # which may register the id after the colon
        path = attribute.split(".")
        if all(map(str.isidentifier, path)) and (hasattr(sys.modules[module], path[0]) or not registered(attribute)):
            return find_code(name, "environment")
        name = attribute
    spec = registered(name)
    if spec is None:
        raise unknown_environment(name)
    # Workers get the spec itself, because the user's script may have registered it.
    return functools.partial(gymnasium.make, spec, disable_env_checker=True)
