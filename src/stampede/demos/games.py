"""What a demonstration is, and how its game is played again so that an agent can see it in another way."""

import contextlib
from dataclasses import dataclass

import numpy as np

from stampede.config.atari import Atari
from stampede.config.base import Section
from stampede.envs.atari import AtariEnvironment

MOST_BYTES = 4 * 2**30  # of frames: in one game as stored, and in a dataset as a network sees it


class Conditions(Section):
    """How every game of a dataset was played and seen."""

    game: str
    atari: Atari
    whole_screens: bool = False  # frames are the emulator's screens, not yet resized


@dataclass(frozen=True)
class Recording:
    """One game. Step t goes from frames[t] to frames[t + 1]."""

    frames: np.ndarray  # single gray frames, one more than steps
    actions: np.ndarray  # indices in the action set
    rewards: np.ndarray  # raw
    life_lost: np.ndarray
    padding: np.ndarray  # steps that only fill a stack, and that nobody played
    finished: bool  # the game ended, rather than the recording merely stopping
    player: str  # "keyboard", "human" for imported games, "policy", or what a foreign dataset says
    seed: int | None = None  # with which `replayed_frames` plays the game again, if Stampede recorded it
    consoles: np.ndarray | None = None  # or else with these: the emulator's saved state at each frame, as bytes

    @property
    def score(self) -> float:
        return float(self.rewards.sum(dtype=np.float64))


def open_game(game: str, settings: Atari, seed: int) -> AtariEnvironment:
    """A game at its start. The same seed and actions always give the same game."""
    env = AtariEnvironment(game, settings, np.random.SeedSequence(seed), training=False)
    env.reset()
    return env


def replayed_frames(game: str, settings: Atari, recording: Recording) -> np.ndarray:
    """`settings` are the recording's own, but for how a screen becomes a frame.

    With `consoles`, each step starts from its own, since such a game was also played between its recorded steps.
    """
    consoles = recording.consoles
    if consoles is not None:
        settings = settings.changed(sticky=0.0, frame_cap=settings.frame_cap + settings.skip * len(consoles))
    with contextlib.closing(open_game(game, settings, recording.seed or 0)) as env:
        frames = np.empty((len(recording.actions) + 1, *env.observation.shape[1:]), np.uint8)
        frames[0] = env.observation[-1]
        for step, action in enumerate(recording.actions.tolist()):
            if consoles is not None:
                env.emulator.restoreState({"chips": consoles[step]})
            if env.step(action).reward != recording.rewards[step] and consoles is None:
                raise ValueError(f"step {step:,} earns another reward when it is played again")
            frames[step + 1] = env.observation[-1]
    return frames
