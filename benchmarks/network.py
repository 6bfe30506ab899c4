"""Forward and backward on frames from play: dense torch against Stampede's path, on one core."""

import time
from statistics import median

import numpy as np
import torch
from common import header, row, verdict

from stampede.envs.task import Task, median_image, random_play
from stampede.networks.blueprint import Blueprint
from stampede.runs.presets import load_preset
from stampede.runtimes.parameters import FlatWeights
from stampede.settings.atari import Atari
from stampede.settings.config import Network

BATCH = 128
VARIANTS = {"as in async-ppo": load_preset("async-ppo")["network"], "biases, raw input": {}}
TARGETS = {"pong": (5, 3.5), "breakout": (5, 3.5), "ms_pacman": None, "space_invaders": None, "enduro": (0.95, 0.95)}


def microseconds_per_sample(settings: dict, background: np.ndarray, frames: np.ndarray) -> dict[str, float]:
    """The paths take turns on the same batches, so that a noisy machine slows all alike."""
    networks = {
        path: FlatWeights(
            Blueprint(
                Network(**settings, path=path), "policy", frames.shape[1:], True, 6, False, background
            ).initialised(0),
            trained=True,
        )
        for path in ("dense", "sparse", "auto")
    }
    times, random = {path: [] for path in networks}, np.random.default_rng(0)
    for _ in range(21):
        batch = torch.from_numpy(frames[random.choice(len(frames), BATCH, replace=False)])
        for path, flat in networks.items():
            start = time.perf_counter()
            flat.changed()  # every update pays for the background pass
            outputs = flat.network(batch)
            (outputs.scores.square().sum() + outputs.values.sum()).backward()
            times[path].append(time.perf_counter() - start)
    return {path: median(seconds[1:]) / BATCH * 1e6 for path, seconds in times.items()}


def main() -> None:
    torch.set_num_threads(1)
    header("Game", "Changed pixels", "`nips` network", "Dense, µs", "Sparse, µs", "Automatic, µs", "Dense ÷ automatic")
    verdicts = []
    for game, targets in TARGETS.items():
        task = Task(game, Atari(), None)
        background = median_image(task.survey(np.random.SeedSequence(0))[1])
        env = task.make(np.random.SeedSequence(1), training=False)
        frames = random_play(env, len(env.actions), 1000, np.random.default_rng(1))
        for index, (variant, settings) in enumerate(VARIANTS.items()):
            times = microseconds_per_sample(settings, background, frames)
            ratio = times["dense"] / times["auto"]
            row(game, f"{np.mean(frames != background):.1%}", variant, *map(round, times.values()), f"{ratio:.2f}")
            verdicts += [(f"{game}, {variant}", ratio, targets[index])] if targets else []
    print()
    for name, ratio, least in verdicts:
        verdict(name, ratio, least=least)


if __name__ == "__main__":
    main()
