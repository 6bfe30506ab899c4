"""What a dataset holds."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stampede.demos.dataset import Dataset
from stampede.envs.atari import action_names
from stampede.util.errors import InputError, explaining_os_errors
from stampede.util.roms import games

_MOST_ACTIONS = 1000


@dataclass(frozen=True)
class Summary:
    path: str
    env: str
    protocol: str
    frames: str  # how the screen was stored
    games: list[dict[str, Any]]  # player, score, steps, rows (frames stored) and finished
    actions: dict[str, int]  # how often each was taken
    skipped: list[str] = field(default_factory=list)  # by an import, with the reasons
    unknown: list[str] = field(default_factory=list)  # parts of a foreign environment that `protocol` leaves out

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        count = len(self.games)
        steps = sum(self.actions.values())
        lines = [
            f"{self.path}: {count} game{'s' * (count != 1)} of {self.env}, {steps:,} steps",
            f"protocol {self.protocol}; {self.frames}",
            *(f"Not understood, and so not in the protocol or allowed for in scores: {part}." for part in self.unknown),
            f"{'game':>4} {'score':>9} {'steps':>8}  player",
        ]
        for number, game in enumerate(self.games):
            player = "".join(filter(str.isprintable, game["player"][:60])) + "  (unfinished)" * (not game["finished"])
            lines.append(f"{number:4} {game['score']:9g} {game['steps']:8,}  {player}")
        shares = (f"{name} {times / steps:.1%}" for name, times in self.actions.items() if times)
        return "\n".join([*lines, f"actions: {', '.join(shares)}", *(f"Skipped {text}." for text in self.skipped)])


@explaining_os_errors()
def describe_demos(path: str | os.PathLike[str]) -> Summary:
    """List the games of a Minari dataset of Atari play."""
    dataset = Dataset(Path(path))
    rom = dataset.known_conditions.game
    settings = dataset.known_conditions.atari
    if rom not in games():
        raise InputError(f"'{path}' holds games of '{rom[:100]}', which ale-py does not have.")
    names = action_names(rom, settings)
    if dataset.action_count != len(names):  # a wrapper has changed them, so their names are not known
        if dataset.action_count > _MOST_ACTIONS:
            raise InputError(f"'{path}' has {dataset.action_count:,} actions, beyond the limit of {_MOST_ACTIONS:,}.")
        names = [str(action) for action in range(dataset.action_count)]
    listed = []
    counts = np.zeros(len(names), np.int64)
    shape = ""
    for recording in dataset:
        played = recording.actions[~recording.padding]
        shape = "{}×{} ".format(*recording.frames.shape[:0:-1])
        counts += np.bincount(played, minlength=len(counts))
        sizes = {"steps": len(played), "rows": len(recording.frames)}
        listed.append({"player": recording.player, "score": recording.score, **sizes, "finished": recording.finished})
    kind = "screens" if dataset.known_conditions.whole_screens else f"{settings.preprocessing} frames"
    frames = f"{shape}{kind}, {'JPEG' if dataset.is_lossy else 'lossless'}"
    actions = dict(zip(names, counts.tolist(), strict=True))
    return Summary(str(path), rom, settings.label, frames, listed, actions, unknown=dataset.unknown)
