"""The frame ring: each frame stored once, packed.

Each actor has a *lane* with one writer. A lane's slots are numbered from 0 for ever; those from
OLDEST up to COUNT are live, slot n at position n % length. Frame bytes go in pages, and a freed page
is reused before a new one is touched, so memory follows the live data. A writer moves OLDEST before
it overwrites anything, and a reader looks at OLDEST again after copying.

counters    int64   [lane, column]
slots       SLOT    [lane, position]
priorities  float32 [lane, position]
free_pages  int64   [lane, page]
data        uint8   [lane, page · byte]
"""

import numpy as np

from stampede.kernels.atomics import fence
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import ZEROS, copy
from stampede.kernels.simd import BYTE_LANES, prefetch

# Columns of a lane's counters.
COUNT, OLDEST, CURSOR, ROOM, FREE_PAGES, NEW_PAGE, ADDED = range(7)

# Flags of a slot. A FINAL slot holds only the observation that follows a truncation.
FIRST = 1
TERMINATED = 2
TRUNCATED = 4
FINAL = 8

SLOT = np.dtype(
    [("start", "i8"), ("size", "i4"), ("action", "i4"), ("reward", "f4"), ("flags", "u1"), ("age", "u1")], align=True
)
FRAMES_PER_PAGE = 16
_AHEAD = 2  # rows of a batch
_PREFETCHED_BYTES = 1024  # of a frame. The processor sees for itself how a longer one goes on


@inlined
def _evict(counters: np.ndarray, slots: np.ndarray, free_pages: np.ndarray, page_size: int) -> None:
    oldest = counters[OLDEST]
    counters[OLDEST] = oldest + 1
    fence()
    page = slots[oldest % len(slots)]["start"] // page_size
    if page != slots[(oldest + 1) % len(slots)]["start"] // page_size:
        free_pages[counters[FREE_PAGES]] = page
        counters[FREE_PAGES] += 1


@kernel
def append(
    counters: np.ndarray,
    slots: np.ndarray,
    priorities: np.ndarray,
    free_pages: np.ndarray,
    data: np.ndarray,
    encoded: np.ndarray,
    action: int,
    reward: float,
    flags: int,
    age: int,
    priority: float,
) -> None:
    """Add a slot to one lane, whose arrays these are, making room first."""
    page_size = len(data) // len(free_pages)
    count = counters[COUNT]
    if count - counters[OLDEST] == len(slots):
        _evict(counters, slots, free_pages, page_size)
    needed = max(len(encoded), 1)  # so that a slot's start always lies inside its page
    if counters[ROOM] < needed:
        while counters[FREE_PAGES] == 0 and counters[NEW_PAGE] == len(free_pages):
            _evict(counters, slots, free_pages, page_size)
        if counters[FREE_PAGES]:
            counters[FREE_PAGES] -= 1
            page = free_pages[counters[FREE_PAGES]]
        else:
            page = counters[NEW_PAGE]
            counters[NEW_PAGE] += 1
        counters[CURSOR] = page * page_size
        counters[ROOM] = page_size
    start = counters[CURSOR]
    copy(encoded, data[start : start + len(encoded)])
    counters[CURSOR] += needed
    counters[ROOM] -= needed
    slot = slots[count % len(slots)]
    slot["start"] = start
    slot["size"] = len(encoded)
    slot["action"] = action
    slot["reward"] = reward
    slot["flags"] = flags
    slot["age"] = age
    priorities[count % len(slots)] = priority
    fence()
    counters[COUNT] = count + 1


@kernel
def append_steps(
    counters: np.ndarray,
    slots: np.ndarray,
    priorities: np.ndarray,
    free_pages: np.ndarray,
    data: np.ndarray,
    column: int,
    frames: tuple[np.ndarray, np.ndarray],
    finals: tuple[np.ndarray, np.ndarray],
    firsts: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    new_priorities: np.ndarray,
) -> None:
    """Add one column of a rollout. `frames` and `finals` are packed bytes with [time, actor, frame, 2] spans."""
    newest = frames[1].shape[2] - 1
    for t in range(len(actions)):
        first = firsts[t, column] or counters[COUNT] == 0
        age = 0 if first else min(slots[(counters[COUNT] - 1) % len(slots)]["age"] + 1, newest)
        flags = FIRST * first + TERMINATED * terminated[t, column] + TRUNCATED * truncated[t, column]
        start, size = frames[1][t, column, newest]
        frame = frames[0][start : start + size]
        reward = np.float64(rewards[t, column])
        priority = np.float64(new_priorities[t, column])
        append(counters, slots, priorities, free_pages, data, frame, actions[t, column], reward, flags, age, priority)
        if truncated[t, column]:
            start, size = finals[1][t, column, newest]
            frame = finals[0][start : start + size]
            append(counters, slots, priorities, free_pages, data, frame, 0, 0.0, FINAL, min(age + 1, newest), 0.0)
    counters[ADDED] += len(actions)


@inlined
def _gather(
    slots: np.ndarray,
    data: np.ndarray,
    frame_size: int,
    number: int,
    zero_fill: bool,
    batch: np.ndarray,
    cursor: int,
    stack: np.ndarray,
) -> int:
    """Copy an observation's packed frames to `batch` at the cursor, and return the new cursor.

    This stays in bounds even on a slot that is being overwritten; the caller then discards the result.
    """
    age = slots[number % len(slots)]["age"]
    for frame in range(len(stack)):
        back = len(stack) - 1 - frame
        slot = slots[(number - min(back, age)) % len(slots)]
        size = min(slot["size"], frame_size)
        copy(data[min(slot["start"], len(data) - size) :], batch[cursor : cursor + size])
        stack[frame, 0] = cursor
        stack[frame, 1] = ZEROS if back > age and zero_fill else size
        cursor += size
    return cursor


