"""Stable-Baselines3 on the same games, as the benchmarks use it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ale_py.registration import rom_id_to_name  # importing ale_py also registers the games
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from stampede.config.atari import PROTOCOLS
from stampede.util.machine import usable_cores

NIPS = [[16, 8, 4], [32, 4, 2]]
ZOO_PPO = {
    "n_steps": 128,
    "n_epochs": 4,
    "batch_size": 256,
    "learning_rate": 2.5e-4,
    "clip_range": 0.1,
    "ent_coef": 0.01,
}
_ZOO_ENVS = 8


class Trunk(BaseFeaturesExtractor):
    def __init__(self, space: Any, convolutions: list[list[int]], units: int) -> None:
        super().__init__(space, units)
        self.layers = nn.Sequential()
        channels = space.shape[0]
        for filters, kernel, stride in convolutions:
            self.layers.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
            channels = filters
        features = self.layers(torch.zeros(1, *space.shape)).numel()
        self.layers.extend([nn.Flatten(), nn.Linear(features, units), nn.ReLU()])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


def nips_policy() -> dict[str, Any]:
    """The `policy_kwargs` for the `nips` network."""
    return {
        "features_extractor_class": Trunk,
        "features_extractor_kwargs": {"convolutions": NIPS, "units": 256},
    }


def make_model(kind: Any, game: str, envs: int, **options: Any) -> Any:
    torch.set_num_threads(usable_cores())
    name = f"{rom_id_to_name(game)}NoFrameskip-v4"
    return kind("CnnPolicy", VecFrameStack(make_atari_env(name, envs, seed=0), 4), device="cpu", **options)


def steps_per_second(model: Any, warm_steps: int, steps: int) -> float:
    model.learn(warm_steps)
    start = time.perf_counter()
    before = model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - start)


def dopamine_games(game: str, count: int, seed: int) -> VecFrameStack:
    """Its own wrappers, set to the `dopamine` protocol. They still press FIRE at the start of a game."""
    rules = PROTOCOLS["dopamine"]
    console = {
        "frameskip": 1,
        "repeat_action_probability": rules["sticky"],
        "max_num_frames_per_episode": rules["frame_cap"],
    }
    wrappers = {"noop_max": rules["noops"], "frame_skip": rules["skip"], "terminal_on_life_loss": rules["life_loss"]}
    name = f"ALE/{rom_id_to_name(game)}-v5"
    return VecFrameStack(make_atari_env(name, count, seed, env_kwargs=console, wrapper_kwargs=wrappers), 4)


class ZooPPO:
    """PPO as RL Zoo starts it on Atari. Zoo lowers the rate and the clip range over 10M steps, which no run nears."""

    def __init__(self, job: dict[str, Any], folder: Path) -> None:
        torch.set_num_threads(usable_cores())
        self._game = job["game"]
        self._seed = job["seed"]
        self._weights = folder / "weights.pt"
        games = dopamine_games(self._game, _ZOO_ENVS, self._seed)
        self._model = PPO("CnnPolicy", games, seed=self._seed, device="cpu", **ZOO_PPO)

    def prepare(self) -> None:
        """It compiles nothing."""

    def train(self, is_spent: Callable[[int], bool]) -> tuple[dict[str, Any], list[tuple[float, float]]]:
        model = self._model
        games: list[tuple[float, float]] = []

        def goes_on(variables: dict[str, Any], _: Any) -> bool:
            games.extend(
                (model.num_timesteps, info["episode"]["r"]) for info in variables["infos"] if "episode" in info
            )
            return not is_spent(model.num_timesteps)

        model.learn(10**10, callback=goes_on)
        self._weights.parent.mkdir(parents=True)
        torch.save(model.policy.state_dict(), self._weights)
        return {"protocol": "dopamine", "steps": model.num_timesteps}, games

    def evaluate(self, games: int) -> float:
        self._model.policy.load_state_dict(torch.load(self._weights, weights_only=True))
        played = dopamine_games(self._game, min(games, _ZOO_ENVS), self._seed + _ZOO_ENVS)
        return float(evaluate_policy(self._model, played, games, deterministic=False)[0])  # type: ignore[arg-type]
