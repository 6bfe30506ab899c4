"""What `gymnasium.make_vec` gives for a `Stampede/` id: ale-py's `AtariVectorEnv`, on Stampede's emulator."""

import operator
import queue
import threading
import time
import weakref
from collections import deque
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from stampede.atari.console import address_of, twister
from stampede.atari.loading import load_game
from stampede.atari.play import FIRE, FULL_TURN
from stampede.atari.state import WIDTH
from stampede.envs.consoles import open_consoles
from stampede.envs.preprocessing import new_views, opencv_resize
from stampede.kernels import threaded
from stampede.kernels.compiler import Settled
from stampede.util.errors import InputError
from stampede.util.machine import usable_cores

_MOST_ENVS = 65_536
_MOST = 2**31 - 1


def _check_counts(**counts: tuple[Any, int, int]) -> None:
    """Each is a value, with the least and the most that it may be."""
    for name, (value, least, most) in counts.items():
        if not isinstance(value, int | np.integer) or not least <= value <= most:
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _help(work: Settled, pool: threaded.Pool, consoles: Any, calls: "queue.SimpleQueue[bool]", idle: deque) -> None:
    """It holds `consoles` so that they outlive its last job."""
    while True:
        idle.append(None)
        if not calls.get():
            return
        work(pool, False, False)


def _dismiss(calls: "queue.SimpleQueue[bool]", helpers: int) -> None:
    for _ in range(helpers):
        calls.put(False)