@inlined
def _window(slots: np.ndarray, number: int, count: int, rewards: np.ndarray) -> tuple[int, bool]:
    """Fill in up to len(rewards) rewards. Return how many, or 0 for an unusable window, and if it terminated."""
    rewards[:] = 0
    for step in range(len(rewards)):
        slot = slots[(number + step) % len(slots)]
        rewards[step] = slot["reward"]
        if slot["flags"] & TERMINATED:
            return step + 1, True
        following = number + step + 1
        # A game that starts with no ending before it follows a resume that could not restore the last.
        if slot["flags"] & FINAL or following >= count or slots[following % len(slots)]["flags"] & FIRST:
            return 0, False
        if slot["flags"] & TRUNCATED:
            return step + 1, False
    return len(rewards), False


@inlined
def _uniform(state: np.ndarray) -> float:
    """SplitMix64: the caller's generator seeds it, so it has no state to save."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@inlined
def _draw(
    spans: np.ndarray, priorities: np.ndarray, ceiling: float, seed: np.ndarray, places: np.ndarray, drawn: np.ndarray
) -> bool:
    """Fill `places` with live slots and `drawn` with their priorities, or return False if there seem to be none.

    A uniform draw is kept with chance priority ÷ ceiling. That is exactly proportional, and needs no
    tree that writers would have to lock. A ceiling of 0 keeps every draw.
    """
    longest = 0
    for lane in range(len(spans)):
        longest = max(longest, spans[lane, 1] - spans[lane, 0])
    row = draws = 0
    while row < len(places):
        draws += 1
        if not longest or draws > 1_000_000 * (row + 1):
            return False
        lane = int(_uniform(seed) * len(spans))
        number = spans[lane, 0] + int(_uniform(seed) * longest)
        if number < spans[lane, 1]:
            # Every draw is written, since a branch would have to wait for its priority to arrive from memory.
            priority = priorities[lane, number % priorities.shape[1]]
            places[row, 0] = lane
            places[row, 1] = number
            drawn[row] = priority
            row += not _uniform(seed) * ceiling > priority
    return True


@inlined
def _prefetch_frames(slots: np.ndarray, data: np.ndarray, newest: int, count: int) -> None:
    for number in range(newest + 1 - count, newest + 1):
        slot = slots[number % len(slots)]
        for offset in range(0, min(slot["size"], _PREFETCHED_BYTES) + BYTE_LANES, BYTE_LANES):
            prefetch(data, slot["start"] + offset)


@inlined
def _prefetch_rows(slots: np.ndarray, data: np.ndarray, places: np.ndarray, stack: int, steps: int) -> None:
    """Replay outgrows every cache, so later rows are fetched meanwhile: their slots first, then their frames."""
    lane, number = places[min(2 * _AHEAD, len(places) - 1)]
    for step in range(1 - stack, steps + 2, 2):
        prefetch(slots[lane], (number + step) % slots.shape[1])
    lane, number = places[min(_AHEAD, len(places) - 1)]
    _prefetch_frames(slots[lane], data[lane], number, stack)
    _prefetch_frames(slots[lane], data[lane], number + steps, min(stack, steps))


@kernel
def sample(
    counters: np.ndarray,
    slots: np.ndarray,
    priorities: np.ndarray,
    data: np.ndarray,
    frame_size: int,
    zero_fill: bool,
    ceiling: float,
    seed: np.ndarray,
    spans: np.ndarray,
    places: np.ndarray,
    frames: np.ndarray,
    observations: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    lengths: np.ndarray,
    terminated: np.ndarray,
    next_observations: np.ndarray,
    drawn_priorities: np.ndarray,
) -> bool:
    """Fill a batch from all lanes, or return False if they hold next to nothing usable.

    Packed frames go to `frames`, and the two arrays of observations get their spans.
    """
    length = slots.shape[1]
    for lane in range(len(slots)):
        spans[lane, 0] = counters[lane, OLDEST]
        spans[lane, 1] = counters[lane, COUNT]
    fence()
    stack = observations.shape[1]
    steps = rewards.shape[1]
    row = unusable = cursor = end = 0
    while row < len(actions):
        if unusable > 1000 + 100 * len(actions):
            return False
        if not _draw(spans, priorities, ceiling, seed, places[row:], drawn_priorities[row:]):
            return False
        for drawn in range(row, len(actions)):
            _prefetch_rows(slots, data, places[drawn:], stack, steps)
            lane, number = places[drawn]
            own = slots[lane]
            earliest = number - own[number % length]["age"]
            lengths[row], terminated[row] = _window(own, number, spans[lane, 1], rewards[row])
            if lengths[row]:
                actions[row] = own[number % length]["action"]
                end = _gather(own, data[lane], frame_size, number, zero_fill, frames, cursor, observations[row])
                following = number if terminated[row] else number + lengths[row]
                end = _gather(own, data[lane], frame_size, following, zero_fill, frames, end, next_observations[row])
            fence()
            if lengths[row] and earliest >= counters[lane, OLDEST]:
                places[row, 0] = lane
                places[row, 1] = number
                drawn_priorities[row] = drawn_priorities[drawn]
                row = row + 1
                cursor = end
            else:
                unusable += 1
    return True
