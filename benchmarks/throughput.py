"""Steps/s on Pong, each against its baseline: bare emulation, Stable-Baselines3, or dense torch."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import ale_py  # noqa: F401  (registers the games)
import stable_baselines3 as sb3
import torch
from common import bare_speed, header, row, train, usable_cores, verdict
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

import stampede
from stampede.roles.casting import Casting
from stampede.runtimes.learner import Learner


def peer_speed(kind: Any, envs: int, warm_steps: int, steps: int, **options: Any) -> float:
    torch.set_num_threads(usable_cores())
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", envs, seed=0), 4)
    model = kind("CnnPolicy", env, device="cpu", **options).learn(warm_steps)
    start, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - start)


def ppo() -> None:
    """The three take turns, so that a machine whose speed drifts slows all alike."""
    # RL Zoo's settings for Atari.
    zoo = {
        "n_steps": 128,
        "n_epochs": 4,
        "batch_size": 256,
        "learning_rate": 2.5e-4,
        "clip_range": 0.1,
        "ent_coef": 0.01,
    }
    header("Seed", "`async-ppo`", "Bare emulation", "Stable-Baselines3 PPO")
    speeds = []
    for seed in 1, 2, 3:
        before = bare_speed()
        ours = train("pong", "--preset", "async-ppo", "--steps", "50k", "--seed", seed)["steps_per_second"]
        speeds.append((ours, (before + bare_speed()) / 2, peer_speed(sb3.PPO, 8, 1024, 2048, **zoo)))
        row(seed, *(f"{speed:,.0f}" for speed in speeds[-1]))
    verdict("async-ppo ÷ bare emulation", median(ours / bare for ours, bare, _ in speeds), least=0.5)
    verdict("async-ppo ÷ Stable-Baselines3 PPO", median(ours / peer for ours, _, peer in speeds), least=12)


class TorchLearner(Learner):
    """Hogwild as it is usually written: torch's clipping and RMSprop on shared tensors."""

    def apply(self, loss: torch.Tensor, follow: bool) -> None:
        if not hasattr(self, "optimizer"):
            weights, square = (torch.from_numpy(self.shared[name]) for name in ("weights", "square"))
            weights.grad = self.own.gradients
            self.optimizer = torch.optim.RMSprop([weights], self._settings.lr, self._settings.alpha, 0.1)
            self.optimizer.state[weights] = {"step": torch.zeros(()), "square_avg": square}
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), self._settings.clip)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        self.tally.add_update()


class TorchCasting(Casting):
    def _learner(self, trains_on: list[int]) -> Learner:
        with mock.patch("stampede.roles.casting.Learner", TorchLearner):
            return Casting._learner(self, trains_on)


def a3c() -> None:
    header("Round", "`a3c`", "On dense torch, with torch's RMSprop")
    ratios = []
    for number in 1, 2, 3:
        ours = train("pong", "--preset", "a3c", "--seconds", 8)["steps_per_second"]
        with tempfile.TemporaryDirectory() as scratch, mock.patch("stampede.training.housing.Casting", TorchCasting):
            options = {"settings": {"network.path": "dense"}, "out": Path(scratch, "run"), "progress": False}
            dense = stampede.train("pong", preset="a3c", seconds=8, **options).steps_per_second
        ratios.append(ours / dense)
        row(number, f"{ours:,.0f}", f"{dense:,.0f}")
    verdict("a3c ÷ dense torch", median(ratios), least=2.5)


class NipsExtractor(BaseFeaturesExtractor):
    def __init__(self, space: Any) -> None:
        super().__init__(space, 256)
        convolutions = nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
        self.layers = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(2592, 256), nn.ReLU())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


def dqn() -> None:
    """Batch 32 and an update for every four steps on both sides. As the preset stands, one core trains."""
    header("Network", "Runtime", "Ours", "Stable-Baselines3 DQN", "Ratio (target 5)")
    for trunk, extractor in ("nature", NatureCNN), ("nips", NipsExtractor):
        options = {"buffer_size": 10_000, "learning_starts": 100, "batch_size": 32, "train_freq": 4}
        peer = peer_speed(sb3.DQN, 1, 200, 1000, policy_kwargs={"features_extractor_class": extractor}, **options)
        for runtime, actors in ("batched", 1), ("hogwild", usable_cores()):
            flags = "--preset", "dqn-nature-paper", "--runtime", runtime, "--seconds", 8
            settings = {"replay__warmup": 32, "batched__queue": 4, "network__trunk": trunk, "actors": actors}
            ours = train("pong", *flags, **settings)["steps_per_second"]
            row(f"`{trunk}`", f"`{runtime}`", f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.1f}")


if __name__ == "__main__":
    comparisons = {"ppo": ppo, "a3c": a3c, "dqn": dqn}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=comparisons, nargs="+", default=list(comparisons))
    for name in parser.parse_args().only:
        comparisons[name]()
