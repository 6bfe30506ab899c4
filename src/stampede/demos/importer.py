"""Imports games in the layout of the `atari_human_demo` collection (de la Cruz et al. 2018)."""

import contextlib
import gzip
import io
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stampede.atari import ale_states
from stampede.atari.console import Console
from stampede.atari.loading import load_game
from stampede.config.atari import Atari
from stampede.config.games import find_game
from stampede.demos.dataset import DatasetWriter, check_self_contained
from stampede.demos.games import Conditions, Recording
from stampede.demos.inert_pickle import load_arrays
from stampede.demos.summary import Summary, describe_demos
from stampede.envs.atari import action_codes
from stampede.util.errors import InputError, explaining_os_errors, require

MOST_GAMES = 10_000
MOST_ROWS = 100_000
MOST_PICKLE_BYTES = 2**28

_SIZE = 84
_STACK = 4
_HDF5_OVERHEAD = 2**22


class _Entry(NamedTuple):
    """A row of demo.db."""

    datetime_collected: str
    hostname: str
    env_id: str
    frameskip: int
    total_reward: float
    memory_size: int


def _entries(source: Path) -> list[_Entry]:
    index = source / "demo.db"
    if not index.is_file():
        inner = sorted(found.parent.name for found in source.glob("*/demo.db"))
        hint = f" Name one game's folder: {', '.join(inner)}." if inner else ""
        raise InputError(f"'{source}' holds no demo.db.{hint}")
    try:
        with contextlib.closing(sqlite3.connect(f"{index.resolve().as_uri()}?immutable=1", uri=True)) as database:
            database.set_progress_handler(lambda: 1, 10**7)  # gives up on a view that never ends
            query = f"SELECT {', '.join(_Entry._fields)} FROM demo_samples LIMIT {MOST_GAMES + 1}"
            entries = [_Entry(*row) for row in database.execute(query)]
    except sqlite3.Error as error:
        raise InputError(f"'{index}' is damaged, or is not an index of demonstrations ({error}).") from None
    if not 0 < len(entries) <= MOST_GAMES:
        raise InputError(f"'{index}' must list from 1 to {MOST_GAMES:,} games.")
    return entries


def _images(file: Path, rows: int) -> np.ndarray:
    most_bytes = rows * _SIZE**2 * 9 // 8 + _HDF5_OVERHEAD
    with gzip.open(file) as archive:
        content = archive.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise ValueError(f"it unpacks to far more than {rows:,} images")
    with require("h5py", "demos", "Importing").File(io.BytesIO(content), "r") as opened:
        check_self_contained(opened)
        images = opened["images"]
        if images.shape != (rows, _SIZE, _SIZE) or images.dtype != np.uint8:
            raise ValueError(f"it holds {images.dtype} images of shape {images.shape}, and demo.db lists {rows:,} rows")
        return np.asarray(images)


def _columns(file: Path, rows: int) -> list[np.ndarray]:
    if file.stat().st_size > MOST_PICKLE_BYTES:
        raise ValueError(f"it is beyond the limit of {MOST_PICKLE_BYTES // 2**20} MB")
    columns = load_arrays(file.read_bytes(), ("actions", "rewards", "terminal", "lives"))
    if any(column.shape != (rows,) for column in columns):
        raise ValueError(f"it does not have the {rows:,} rows that demo.db lists")
    return columns


def _consoles(file: Path, rom: str, settings: Atari, actions: np.ndarray, played: np.ndarray) -> np.ndarray | None:
    """The emulator's state at each row, if the file has them and the `played` steps mostly lead from one to the next.

    Not all do, since people changed keys within a step. The ROM need not be the same copy of the game.
    """
    console = Console(load_game(rom))
    codes = action_codes(rom, settings)
    usual = {"mode": console.game.modes[0]}
    try:
        (saved,) = load_arrays(file.read_bytes(), ("full_state",))
        states = np.stack([ale_states.chips(ale_states.parse_atari_py(row.tobytes()) | usual) for row in saved])
        if len(states) != len(actions) + 1:
            return None
        followed = 0
        for step, action in enumerate(actions):
            console.restoreState({"chips": states[step]})
            console.play(codes[action], settings.skip, draws=False)
            followed += played[step] and np.array_equal(console.getRAM(), states["ram"][step + 1])
    except (ValueError, TypeError):
        return None
    return states.view(np.uint8).reshape(len(states), -1) if followed > played.sum() / 2 else None


