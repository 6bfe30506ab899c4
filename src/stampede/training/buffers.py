"""Builds a run's replay buffers, and refuses those that memory cannot hold."""

import math

import numpy as np

from stampede.errors import InputError
from stampede.machine import usable_memory
from stampede.replay.buffer import FrameFormat, ReplayBuffer, bookkeeping_bytes
from stampede.replay.episodes import EpisodeBuffer, Past
from stampede.settings.config import Config, Replay


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def memory_left(needed: int) -> int:
    usable = usable_memory()
    if needed > usable:
        raise InputError(
            f"Workers, rollouts and weights need {_gigabytes(needed)} of memory, and {_gigabytes(usable)} is free. "
            "Lower workers, actors, rollout or the network's size."
        )
    return usable - needed


def _frame_allowance(settings: Replay, bytes_per_frame: float, memory: int, remedy: str) -> int:
    """The memory that frames may take. A busier level evicts old frames rather than outgrow it."""
    bookkeeping = bookkeeping_bytes(settings.capacity)
    most = settings.max_bytes or math.inf
    needed = bookkeeping + min(most, settings.capacity * bytes_per_frame)
    allowed = int(0.8 * memory)
    if needed > allowed:
        raise InputError(
            f"A replay of {settings.capacity:,} transitions needs {_gigabytes(needed)} of memory, and "
            f"{_gigabytes(allowed)} is free for it. Lower {remedy}."
        )
    return int(min(most, allowed - bookkeeping))


def build_replay(config: Config, layout: FrameFormat, frames: np.ndarray, memory: int) -> ReplayBuffer | None:
    if config.replay is None:
        return None
    remedy = "replay.capacity or replay.max_bytes"
    most_bytes = _frame_allowance(config.replay, layout.stored_bytes(frames), memory, remedy)
    return ReplayBuffer(config.replay, config.actors, layout, most_bytes)


def build_past(
    config: Config, layout: FrameFormat, frames: np.ndarray, bookmark: np.ndarray, memory: int
) -> Past | None:
    imitation, refresher = config.imitation, config.refresher
    if imitation is None:
        return None
    settings = Replay(**imitation.model_dump(include={"capacity", "priority_exponent", "importance_exponent"}))
    memory //= 3 if refresher else 1
    most_bytes = _frame_allowance(settings, layout.stored_bytes(frames), memory, "imitation.capacity")
    lanes = config.actors + bool(refresher and refresher.one_buffer)
    entries = ReplayBuffer(settings, lanes, layout, most_bytes)
    if refresher is None:
        return Past(EpisodeBuffer(entries, layout.stack), None)
    bookmark_layout = FrameFormat(bookmark.shape, 1, False, bookmark)
    bookmarks = ReplayBuffer(Replay(capacity=settings.capacity), lanes, bookmark_layout, most_bytes)
    r = None if refresher.one_buffer else EpisodeBuffer(ReplayBuffer(settings, 1, layout, most_bytes), layout.stack)
    return Past(EpisodeBuffer(entries, layout.stack, bookmarks), r)
