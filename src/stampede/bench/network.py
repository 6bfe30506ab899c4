"""How long this machine takes over a preset's network, on dense torch and on the path that training picks."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from stampede.config.schema import Config
from stampede.envs.task import Task, median_image
from stampede.networks.building import initial_network
from stampede.networks.engine import Engine
from stampede.networks.engines import engine_for, one_thread
from stampede.networks.spec import Head
from stampede.networks.trunks import SparseTrunk
from stampede.storage.policy_files import network_spec_for
from stampede.util.errors import InputError

ACTING_BATCH = 4
LEARNING_BATCH = 128
_STEPS_PLAYED = 1000
_FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class NetworkSpeed:
    """Times are microseconds for each observation, on one core."""

    game: str
    changed_share: float | None  # of pixels, against the background; tiles have none
    path: str
    acting: float
    dense_acting: float
    learning: float  # forward and backward
    dense_learning: float


def _act(flat: Engine, batch: np.ndarray) -> None:
    flat.player.predict(batch[:ACTING_BATCH])


def _learn(flat: Engine, batch: np.ndarray) -> None:
    flat.changed()  # every update pays for taking in new weights
    scores, _, _ = flat.forward(batch, record=True)
    flat.backward(scores)


def _seconds(work: Callable[[Engine, np.ndarray], None], flat: Engine, batch: np.ndarray) -> float:
    start = time.perf_counter()
    work(flat, batch)
    return time.perf_counter() - start


def measure_network(config: Config, head: Head, seconds: float) -> NetworkSpeed:
    """Fresh weights on frames from random play. The paths take turns, so that a noisy machine slows both alike."""
    if config.atari is None or config.network.module:
        raise InputError("This measures Stampede's own networks on an Atari game, such as pong.")
    task = Task.find(config.env, config.atari)
    random = np.random.default_rng(config.seed)
    env_spec, surveyed = task.survey(np.random.SeedSequence(config.seed))
    background = median_image(surveyed)
    frames = task.random_observations(np.random.SeedSequence(config.seed + 1), _STEPS_PLAYED)
    networks = [
        engine_for(initial_network(network_spec_for(env_spec, settings, head, background), config.seed), trained=True)
        for settings in (config.network, config.network.changed(path="dense"))
    ]

    def one_round() -> list[float]:
        batch = frames[random.choice(len(frames), LEARNING_BATCH, replace=False)]
        return [_seconds(work, flat, batch) for work in (_act, _learn) for flat in networks]

    with one_thread():
        one_round()  # loads the kernels
        rounds: list[list[float]] = []
        deadline = time.monotonic() + seconds
        while len(rounds) < _FEWEST_ROUNDS or time.monotonic() < deadline:
            rounds.append(one_round())
    sizes = ACTING_BATCH, ACTING_BATCH, LEARNING_BATCH, LEARNING_BATCH
    times = [median(each) / size * 1e6 for each, size in zip(zip(*rounds, strict=True), sizes, strict=True)]
    trunk = networks[0].network.trunk
    path = trunk.samples_by_path.most_common(1)[0][0] if isinstance(trunk, SparseTrunk) else "dense"
    changed_share = None if config.atari.is_tiled else float(np.mean(frames != background))
    return NetworkSpeed(task.name, changed_share, path, *times)