@contextlib.contextmanager
def _blaming(file: Path) -> Iterator[Path]:
    try:
        yield file
    except FileNotFoundError:
        raise ValueError(f"{file.name} is missing") from None
    except EOFError:
        raise ValueError(f"{file.name} is cut short") from None
    except (OSError, ValueError, KeyError, AttributeError, RuntimeError, zlib.error) as error:
        raise ValueError(f"{file.name} cannot be used: {error!s:.200}") from None


def _recording(source: Path, entry: _Entry, rom: str, settings: Atari) -> Recording:
    if not all(re.fullmatch(r"\w[-.\w]*", str(name)) for name in entry[:3]):
        raise ValueError("its folder's name is not a plain one")
    if not isinstance(entry.memory_size, int) or not _STACK < entry.memory_size <= MOST_ROWS:
        raise ValueError(f"a game must have from {_STACK + 1} to {MOST_ROWS:,} rows")
    folder = source / "data" / str(entry.hostname) / str(entry.datetime_collected)
    with _blaming(folder / f"{entry.env_id}.pkl") as table:
        actions, rewards, terminal, lives = _columns(table, entry.memory_size)
    with _blaming(folder / f"{entry.env_id}-images.h5.gz") as file:
        images = _images(file, entry.memory_size)
    if rewards[1:].sum(dtype=np.float64) != entry.total_reward:
        raise ValueError(f"its rewards sum to {rewards[1:].sum():g}, and demo.db says {entry.total_reward}")
    if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(action_codes(rom, settings)):
        raise ValueError("it has actions that the game lacks")
    # The state that ends at image i is played in row i + 1. After the start and after each terminal row,
    # the recorder wrote rows that only fill a new stack.
    padding = np.convolve(terminal != 0, np.ones(_STACK))[: len(images) - 1] > 0
    padding[: _STACK - 1] = True
    finished = bool(terminal[-1] and lives[-1] == 0)
    steps = actions[1:].astype(np.int64), rewards[1:].astype(np.float32), lives[1:] < lives[:-1]
    consoles = _consoles(table, rom, settings, steps[0], ~padding)
    return Recording(images, *steps, padding, finished, "human", consoles=consoles)


@explaining_os_errors()
def import_demos(source: str | os.PathLike[str], out: str | os.PathLike[str]) -> Summary:
    """Turn one game's folder of the `atari_human_demo` collection into a new Minari dataset.

    Games that cannot be read are left out, and named with the reason in the result's `skipped`.
    """
    source = Path(source)
    out = Path(out)
    source = source.parent if source.name == "demo.db" else source
    entries = _entries(source)
    first = entries[0]
    game = find_game(str(entries[0].env_id))
    if game is None:
        raise InputError(f"'{source}' holds games of '{first.env_id!s:.100}', which is not an Atari game.")
    if (out / "data").exists():
        raise InputError(f"'{out}' already holds a dataset. Choose another --out.")
    settings = Atari.read({"skip": first.frameskip}, "demo.db: ")
    action_count = len(action_codes(game.rom, settings))
    skipped = []

    def readable() -> Iterator[Recording]:
        for entry in entries:
            try:
                if (entry.env_id, entry.frameskip) != (first.env_id, first.frameskip):
                    raise ValueError("its game or frame skip is not that of the first")
                yield _recording(source, entry, game.rom, settings)
            except ValueError as error:
                skipped.append(f"{entry.hostname!s:.50}/{entry.datetime_collected!s:.50}: {error}")

    with contextlib.closing(DatasetWriter(out, Conditions(game=game.rom, atari=settings), action_count)) as writer:
        writer.add(readable())
    if len(skipped) == len(entries):
        raise InputError(f"No game of '{source}' can be read. {'; '.join(skipped[:5])}.")
    return Summary(**{**vars(describe_demos(out)), "skipped": skipped})
