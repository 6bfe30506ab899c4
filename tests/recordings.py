"""Small datasets made for tests. Nobody played them."""

import contextlib
import gzip
import io
import pickle
import sqlite3
from pathlib import Path

import ale_py
import gymnasium
import h5py
import numpy as np

from stampede.config.atari import Atari
from stampede.demos.dataset import DatasetWriter
from stampede.demos.games import Conditions, Recording


def cued_game(seed, steps=60, finished=True):
    """Each frame shows a block in one of four places, which is the action taken on seeing it."""
    cues = np.random.default_rng(seed).choice(4, steps + 1, p=[0.55, 0.25, 0.15, 0.05])
    frames = np.zeros((steps + 1, 84, 84), np.uint8)
    for frame, cue in zip(frames, cues, strict=True):
        frame[36:48, 4 + 20 * cue : 16 + 20 * cue] = 255
    no = np.zeros(steps, bool)
    return Recording(frames, cues[:-1], np.float32(cues[:-1] == 1) * 4, np.arange(steps) == 29, no, finished, "script")


def write_dataset(path, games, rom="breakout", actions=4, **settings):
    with contextlib.closing(
        DatasetWriter(Path(path), Conditions(game=rom, atari=Atari(**settings)), actions)
    ) as writer:
        writer.add(games)
    return Path(path)


def collection_game(rows=20, lost_at=9):
    """Row i has image i, action i % 4 and reward i. Four rows fill the stack at the start and after a lost life."""
    number = np.arange(rows)
    is_played = (number >= 4) & ((number <= lost_at) | (number > lost_at + 4))
    table = {
        "actions": np.uint8(number % 4 * is_played),
        "rewards": np.float32(number * is_played),
        "terminal": np.uint8((number == lost_at) | (number == rows - 1)),
        "lives": np.int32(2 - (number >= lost_at) - (number == rows - 1)),
        "size": rows,
    }
    return np.broadcast_to(np.uint8(number)[:, None, None], (rows, 84, 84)), table


def _as_atari_py(state):
    """atari-py's states lack the fifth number of ale-py's, and the generator after the cycle."""
    cycle_ends = state.index(b"System") + len(b"System") + 4
    generator = 4 + int.from_bytes(state[cycle_ends : cycle_ends + 4], "little")
    kept = state[:16] + state[20:cycle_ends] + state[cycle_ends + generator :]
    return np.frombuffer(kept[:3000].ljust(3000), np.uint8)


def emulated_game(rows=120):
    """Random moves in ale-py's Breakout, with its state at each row."""
    gymnasium.register_envs(ale_py)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("BreakoutNoFrameskip-v4"), noop_max=0)
    env.reset(seed=0)
    for action in 1, 2, 2:  # so that no replay from the game's start can match it
        env.step(action)
    actions = np.uint8(np.random.default_rng(0).integers(4, size=rows) * (np.arange(rows) >= 4))
    images = []
    rewards = []
    states = []
    for action in actions:
        image, reward, *_ = env.step(action)
        images.append(image)
        rewards.append(reward)
        states.append(_as_atari_py(env.unwrapped.ale.cloneState(include_rng=True).serialize()))
    table = {"actions": actions, "rewards": np.float32(rewards), "full_state": np.stack(states), "size": rows}
    return np.stack(images), table | {"terminal": np.zeros(rows, np.uint8), "lives": np.full(rows, 5, np.int32)}


def write_collection(path, games, env="BreakoutNoFrameskip-v4"):
    """In the layout of atari_human_demo. Return each game's pickle and archive."""
    files = []
    Path(path).mkdir()
    with contextlib.closing(sqlite3.connect(Path(path, "demo.db"))) as database, database:
        database.execute(
            "CREATE TABLE demo_samples (datetime_collected, hostname, env_id, frameskip, total_reward, memory_size)"
        )
        for number, (images, table) in enumerate(games):
            folder = Path(path, "data", "host", f"2020_{number}")
            content = io.BytesIO()
            folder.mkdir(parents=True)
            with h5py.File(content, "w") as file:
                file["images"] = images
            files.append((folder / f"{env}.pkl", folder / f"{env}-images.h5.gz"))
            files[-1][0].write_bytes(pickle.dumps(table, 4))
            files[-1][1].write_bytes(gzip.compress(content.getvalue()))
            row = folder.name, "host", env, 4, float(table["rewards"].sum()), len(images)
            database.execute("INSERT INTO demo_samples VALUES (?, ?, ?, ?, ?, ?)", row)
    return files
