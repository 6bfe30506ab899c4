import numpy as np
import pytest

from stampede.ops.standardizer import Standardizer


def observed():
    """With γ = 0.5, actor 2's sums are 8, 4, 2 and, after an ending, 6. Their mean is 5, and their variance 5."""
    standardizer = Standardizer(3)
    actor = np.array([2])
    standardizer.observe(actor, np.array([[8.0], [0]]), np.array([[0.5], [0.5]]))
    standardizer.observe(actor, np.array([[0.0], [6]]), np.array([[0], [0.5]]))
    return standardizer


def test_rewards_by_hand():
    rewards = observed()(np.array([3.0, 3]), np.array([0.8, 0]))
    assert rewards == pytest.approx(np.array([3 - 0.2 * 5, 3 - 5]) / (0.5 * 5**0.5))


def test_every_return_is_shifted_and_scaled_alike():
    """So no policy overtakes another, not even by ending its game sooner."""
    standardizer = observed()
    for rewards in [1.0], [0.0, 0, 4], [2.0, -1, 0, 0, 7]:
        discounts = np.append(np.full(len(rewards) - 1, 0.9), 0)
        powers = 0.9 ** np.arange(len(rewards))
        changed = standardizer(np.array(rewards), discounts) @ powers
        assert 5 + 0.5 * 5**0.5 * changed == pytest.approx(rewards @ powers)


def test_a_first_reward_is_not_blown_up():
    standardizer = Standardizer(1)
    standardizer.observe(np.array([0]), np.zeros((50, 1)), np.full((50, 1), 0.99))
    assert standardizer(np.ones(1), np.ones(1)) == pytest.approx(1 / 0.3)


def test_a_state_goes_on_alike():
    first = observed()
    second = Standardizer(3)
    second.set_state(first.get_state())
    for each in first, second:
        each.observe(np.array([2]), np.ones((3, 1)), np.full((3, 1), 0.5))
    assert first(np.ones(1), np.zeros(1)) == second(np.ones(1), np.zeros(1))
