"""What suite.py trains and scores: one of Stampede's presets, or Stable-Baselines3's PPO."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import stampede
from stampede import InputError
from support.command import check_ray_stays_here, column
from support.rows import Row

PEER = "sb3-ppo"
_STEPS_BETWEEN_CHECKS = 2000
_NO_TIME_LIMIT = 1e8  # without any budget, the preset's own would end the run


class Agent(Protocol):
    """Each method is called in a process of its own, so whatever must last goes into the agent's folder."""

    def prepare(self) -> None:
        """Do what only a first run needs, such as compiling."""

    def train(self, is_spent: Callable[[int], bool]) -> tuple[Row, list[tuple[float, float]]]:
        """Go on until `is_spent(steps)`. Return facts about the run, and each game's last step and score."""

    def evaluate(self, games: int) -> float:
        """The trained agent's mean score."""


class Preset:
    def __init__(self, job: Row, folder: Path) -> None:
        self._job = job
        self._folder = folder

    def _train(self, **options: Any) -> stampede.Run:
        job = self._job
        options |= {"runtime": "local"} if job["mode"] == "screen" else {}
        return stampede.train(
            job["game"],
            preset=job["preset"],
            settings={"log.every": _STEPS_BETWEEN_CHECKS, **job["settings"]},
            protocol="dopamine",
            seed=job["seed"],
            out=self._folder,
            progress=False,
            **options,
        )

    def prepare(self) -> None:
        if self._job["mode"] == "final":
            check_ray_stays_here(self._job["preset"], self._job["settings"])
        self._train(steps=1)

    def train(self, is_spent: Callable[[int], bool]) -> tuple[Row, list[tuple[float, float]]]:
        run = self._train(seconds=_NO_TIME_LIMIT, callback=lambda metrics: is_spent(metrics["steps"]))
        if run.stopped_by != "callback":
            raise InputError(f"The run was stopped by '{run.stopped_by}' after {run.steps:,} steps.")
        games = zip(column(run.path / "games.csv", "steps"), column(run.path / "games.csv", "score"), strict=True)
        return {"protocol": run.protocol, "steps": run.steps, "updates": run.updates}, list(games)

    def evaluate(self, games: int) -> float:
        return stampede.evaluate(self._folder, games, workers=0, seed=self._job["seed"]).mean


def agent_for(job: Row, folder: Path) -> Agent:
    if job["preset"] != PEER:
        return Preset(job, folder)
    from support.sb3_peer import ZooPPO  # importing it would add to our own start-up

    return ZooPPO(job, folder)
