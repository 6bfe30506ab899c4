"""Demonstrations on disk: a Minari dataset of lossless single frames."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from stampede.atari.state import SAVED
from stampede.demos.draft import EPISODES, METADATA, Draft, episodes_folder, open_hdf5
from stampede.demos.foreign import STATED_SKIP, conditions_of, gray_frames
from stampede.demos.games import MOST_BYTES, Conditions, Recording
from stampede.storage.folder import lock_folder
from stampede.util.errors import InputError, require, trying_to

DATASET_FORMAT = 1

_MOST_METADATA_BYTES = 2**24
_SEED = "stampede_seed"  # Minari's own `seed` is for a Gymnasium environment's reset
_CONSOLES = "stampede_consoles"  # an info, and an attribute that says whether a game has it


def _minari(module: str = "") -> Any:
    require("h5py", "demos", "Working with demonstrations")
    return require(f"minari{module}", "demos", "Working with demonstrations")


def check_self_contained(group: Any, depth: int = 0) -> None:
    """Raise unless an HDF5 group holds arrays of a sane size and no reference to any other file."""
    h5py = require("h5py", "demos", "Working with demonstrations")
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink) or depth > 8:
            raise ValueError("it holds a link")
        member = group[name]
        if isinstance(member, h5py.Group):
            check_self_contained(member, depth + 1)
        elif member.external or member.is_virtual:
            raise ValueError("it refers to another file")
        elif member.nbytes > MOST_BYTES:
            raise ValueError(f"it declares an array beyond the limit of {MOST_BYTES // 2**30} GB")


def _seed(attributes: dict[str, Any]) -> int | None:
    seed = attributes.get(_SEED)
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ValueError(f"a game's {_SEED} is not a whole number")
    return None if seed is None else int(seed)


class Dataset:
    """Opens a dataset's folder, or its `data` folder.

    `unknown` names the parts of a foreign dataset's environment that are not understood. `known_conditions` leaves
    them out, and so is only fit to be shown.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = path if (path / METADATA).is_file() else path / "data"
        if not (self._data / METADATA).is_file():
            hint = " Import it first, with `stampede demos import`." if (path / "demo.db").exists() else ""
            raise InputError(f"'{path}' is not a Minari dataset: it has no data/{METADATA}.{hint}")
        minari = _minari(".dataset.minari_storage")
        with self._reading():
            if (self._data / METADATA).stat().st_size > _MOST_METADATA_BYTES:
                raise ValueError("its metadata is larger than 16 MB")
            self.metadata = metadata = json.loads((self._data / METADATA).read_bytes())
            if not (metadata.get("observation_space") and metadata.get("action_space")):
                raise InputError(f"'{path}' does not store its spaces, and Minari would import code to find them.")
            observations, actions = (
                minari.deserialize_space(metadata[f"{kind}_space"]) for kind in ("observation", "action")
            )
            own = metadata.get("stampede")
            if own and own["format"] > DATASET_FORMAT:
                raise InputError(f"'{path}' has format {own['format']}, from a newer Stampede. Upgrade to open it.")
            if observations.dtype != np.uint8 or not isinstance(actions, gymnasium.spaces.Discrete) or actions.start:
                raise InputError(
                    f"'{path}' does not hold byte images and actions numbered from 0, as Atari games have."
                )
            self._shape = observations.shape
            self.action_count = int(actions.n)
            self.unknown: list[str] = []
            if own:
                self.known_conditions = Conditions.read(own["conditions"])
            else:
                self.known_conditions, self.unknown = conditions_of(metadata, self._shape, str(path))
            self._count = int(metadata["total_episodes"])
            # Minari's flag is set by default, and applies only to single images.
            self.is_lossy = bool(metadata.get("jpeg_encoding", True)) and minari.is_image_space(observations)
            folder = episodes_folder(self._data)
            if metadata["data_format"] == "hdf5" and self._count:
                with open_hdf5(folder / EPISODES, "r") as file:
                    check_self_contained(file)
                    # Older Minari stored arrays, and had no flag. A JPEG image is a row of bytes.
                    self.is_lossy = file["episode_0/observations"].shape[1:] != self._shape
            storage = _minari(".dataset._storages").get_minari_storage(metadata["data_format"])
            self._storage = storage(folder, observations, actions, jpeg_encoding=self.is_lossy)

    @property
    def conditions(self) -> Conditions:
        """How the games were played, for whatever learns from them."""
        if self.unknown and STATED_SKIP not in self.metadata:
            raise InputError(
                f"'{self.path}' was recorded with {', '.join(self.unknown[:10])}, which Stampede cannot account for. "
                f'To learn from it anyway, add "{STATED_SKIP}": N to {self._data / METADATA}, where N is the number '
                "of emulator frames in one of its steps."
            )
        return self.known_conditions

    @property
    def can_be_replayed(self) -> bool:
        """Whether every game has a seed or the emulator's states."""
        with self._reading():
            games = self._storage.get_episode_metadata(range(self._count))
            return all(_seed(each) is not None or each.get(_CONSOLES) for each in games)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise InputError(f"'{self.path}' cannot be opened: {error}") from None
        except (
            ValueError,
            KeyError,
            IndexError,
            TypeError,
            AttributeError,
            AssertionError,
            OSError,
            RuntimeError,
        ) as error:
            if isinstance(error, InputError) and str(self.path) in str(error):
                raise
            raise InputError(f"'{self.path}' is damaged, or is not a Minari dataset ({error!s:.200}).") from None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Recording]:
        for index in range(self._count):
            with self._reading():
                recording = self._recording(index)
            yield recording

    def _recording(self, index: int) -> Recording:
        (attributes,) = self._storage.get_episode_metadata([index])
        if int(attributes["total_steps"]) * math.prod(self._shape) > MOST_BYTES:
            raise InputError(f"Game {index} of '{self.path}' is beyond the limit of {MOST_BYTES // 2**30} GB.")
        (episode,) = self._storage.get_episodes([index])
        frames = gray_frames(episode["observations"])
        actions = np.asarray(episode["actions"], np.int64)
        rewards = np.asarray(episode["rewards"], np.float32)
        infos = episode["infos"] or {}
        no = np.zeros(len(frames))
        lives = np.asarray(infos.get("lives", no))
        life_lost = infos["life_lost"][1:] if "life_lost" in infos else lives[1:] < lives[:-1]
        marks = np.asarray(life_lost, np.bool_), np.asarray(infos.get("padding", no), np.bool_)[1:]
        if any(array.shape != (len(frames) - 1,) for array in (actions, rewards, *marks)) or frames.dtype != np.uint8:
            raise ValueError(f"the arrays of game {index} do not match")
        if not np.isfinite(rewards).all() or actions.min() < 0 or actions.max() >= self.action_count:
            raise ValueError(f"game {index} has an impossible reward or action")
        player = str(attributes.get("player") or self.metadata.get("algorithm_name") or "unknown")
        consoles = np.asarray(infos[_CONSOLES]) if attributes.get(_CONSOLES) else None
        if consoles is not None and (consoles.shape, consoles.dtype) != ((len(frames), SAVED.itemsize), np.uint8):
            raise ValueError(f"the emulator's states do not match game {index}")
        finished = bool(episode["terminations"][-1])
        return Recording(frames, actions, rewards, *marks, finished, player, _seed(attributes), consoles)


