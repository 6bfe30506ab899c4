"""`watch`: a policy at play, in a window or a video."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from stampede.config.base import Count, Integer, Section
from stampede.config.code import Code
from stampede.demos.loading import load_demos
from stampede.envs.process import borrowed_generators, seed_generators
from stampede.envs.task import Factory
from stampede.evaluation.api import selection_for, task_for
from stampede.evaluation.scenes import SceneMaker, steps_per_second
from stampede.evaluation.video import MOST_GIF_PICTURES, filming
from stampede.networks.engines import one_thread
from stampede.networks.network import Network
from stampede.storage.folder import CONFIG
from stampede.storage.policy import Policy, load_policy, player_of
from stampede.storage.policy_files import LATEST, policy_file
from stampede.util.errors import InputError, explaining_os_errors
from stampede.util.files import PathLike
from stampede.util.notebook import file_html
from stampede.util.progress import open_progress
from stampede.util.signals import StopSignals
from stampede.util.window import show_pictures

_GIF_STEPS = 450
_FIRST_POLICY_SECONDS = 60


class _Request(Section):
    games: Integer | None = Field(ge=1, le=1_000_000)
    steps: Count | None
    speed: float = Field(ge=0.01, le=100)
    seed: Integer = Field(ge=0)
    protocol: Literal["", "classic", "machado", "dopamine", "atari100k"]


@dataclass(frozen=True)
class Showing:
    """The result of `watch`."""

    video: str | None
    steps: int
    scores: list[float]  # of the games that ended

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _repr_html_(self) -> str | None:
        return file_html(Path(self.video)) if self.video else None

    def __str__(self) -> str:
        scores = f" Scores: {', '.join(f'{score:g}' for score in self.scores)}." if self.scores else ""
        return f"{f'Wrote {self.video}:' if self.video else 'Showed'} {self.steps:,} steps.{scores}"


class _Follower:
    """Takes up the new weights whenever a run that is still training rewrites the policy file."""

    def __init__(self, source: Policy | PathLike, network: Code | None) -> None:
        source = source if isinstance(source, Policy) else policy_file(source)
        self._file = None if isinstance(source, Policy) else source
        self._network = network
        self._written_at = self._modified()
        self.policy = source if isinstance(source, Policy) else load_policy(source, network=network)
        self._player = player_of(self.policy)

    def _modified(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._file.stat().st_mtime_ns if self._file else None
        return None

    def __call__(self) -> tuple[Network, int]:
        if self._file and self._modified() not in (None, self._written_at):
            self._written_at = self._modified()
            card = self.policy.card
            with contextlib.suppress(InputError):
                newer = load_policy(self._file, network=self._network)
                if (newer.card.interface, newer.card.network) == (card.interface, card.network):
                    self.policy = newer
                    self._player = player_of(newer)
        return self._player, self.policy.card.steps


def _await_first_policy(run: Path, note: Any) -> None:
    deadline = time.monotonic() + _FIRST_POLICY_SECONDS
    while (run / CONFIG).exists() and not (run / LATEST).exists() and time.monotonic() < deadline:
        note("Waiting for the run's first policy.")
        time.sleep(0.5)


def _recorded(path: Path, policy: Policy, games: int | None, note: Any) -> list[Any]:
    demos = load_demos(path, policy.card.interface, None, note)
    chosen: list[Any] = [np.flatnonzero(demos["games"] == game) for game in np.unique(demos["games"])[:games]]
    return [
        (map(np.asarray, map(demos.observations, steps)), demos["actions"][steps], demos["rewards"][steps])
        for steps in chosen
    ]


def _film(pictures: Iterator[Image.Image], path: Path, rate: float) -> int:
    """Ctrl-C ends the video where it is."""
    count = 0
    with StopSignals() as signals, filming(path, rate) as add:
        for picture in pictures:
            add(picture)
            count += 1
            if signals.received:
                break
    return count


@explaining_os_errors()
def watch(
    policy: Policy | PathLike,
    *,
    video: PathLike | None = None,
    saliency: bool = False,
    demos: PathLike | None = None,
    games: int | None = None,
    steps: int | str | None = None,
    speed: float = 1.0,
    protocol: str | None = None,
    actions: str | None = None,
    epsilon: float | None = None,
    seed: int = 0,
    env: str | Factory | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] | None = None,
    settings: Mapping[str, Any] | None = None,
    network: Code | None = None,
    progress: bool = True,
) -> Showing:
    """Show a policy at play, with its action probabilities or Q values and its value beside the game.

    Args:
        policy: a policy, a policy file, a run folder, or `pong` for the agent that ships with Stampede. A run
            that is still training is followed.
        video: write this MP4 or GIF file, rather than open a window.
        saliency: colour what the policy's best action rests on, by Grad-CAM.
        demos: replay these recorded games under the policy's eye, rather than let it play.
        games: stop after this many. By default a video has one, and a window goes on until it is closed.
        steps: stop after this many; by default 450 for a GIF.
        speed: a multiple of the game's own.
        protocol: as for `evaluate`, like `actions`, `epsilon`, `seed`, `env`, `env_kwargs`, `wrappers`, `settings`
            and `network`.
        progress: whether to report on standard error.
    """
    request = _Request.read({"games": games, "steps": steps, "speed": speed, "seed": seed, "protocol": protocol or ""})
    path = None if video is None else Path(video)
    note = open_progress(progress).note
    most_steps = request.steps
    if path and path.suffix.lower() == ".gif":
        most_steps = most_steps or _GIF_STEPS
        if most_steps > MOST_GIF_PICTURES:
            raise InputError(f"A GIF holds at most {MOST_GIF_PICTURES:,} steps. For more, write an .mp4 file.")
    if not isinstance(policy, Policy):
        _await_first_policy(Path(policy), note)
    follower = _Follower(policy, network)
    first = follower.policy
    most_games = request.games or (1 if path and not request.steps else None)
    scenes_maker = SceneMaker(follower, first.card.interface, saliency)
    if demos is None:
        task = task_for(first, env, request.protocol, env_kwargs, wrappers, settings)
        selection = selection_for(first, actions, epsilon)
        scenes = scenes_maker.play(task, selection, np.random.SeedSequence(request.seed), most_games or 0)
    else:
        scenes = scenes_maker.replay(_recorded(Path(demos), first, most_games, note))
    pictures = itertools.islice(scenes, most_steps)
    rate = request.speed * steps_per_second(first.card.interface)
    with one_thread(), borrowed_generators(), contextlib.closing(scenes):
        seed_generators(np.random.SeedSequence(request.seed))
        if path is None:
            count = show_pictures(pictures, rate, first.card.interface.name, "Use --video game.mp4.")
        else:
            count = _film(pictures, path, rate)
    return Showing(None if path is None else str(path), count, scenes_maker.scores)
