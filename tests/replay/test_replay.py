import multiprocessing
import time

import numpy as np
import pytest
from harness import random_frames
from hypothesis import given
from hypothesis import strategies as st

from stampede.config.schema import Replay
from stampede.envs.task import median_image
from stampede.replay.buffer import FrameFormat, ReplayBuffer

STACK = 3
PIXELS = 70


def new_buffer(capacity, lanes=1, zero_fill=False, most_bytes=10**9, **settings):
    frames = FrameFormat((STACK, PIXELS), STACK, zero_fill, np.full((1, PIXELS), 7, np.uint8))
    return ReplayBuffer(Replay(capacity=capacity, **settings), lanes, frames, most_bytes)


def frame(number):
    """Unique to its number; every fifth is too busy to store sparsely."""
    pixels = np.full(PIXELS, 7 if number % 5 else 200, np.uint8)
    pixels[-4:] = list(number.to_bytes(4, "little"))
    return pixels


def add(buffer, lane, observation, first, action, reward=0.0, terminated=False, truncated=False, final=None):
    fields = first, action, np.float32(reward), terminated, truncated
    final = observation if final is None else final
    buffer.add(np.array([lane]), observation[None, None], *(np.array([[each]]) for each in fields), final[None, None])


def play(buffer, lane, steps, random, zero_fill=False, begin=0):
    """Add random episodes, and return them whole. A transition's action is its number."""
    transitions = {}
    stack = None
    for number in range(begin, begin + steps):
        first = stack is None
        if first:
            stack = np.stack([frame(2 * number) * (not zero_fill)] * (STACK - 1) + [frame(2 * number)])
        following = np.concatenate([stack[1:], frame(2 * number + 1)[None]])
        ending = random.choice(["none", "life", "game", "cap"], p=[0.85, 0.05, 0.05, 0.05])
        transitions[number] = stack, number % 7, ending, following
        add(buffer, lane, stack, first, number, number % 7, ending in ("life", "game"), ending == "cap", following)
        stack = None if ending in ("game", "cap") else following
    return transitions


def check(batch, transitions, steps):
    observations = np.asarray(batch.observations)
    next_observations = np.asarray(batch.next_observations)
    for row, number in enumerate(batch.actions):
        assert (observations[row] == transitions[number][0]).all()
        rewards = []
        for later in range(number, number + steps):
            _, reward, ending, following = transitions[later]
            rewards.append(reward)
            if ending != "none":
                break
        assert batch.rewards[row].tolist() == rewards + [0] * (steps - len(rewards))
        assert (batch.lengths[row], batch.terminated[row]) == (len(rewards), ending in ("life", "game"))
        assert batch.terminated[row] or (next_observations[row] == following).all()


@given(st.integers(0, 1000), st.integers(10, 300), st.integers(1, 5), st.booleans(), st.sampled_from([0, 10**9]))
def test_samples_equal_what_happened_even_after_wrapping(seed, length, steps, zero_fill, most_bytes):
    random = np.random.default_rng(seed)
    buffer = new_buffer(200, 2, zero_fill, most_bytes)
    transitions = play(buffer, 0, length, random, zero_fill) | play(buffer, 1, 30, random, zero_fill, begin=1000)
    batch = buffer.sample(200, steps, 0.0, random)
    check(batch, transitions, steps)
    assert batch.actions.min() >= length - 100


def test_sampling_is_uniform_over_lanes_of_any_length_and_includes_terminals():
    buffer = new_buffer(1000, lanes=2)
    stack = np.stack([frame(1)] * STACK)
    for action in range(12):
        add(buffer, int(action >= 3), stack, True, action, terminated=True)
    batch = buffer.sample(12_000, 1, 0.0, np.random.default_rng(0))
    assert np.bincount(batch.actions) / 12_000 == pytest.approx([1 / 12] * 12, abs=0.01)
    assert batch.terminated.all()