class DatasetWriter:
    """Adds games to a new dataset, or to one made under the same conditions. One command at a time."""

    def __init__(self, path: Path, conditions: Conditions, action_count: int) -> None:
        self._path = path
        self._conditions = conditions
        self._action_count = action_count
        self._storage = _minari(".dataset.minari_storage").MinariStorage
        with trying_to("write in", path):
            if (path / "data").exists():
                self._check_matches(Dataset(path))
            elif path.exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
                raise InputError(f"'{path}' already exists, and is neither empty nor a dataset. Choose another --out.")
            path.mkdir(parents=True, exist_ok=True)
        self._lock = lock_folder(path, "dataset")
        with trying_to("write in", self._path):
            self._draft = Draft(path)

    def _check_matches(self, dataset: Dataset) -> None:
        found = dataset.known_conditions
        wanted = self._conditions
        if "stampede" not in dataset.metadata:
            raise InputError(f"'{self._path}' holds a dataset that Stampede did not write. Choose another --out.")
        ours, theirs = ({"game": each.game, **each.atari.model_dump()} for each in (wanted, found))
        for key in (key for key in ours if ours[key] != theirs[key]):
            raise InputError(
                f"'{self._path}' was recorded with {key}={theirs[key]}, not {ours[key]}. Choose another --out."
            )

    def add(self, recordings: Iterable[Recording]) -> None:
        """Add all of these games, or none. A crash at any moment leaves the earlier games whole."""
        with trying_to("write in", self._path):
            try:
                storage = self._open_draft() if self._draft.catch_up() else None
                for recording in recordings:
                    storage = storage or self._new_storage(self._draft.folder, recording)
                    self._append(storage, recording)
                if storage is not None:
                    self._draft.publish()
            except BaseException:
                self._draft.discard()
                raise

    def _new_storage(self, folder: Path, example: Recording) -> Any:
        frames = gymnasium.spaces.Box(0, 255, example.frames.shape[1:], np.uint8)
        storage = self._storage.new(folder, frames, gymnasium.spaces.Discrete(self._action_count), jpeg_encoding=False)
        name = re.sub(r"[^-\w]", "_", os.path.basename(os.path.abspath(self._path)))
        own = {"format": DATASET_FORMAT, "conditions": self._conditions.model_dump()}
        dataset_id = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": _minari().__version__, "stampede": own})
        return storage

    def _append(self, storage: Any, recording: Recording) -> None:
        is_last = np.arange(len(recording.actions)) == len(recording.actions) - 1
        infos = {name: np.insert(getattr(recording, name), 0, False) for name in ("life_lost", "padding")}
        attributes: dict[str, Any] = {"player": recording.player}
        if recording.seed is not None:
            attributes[_SEED] = recording.seed
        if recording.consoles is not None:
            infos[_CONSOLES] = recording.consoles
            attributes[_CONSOLES] = True
        episode = _minari(".data_collector").EpisodeBuffer(
            observations=recording.frames,
            actions=recording.actions,
            rewards=recording.rewards,
            terminations=is_last & recording.finished,
            truncations=is_last & (not recording.finished),
            infos=infos,
        )
        storage.update_episodes([episode])
        storage.update_episode_metadata([attributes], [storage.total_episodes - 1])
        players = {*storage.metadata.get("algorithm_name", recording.player).split(", "), recording.player}
        storage.update_metadata({"algorithm_name": ", ".join(sorted(players))})

    def _open_draft(self) -> Any:
        storage = self._storage.read(self._draft.folder)
        # After a crash between the episodes' rename and the metadata's, there are games that are not counted yet.
        with open_hdf5(self._draft.folder / EPISODES, "r") as file:
            uncounted = range(storage.total_episodes, len(file))
            steps = sum(int(file[f"episode_{index}"].attrs["total_steps"]) for index in uncounted)
        if uncounted:
            storage.update_metadata({"total_episodes": uncounted.stop, "total_steps": storage.total_steps + steps})
        return storage

    def close(self) -> None:
        with contextlib.closing(self._lock), trying_to("write in", self._path):
            if not self._lock.closed:
                self._draft.discard()
