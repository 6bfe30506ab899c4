"""Converts a dataset's frames and actions to an agent's."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path

import numpy as np

from stampede.config.atari import Atari
from stampede.demos.dataset import Dataset
from stampede.demos.games import MOST_BYTES, Recording, replayed_frames
from stampede.envs.atari import action_codes
from stampede.envs.preprocessing import resized
from stampede.envs.spec import EnvSpec
from stampede.frames import FrameFormat
from stampede.kernels.packing import ZEROS
from stampede.replay.demos import DemoBuffer
from stampede.util.errors import InputError


def demo_buffer(recordings: list[Recording], settings: Atari, layout: FrameFormat) -> DemoBuffer:
    packed = [layout.pack_frames(recording.frames) for recording in recordings]
    games = []
    first_byte = 0
    for game, (recording, (data, spans)) in enumerate(zip(recordings, packed, strict=True)):
        spans[:, 0] += first_byte
        first_byte += len(data)
        played = np.flatnonzero(~recording.padding)
        frames = np.append(played, played[-1] + 1)[:, None] + np.arange(1 - settings.stack, 1)
        stacks = spans[frames.clip(0)]
        stacks[(frames < 0) & settings.zero_fill, 1] = ZEROS
        is_last = played == played[-1]
        terminated = (recording.life_lost[played] & settings.life_loss) | (is_last & recording.finished)
        games.append(
            {
                "data": data,
                "stacks": stacks[:-1],
                "next_stacks": stacks[1:],
                "actions": recording.actions[played],
                "rewards": recording.rewards[played],
                "terminated": terminated,
                "ended": terminated | is_last,
                "games": np.full(len(played), game),
            }
        )
    return DemoBuffer(layout, {name: np.concatenate([game[name] for game in games]) for name in games[0]})


def _converter(dataset: Dataset, wanted: Atari) -> tuple[Callable[[Recording], np.ndarray], str]:
    """How a game gives the agent's frames, and what the user should know of that."""
    path = dataset.path
    given = dataset.conditions
    stored = given.atari
    if stored.skip != wanted.skip:
        raise InputError(f"'{path}' was recorded with atari.skip={stored.skip}, and the agent has {wanted.skip}.")

    def resize(recording: Recording) -> np.ndarray:
        return resized(recording.frames, wanted)

    def replay(recording: Recording) -> np.ndarray:
        settings = stored.changed(**wanted.model_dump(include={"preprocessing", "size", "stack", "zero_fill"}))
        try:
            return replayed_frames(given.game, settings, recording)
        except ValueError as error:
            raise InputError(f"A game of '{path}' cannot be played again: {error}.") from None

    if given.whole_screens and wanted.preprocessing in ("gray", "crop84"):
        notice = f"'{path}' holds whole screens. They are resized, without the maximum over two screens that play has."
        return resize, notice
    if not given.whole_screens and stored.preprocessing == wanted.preprocessing:
        if stored.size == wanted.size or wanted.preprocessing != "gray":
            return attrgetter("frames"), ""
        return resize, f"The frames of '{path}' are resized from {stored.size} to {wanted.size} pixels."
    if dataset.can_be_replayed:
        return replay, ""
    raise InputError(
        f"The agent has atari.preprocessing={wanted.preprocessing}, which cannot be made from the "
        f"{'screens' if given.whole_screens else stored.preprocessing + ' frames'} of '{path}'."
    )


def load_demos(path: Path, env_spec: EnvSpec, reference: np.ndarray | None, note: Callable[[str], None]) -> DemoBuffer:
    """Frames are packed against `reference`, the background of the network that will read them."""
    dataset = Dataset(path)
    wanted = env_spec.atari
    given = dataset.conditions
    if wanted is None or given.game != env_spec.name:
        raise InputError(f"'{path}' holds games of '{given.game}', not of '{env_spec.name}'.")
    if wanted.observation == "ram" or env_spec.wrappers:
        raise InputError(f"'{path}' holds plain screens and rewards, so an agent with RAM or wrappers cannot use it.")
    convert, notice = _converter(dataset, wanted)
    theirs, ours = (action_codes(given.game, settings) for settings in (given.atari, wanted))
    if dataset.action_count != len(theirs):
        raise InputError(f"'{path}' has {dataset.action_count} actions, and '{given.game}' has {len(theirs)}.")
    translation = np.array([ours.index(code) if code in ours else -1 for code in theirs])
    recordings = []
    size = 0
    for recording in (each for each in dataset if not each.padding.all()):
        actions = translation[recording.actions]
        if (actions[~recording.padding] < 0).any():
            raise InputError(f"'{path}' has actions that the agent lacks. Check atari.action_set and action_subset.")
        frames = convert(recording)
        if list(frames.shape[1:]) != env_spec.encoding.shape[1:]:
            raise InputError(f"'{path}' is damaged: its frames are not of the size that it states.")
        size += frames.nbytes
        if size > MOST_BYTES:
            raise InputError(f"The frames of '{path}' are beyond the limit of {MOST_BYTES // 2**30} GB.")
        recordings.append(Recording(**{**vars(recording), "frames": frames, "actions": actions}))
    if not recordings:
        raise InputError(f"'{path}' holds no games.")
    if notice:
        note(notice)
    for key in "mode", "difficulty":
        if getattr(given.atari, key) != getattr(wanted, key):
            recorded, played = (getattr(settings, key) for settings in (given.atari, wanted))
            shown = ["the usual" if value is None else value for value in (recorded, played)]
            note(f"The atari.{key} of '{path}' is {shown[0]}, and the agent's is {shown[1]}.")
    if dataset.is_lossy:
        note(f"'{path}' stores JPEG images, whose blur the agent will not see in play.")
    return demo_buffer(recordings, wanted, env_spec.frame_format(reference))