def test_nothing_is_sampled_before_a_whole_window_or_across_a_fresh_start():
    buffer = new_buffer(100)
    stack = np.stack([frame(1)] * STACK)
    random = np.random.default_rng(0)
    assert buffer.sample(4, 1, 0.0, random) is None
    add(buffer, 0, stack, True, 0)
    add(buffer, 0, stack, True, 1)  # a resume without snapshots: the game before it never ended
    assert buffer.sample(4, 1, 0.0, random) is None
    add(buffer, 0, stack, False, 2)
    assert set(buffer.sample(20, 1, 0.0, random).actions) == {1}


def prioritised():
    buffer = new_buffer(100, priority_exponent=0.5)
    random = np.random.default_rng(0)
    for action in range(3):
        add(buffer, 0, np.stack([frame(1)] * STACK), True, action, terminated=True)
    batch = buffer.sample(50, 1, 0.0, random)
    buffer.prioritise(batch, np.float32([1, 4, 25])[batch.actions])
    return buffer, random


def test_priorities_set_frequencies_and_weights():
    buffer, random = prioritised()
    add(buffer, 0, np.stack([frame(1)] * STACK), True, 3, terminated=True)  # takes the largest so far
    batch = buffer.sample(20_000, 1, 0.7, random)
    chances = np.array([1, 2, 5, 5]) / 13
    assert np.bincount(batch.actions) / 20_000 == pytest.approx(chances, abs=0.012)
    weights = (4 * chances) ** -0.7
    assert batch.weights == pytest.approx((weights / weights.max())[batch.actions], rel=1e-4)


def test_a_late_priority_skips_an_overwritten_slot():
    buffer, random = prioritised()
    late = buffer.sample(8, 1, 0.0, random)
    play(buffer, 0, 120, random)
    before = buffer.get_state()["priorities"].copy()
    buffer.prioritise(late, np.zeros(8, np.float32))
    assert (buffer.get_state()["priorities"] == before).all()


def test_a_byte_limit_evicts_early_and_is_never_exceeded():
    buffer = new_buffer(10_000, most_bytes=20_000)
    random = np.random.default_rng(0)
    transitions = play(buffer, 0, 3000, random)
    (oldest, count) = buffer.spans[0]
    frame_bytes = buffer.bytes_used - 28 * buffer.spans[0, 1]
    assert 300 < count - oldest < 1500
    assert frame_bytes <= 20_000
    check(buffer.sample(100, 3, 0.0, random), transitions, 3)


def test_pong_frames_take_under_a_tenth_of_their_size():
    frames = random_frames("pong", 400)[:, -1:]
    assert FrameFormat((4, 84, 84), 4, False, median_image(frames)).pack_frames(frames)[1][:, 1].mean() < 700


def overwrite_quickly(buffer, seconds):
    number = 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        numbers = range(number, number + 500)
        stacks = np.stack([[frame(max(each - back, 0)) for back in (2, 1, 0)] for each in numbers])[:, None]
        column = np.array(numbers)[:, None]
        no = np.zeros((500, 1), bool)
        buffer.add(np.array([0]), stacks, column == 0, column, np.float32(column), no, no, stacks)
        number += 500


@pytest.mark.slow
def test_a_reader_never_sees_a_slot_that_another_process_is_overwriting():
    buffer = new_buffer(100)
    random = np.random.default_rng(0)
    checked = 0
    writer = multiprocessing.get_context("spawn").Process(target=overwrite_quickly, args=(buffer, 1.5))
    writer.start()
    while writer.is_alive():
        batch = buffer.sample(2000, 1, 0.0, random) if buffer.added > 500 else time.sleep(0.01)
        if batch is not None:
            numbers = np.asarray(batch.observations)[:, :, -4:].copy().view("<u4")[..., 0]
            assert (numbers == batch.actions[:, None] - [2, 1, 0]).all()
            assert (batch.rewards[:, 0] == batch.actions).all()
            checked += 1
    assert writer.exitcode == 0
    assert checked
