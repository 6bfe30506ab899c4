"""A replay buffer in shared memory. `kernels.replay` describes how it stores frames."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stampede.config.schema import Replay
from stampede.frames import FrameFormat, Observations
from stampede.kernels import replay as kernels
from stampede.kernels.atomics import observe
from stampede.kernels.replay import ADDED, COUNT, FINAL, OLDEST, TERMINATED
from stampede.util.errors import InputError
from stampede.util.machine import gigabytes
from stampede.util.shared import SharedArrays

SHORTEST_LANE = 64  # room for the deepest stack and the longest n-step window
_SLOT_BYTES = kernels.SLOT.itemsize + 4  # with its priority
_LEAST_SHARE = 0.1
_SIZES_KEPT = 2  # of batches: LiDER draws two in turn, and DQfD passes through dozens as its share fades


class Batch(NamedTuple):
    places: np.ndarray  # [batch, 2]: lane and slot number
    observations: Any  # `Frames`, or the array that they stand for
    actions: np.ndarray
    rewards: np.ndarray  # [batch, n], raw, zero beyond the length
    lengths: np.ndarray  # steps from the observation to the next observation
    terminated: np.ndarray
    next_observations: Any  # arbitrary where terminated
    weights: np.ndarray | None  # importance weights, if prioritised
    recorded: int = 0  # how many of the last transitions come from demonstrations
    action_gap: float = 0.0  # α, where `DQN.targets` is to apply it: for a loss of the user's own


def frame_allowance(settings: Replay, bytes_per_frame: float, memory: int, remedy: str) -> int:
    """The memory that frames may take. A busier level evicts old frames rather than outgrow it.

    `max_bytes` accepts such evictions, so a small machine may then have less, down to a share of it.
    """
    bookkeeping = settings.capacity * _SLOT_BYTES
    most = settings.max_bytes or math.inf
    needed = bookkeeping + min(_LEAST_SHARE * most, settings.capacity * bytes_per_frame)
    allowed = int(0.8 * memory)
    if needed > allowed:
        raise InputError(
            f"A replay of {settings.capacity:,} transitions needs {gigabytes(needed)} of memory, and "
            f"{gigabytes(allowed)} is free for it. Lower {remedy}."
        )
    return int(min(most, allowed - bookkeeping))


class ReplayBuffer:
    """Any process may sample. Only one may add to a given actor's lane."""

    def __init__(self, settings: Replay, lanes: int, frames: FrameFormat, most_bytes: int) -> None:
        self.settings = settings
        self.format = frames
        self._reference = frames.reference_bytes
        length = max(settings.capacity // lanes, SHORTEST_LANE)
        page_size = kernels.FRAMES_PER_PAGE * len(self._reference)
        enough_pages = math.ceil(length / kernels.FRAMES_PER_PAGE) + 2
        fewest_pages = SHORTEST_LANE // kernels.FRAMES_PER_PAGE + 2
        pages = max(min(enough_pages, most_bytes // lanes // page_size), fewest_pages)
        self._shared = SharedArrays(
            {
                "counters": ((lanes, 16), np.int64),
                "slots": ((lanes, length), kernels.SLOT),
                "priorities": ((lanes, length), np.float32),
                "free_pages": ((lanes, pages), np.int64),
                "data": ((lanes, pages * page_size), np.uint8),
                "ceilings": ((lanes,), np.float32),
                "smallest_rewards": ((lanes,), np.float32),
            }
        )
        self._shared["ceilings"][:] = 1
        self._shared["smallest_rewards"][:] = np.inf
        self._batches: dict[tuple[int, int], Batch] = {}

    @property
    def added(self) -> int:
        """Transitions ever added."""
        return int(self._shared["counters"][:, ADDED].sum())

    @property
    def smallest_reward(self) -> float:
        """The least magnitude above 0 that `note_rewards` has been given; infinite until then."""
        return float(self._shared["smallest_rewards"].min())

    @property
    def spans(self) -> np.ndarray:
        """Each lane's live slots: [lane, (oldest, count)]."""
        return self._shared["counters"][:, [OLDEST, COUNT]]

    @property
    def size(self) -> int:
        return int(np.diff(self.spans).sum())

    @property
    def frame_bytes(self) -> int:
        return len(self._reference)

    @property
    def bytes_used(self) -> int:
        pages = int(self._shared["counters"][:, kernels.NEW_PAGE].sum())
        slots = int(np.minimum(self.spans[:, 1], self._shared["slots"].shape[1]).sum())
        return pages * kernels.FRAMES_PER_PAGE * len(self._reference) + slots * _SLOT_BYTES

    def warm_up(self) -> None:
        """Compile or load the kernels on a scratch buffer."""
        scratch = ReplayBuffer(Replay(capacity=100), 1, self.format, 0)
        frames = self.format.allocate(1)[None]
        zeros = np.zeros((1, 1), np.int64)
        scratch.add(zeros[0], frames, zeros == 0, zeros, zeros.astype(np.float32), zeros == 0, zeros != 0, frames)
        scratch.sample(1, 1, 0.0, np.random.default_rng(0))

    def _lane(self, lane: int) -> tuple[Any, Any, Any, Any, Any]:
        shared = self._shared
        return (
            shared["counters"][lane],
            shared["slots"][lane],
            shared["priorities"][lane],
            shared["free_pages"][lane],
            shared["data"][lane],
        )

    def note_rewards(self, lanes: np.ndarray, rewards: np.ndarray) -> None:
        """They are [time, actor]."""
        smallest = self._shared["smallest_rewards"]
        smallest[lanes] = np.minimum(smallest[lanes], np.abs(rewards).min(0, where=rewards != 0, initial=np.inf))

    def _priorities(self, errors: np.ndarray) -> np.ndarray:
        return (errors + 1e-6) ** self.settings.priority_exponent

    def add(
        self,
        lanes: np.ndarray,
        observations: Observations,
        firsts: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        final_observations: Observations,
        errors: np.ndarray | None = None,
    ) -> None:
        """Add [time, actor] steps, at the largest priority so far unless their `errors` give a lower one."""
        priorities = np.full(actions.shape, self._shared["ceilings"].max())
        if errors is not None:
            np.fmin(priorities, self._priorities(errors), out=priorities)
        frames, finals = ((each.data, each.spans) for each in map(self.format.pack, (observations, final_observations)))
        for column, lane in enumerate(lanes.tolist()):
            kernels.append_steps(
                *self._lane(lane), column, frames, finals, firsts, actions, rewards, terminated, truncated, priorities
            )

    def add_run(self, lane: int, frames: Sequence[np.ndarray], actions: Sequence[int], values: Sequence[float]) -> None:
        """Add consecutive steps that need no successor, each with a value in place of a reward.

        Frames beyond the number of steps come first, and only complete the first step's stack.
        """
        arrays = self._lane(lane)
        priority = float(self._shared["ceilings"].max())
        extra = len(frames) - len(actions)
        for frame in frames[:extra]:
            kernels.append(*arrays, frame, 0, 0.0, FINAL, 0, 0.0)
        for frame, action, value in zip(frames[extra:], actions, values, strict=True):
            kernels.append(*arrays, frame, action, value, TERMINATED, self.format.stack - 1, priority)
        arrays[0][ADDED] += len(actions)

    def frame(self, lane: int, number: int) -> np.ndarray | None:
        """A slot's own frame, where that is a whole observation, or None if it has been overwritten."""
        counters, slots, _, _, data = self._lane(lane)
        start, size = slots[["start", "size"]][number % len(slots)].item()
        frame = np.asarray(self.format.stacks([data[start : start + size]]))
        return frame[0] if number >= observe(counters, OLDEST) else None

    def sample(
        self, size: int, steps: int, beta: float, random: np.random.Generator, uniformly: bool = False, newest: int = 0
    ) -> Batch | None:
        """Windows of up to `steps` steps, in buffers that the next call reuses. None while there are too few.

        `beta` is the exponent of the importance weights. With `newest`, about that many transitions are drawn from.
        """
        if (size, steps) not in self._batches:
            if len(self._batches) == _SIZES_KEPT:
                del self._batches[next(iter(self._batches))]
            frames = self.format.allocate(2 * size)
            self._batches[size, steps] = Batch(
                places=np.zeros((size, 2), np.int64),
                observations=frames[:size],
                actions=np.zeros(size, np.int64),
                rewards=np.zeros((size, steps), np.float32),
                lengths=np.zeros(size, np.int64),
                terminated=np.zeros(size, np.bool_),
                next_observations=frames[size:],
                weights=None,
            )
        batch = self._batches[size, steps]
        shared = self._shared
        priorities = np.empty(size, np.float32)
        ceiling = float(shared["ceilings"].max()) if self.settings.priority_exponent and not uniformly else 0.0
        counters = self._with_only_newest(newest) if newest else shared["counters"]
        filled = kernels.sample(
            counters, shared["slots"], shared["priorities"], shared["data"],
            self.frame_bytes, self.format.zero_fill, ceiling,
            random.bit_generator.random_raw(1), np.empty((len(shared["slots"]), 2), np.int64),
            batch.places, batch.observations.data, batch.observations.spans, batch.actions, batch.rewards,
            batch.lengths, batch.terminated, batch.next_observations.spans, priorities,
        )  # fmt: skip
        if newest and filled:  # the kernel saw a copy of the counters, and so no writer that overtook it
            lanes, numbers = batch.places.T
            oldest = shared["counters"][lanes, OLDEST]
            filled = bool(((oldest <= counters[lanes, OLDEST]) | (oldest <= numbers - self.format.stack)).all())
        if not (filled and ceiling and beta):
            return batch if filled else None
        # (N·P)^−β divided by its maximum in the batch: N and the sum of priorities cancel.
        return batch._replace(weights=(priorities.min() / priorities) ** np.float32(beta))

    def _with_only_newest(self, count: int) -> np.ndarray:
        counters = self._shared["counters"].copy()
        each = max(count // len(counters), SHORTEST_LANE)
        np.maximum(counters[:, OLDEST], counters[:, COUNT] - each, out=counters[:, OLDEST])
        return counters

    def prioritise(self, batch: Batch, errors: np.ndarray) -> None:
        """Set the priorities of a batch's transitions, skipping any that have been overwritten."""
        if not self.settings.priority_exponent:
            return
        lanes, numbers = batch.places.T
        live = (numbers >= self._shared["counters"][lanes, OLDEST]) & np.isfinite(errors)
        lanes = lanes[live]
        numbers = numbers[live]
        priorities = self._priorities(errors[live])
        if len(priorities) and priorities.max() > self._shared["ceilings"].max():
            np.maximum.at(self._shared["ceilings"], lanes, priorities)
        self._shared["priorities"][lanes, numbers % self._shared["slots"].shape[1]] = priorities

    def get_state(self) -> dict[str, Any]:
        """All but the slots and frames, which `segment` hands out piece by piece."""
        live = min(int(self.spans[:, 1].max()), self._shared["slots"].shape[1])
        return {
            "spans": self.spans,
            "added": self._shared["counters"][:, ADDED],
            "priorities": self._shared["priorities"][:, : live if self.settings.priority_exponent else 0],
            "ceilings": self._shared["ceilings"],
            "smallest_rewards": self._shared["smallest_rewards"],
        }

    def segment(self, spans: np.ndarray) -> dict[str, Any]:
        """The slots in [lane, (begin, end)], which must be live, with their encoded frames."""
        lanes = []
        for lane, (begin, end) in enumerate(spans.tolist()):
            slots = self._shared["slots"][lane].take(np.arange(begin, end), mode="wrap")
            data = self._shared["data"][lane]
            pieces = [data[start : start + size] for start, size in slots[["start", "size"]].tolist()]
            columns = {name: slots[name] for name in ("size", "action", "reward", "flags", "age")}
            lanes.append({"begin": begin, "frames": np.concatenate([data[:0], *pieces]), **columns})
        return {"lanes": lanes}

    def set_state(self, state: dict[str, Any], segments: Any) -> None:
        """Fill an empty buffer from `state` and an iterable of segments, oldest first."""
        counters = self._shared["counters"]
        if state["spans"].shape != self.spans.shape or not 0 <= state["spans"].min() <= state["spans"].max() < 2**60:
            raise ValueError("its replay does not fit")
        counters[:, OLDEST] = counters[:, COUNT] = state["spans"][:, 0]
        for segment in segments:
            for lane, saved in enumerate(segment["lanes"]):
                self._load_lane(lane, saved)
        if (counters[:, COUNT] != state["spans"][:, 1]).any():
            raise ValueError("replay segments are missing")
        counters[:, ADDED] = state["added"]
        self._shared["priorities"][:, : state["priorities"].shape[1]] = state["priorities"]
        self._shared["ceilings"][:] = state["ceilings"]
        self._shared["smallest_rewards"][:] = state["smallest_rewards"]

    def _load_lane(self, lane: int, saved: dict[str, Any]) -> None:
        arrays = self._lane(lane)
        sizes = saved["size"].astype(np.int64)
        skip = int(arrays[0][COUNT]) - saved["begin"]
        if (skip < 0 and len(sizes)) or (sizes < 0).any() or (sizes > len(self._reference)).any():
            raise ValueError("a replay segment does not fit")
        if saved["frames"].dtype != np.uint8 or saved["frames"].shape != (sizes.sum(),):
            raise ValueError("a replay segment lacks frames")
        kinds = {name: saved[name].dtype == kernels.SLOT[name] for name in ("action", "reward", "flags", "age")}
        if not all(kinds.values()) or any(saved[name].shape != sizes.shape for name in kinds):
            raise ValueError("a replay segment's columns do not fit")
        columns = (np.cumsum(sizes), sizes, saved["action"], saved["reward"], saved["flags"], saved["age"])
        for end, size, *fields in zip(*(column[max(skip, 0) :].tolist() for column in columns), strict=True):
            kernels.append(*arrays, saved["frames"][end - size : end], *fields, 1.0)  # type: ignore[call-arg]