class AtariVectorEnv(gymnasium.vector.VectorEnv):
    """With a `batch_size`, games take their turns in order, where ale-py's come in whatever order they finish."""

    def __init__(
        self,
        game: str,
        num_envs: int,
        *,
        batch_size: int = 0,
        num_threads: int = 0,
        thread_affinity_offset: int = -1,
        max_num_frames_per_episode: int = 108_000,
        repeat_action_probability: float = 0.0,
        full_action_space: bool = False,
        continuous: bool = False,
        continuous_action_threshold: float = 0.5,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        img_height: int = 84,
        img_width: int = 84,
        grayscale: bool = True,
        stack_num: int = 4,
        frameskip: int = 4,
        maxpool: bool = True,
        noop_max: int = 30,
        episodic_life: bool = False,
        life_loss_info: bool = False,
        reward_clipping: bool = True,
        use_fire_reset: bool = True,
    ) -> None:
        loaded = load_game(game)
        _check_counts(num_envs=(num_envs, 1, _MOST_ENVS), batch_size=(batch_size, 0, num_envs))
        _check_counts(img_height=(img_height, 1, loaded.facts["height"]), img_width=(img_width, 1, WIDTH))
        _check_counts(stack_num=(stack_num, 1, 1024), frameskip=(frameskip, 1, _MOST), noop_max=(noop_max, 0, _MOST))
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        if self.autoreset_mode == AutoresetMode.DISABLED or thread_affinity_offset >= 0:
            refused = "thread_affinity_offset" if thread_affinity_offset >= 0 else "autoreset_mode=DISABLED"
            raise InputError(f"Stampede's vector environment does not support {refused}.")
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.num_envs = num_envs
        self.batch_size = batch_size or num_envs
        self.continuous = continuous
        self.continuous_action_threshold = continuous_action_threshold
        self._actions = np.array(loaded.legal_actions if full_action_space or continuous else loaded.minimal_actions)
        shape = (stack_num, img_height, img_width, *(() if grayscale else (3,)))
        self.single_observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        polar = gymnasium.spaces.Box(np.array([0, -np.pi, 0], np.float32), np.array([1, np.pi, 1], np.float32))
        self.single_action_space = polar if continuous else gymnasium.spaces.Discrete(len(self._actions))
        self.observation_space = batch_space(self.single_observation_space, self.batch_size)
        self.action_space = batch_space(self.single_action_space, self.batch_size)

        seeds = np.random.default_rng().integers(2**31, size=num_envs).tolist()
        self._consoles, consoles = open_consoles(loaded, seeds, repeat_action_probability)
        self._generators = [twister(seed) for seed in seeds]  # for the no-ops
        self._games = np.zeros(num_envs, threaded.GAME)
        self._games["random"] = [address_of(generator) for generator in self._generators]
        rules = threaded.Rules(
            skip=int(frameskip),
            screens_pooled=2 if maxpool else 1,
            noops=int(noop_max),
            fires=bool(use_fire_reset and FIRE in self._actions),
            frame_cap=operator.index(max_num_frames_per_episode),
            restarts_at_lost_life=bool(episodic_life),
            reports_lost_life=bool(episodic_life or life_loss_info),
            clips=bool(reward_clipping),
            resets_at_once=self.autoreset_mode == AutoresetMode.SAME_STEP,
            full_turn=FULL_TURN,
        )
        resize = opencv_resize(loaded, img_height, img_width, grayscale)
        self._pool = threaded.Pool(
            *(
                rules,
                consoles,
                resize,
                new_views(num_envs * (1 if grayscale else 3), img_height * img_width, loaded),
                self._games,
            ),
            stacks=np.zeros((num_envs, stack_num, np.prod(shape[1:])), np.uint8),
            batch=np.arange(self.batch_size),
            results=np.zeros((len(threaded.RESULTS), self.batch_size), np.int32),
            control=np.full(threaded.CONTROL_SIZE, self.batch_size, np.int64),
        )
        self._waiting: np.ndarray | None = None  # the games that have a job, oldest first; None before a reset
        self._start_helpers(min(num_threads if num_threads > 0 else _MOST, usable_cores(), self.batch_size) - 1)

    def _start_helpers(self, count: int) -> None:
        self._work = Settled(threaded.work)
        self._work(self._pool, True, False)  # it is compiled before any helper needs it
        self._calls: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._idle: deque = deque()  # an item for each helper that sleeps
        job = self._work, self._pool, (self._consoles, self._generators), self._calls, self._idle
        for _ in range(count):
            threading.Thread(target=_help, args=job, daemon=True).start()
        self._dismiss = weakref.finalize(self, _dismiss, self._calls, count)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_)))
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be an array of {self.num_envs} booleans.")
        if not mask.all() and (self._waiting is None or self.batch_size < self.num_envs):
            raise InputError("The first reset, and any with a batch_size, must reset every environment.")
        chosen = np.flatnonzero(mask)
        if seed is not None:
            seeds = np.asarray(seed) + (np.arange(len(chosen)) if np.ndim(seed) == 0 else 0)
            if seeds.shape != chosen.shape or seeds.dtype.kind not in "iu":
                raise InputError(f"The seed must be a whole number, or one for each of the {len(chosen)} being reset.")
            for index, each in zip(chosen[seeds >= 0], seeds[seeds >= 0].tolist(), strict=True):
                self._consoles[index].reload(each)
                self._generators[index].state = twister(each).state
        self._games["job"] = np.where(mask, threaded.RESET, threaded.REPORT)
        self._waiting = np.arange(self.num_envs)
        observations, *_, info = self.recv()
        info.pop("final_obs", None)
        return observations, info

    def _from_polar(self, actions: np.ndarray) -> tuple[list[int], np.ndarray]:
        radius, angle, button = actions.astype(np.float32).T
        threshold = self.continuous_action_threshold
        axes = [np.sign(axis) * (np.abs(axis) > threshold) for axis in (radius * np.cos(angle), radius * np.sin(angle))]
        presses = zip(*axes, button > threshold, strict=True)
        codes = [ale_py.AtariEnv.map_action_idx(int(x), int(y), bool(fires)).value for x, y, fires in presses]
        return codes, (FULL_TURN * np.abs(radius)).astype(np.int64)

    def send(self, actions: Any) -> None:
        """For the games of the last batch."""
        if self._waiting is None or len(self._waiting) == self.num_envs:
            raise InputError("Call reset first, and recv between one send and the next.")
        actions = np.asarray(actions)
        if actions.shape != self.action_space.shape or not (self.continuous or actions.dtype.kind in "iu"):
            raise InputError(f"The actions must fit {self.action_space}, unlike {actions.dtype} of {actions.shape}.")
        batch = self._pool.batch
        if self.continuous:
            codes, turns = self._from_polar(actions)
        elif actions.astype(np.uint64).max() < len(self._actions):
            codes, turns = self._actions[actions], FULL_TURN  # type: ignore[assignment]
        else:
            raise InputError(f"Each action must be from 0 to {len(self._actions) - 1}, unlike in {actions}.")
        self._games["job"][batch] = threaded.STEP
        self._games["action"][batch] = codes
        self._games["turn"][batch] = turns
        self._waiting = np.concatenate([self._waiting, batch])

    def recv(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._waiting is None or len(self._waiting) < self.num_envs:
            raise InputError("Call reset or send before recv.")
        pool = self._pool
        pool.batch[:] = self._waiting[: self.batch_size]
        self._waiting = self._waiting[self.batch_size :]
        # The environment holds on to them, since helpers still write there if the caller is interrupted.
        self._observations = np.empty((1 + pool.rules.resets_at_once, *self.observation_space.shape), np.uint8)  # type: ignore[misc]
        observations, finals = self._observations[0], self._observations[-1]
        pool.control[threaded.OBSERVATIONS] = observations.ctypes.data
        pool.control[threaded.FINALS] = finals.ctypes.data
        while self._idle:
            self._idle.pop()
            self._calls.put(True)
        is_done = self._work(pool, True, True)
        while not is_done:
            time.sleep(0)  # a helper that has a job may be waiting for this core
            is_done = self._work(pool, True, False)
        rewards, terminated, truncated, *numbers = pool.results.copy()
        info = dict(zip(threaded.RESULTS[3:], numbers, strict=True))
        terminated, truncated = terminated != 0, truncated != 0
        if pool.rules.resets_at_once and (terminated | truncated).any():
            goes_on = self._games["frames"][pool.batch] > 0
            finals[goes_on] = observations[goes_on]
            info["final_obs"] = finals
        return observations, rewards, terminated, truncated, info

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self.send(actions)
        return self.recv()

    def xla(self) -> None:
        raise InputError("Stampede's vector environment does not support xla.")

    def close_extras(self, **keywords: Any) -> None:
        self._dismiss()
