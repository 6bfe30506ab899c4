"""DQN's options against values worked by hand, and the compiled gradients against autograd."""

import numpy as np
import pytest
import torch
from harness import Rig, solves, train
from probes import Catch, Counting, Delayed
from recipes import RECIPES

import stampede
from stampede.ops.losses import quantile_huber

PLAIN = {
    "runtime": "local",
    "actors": 1,
    "rollout": 7,
    "network.dueling": False,
    "optimizer.average": 0,
    "replay": {"warmup": 1000, "priority_exponent": 0},
    "algorithm": {"n_step": 1, "double": False, "action_gap": 0},
}


def constant(network, outputs):
    network.scores.weight.data.zero_()
    network.scores.bias.data[:] = torch.tensor(outputs).flatten()


def first_step(target, online, action, quantiles=0, gamma=0.5, **settings):
    """The algorithm, and a batch of `Counting`'s first step: reward 1, and the game goes on."""
    given = {"algorithm": PLAIN["algorithm"] | settings, "network.quantiles": quantiles, "returns.gamma": gamma}
    rig = Rig(Counting, "dqn-fast", PLAIN | given)
    rollout = rig.collect()
    rollout.actions[:] = action
    rig.role.learn(rollout)
    constant(rig.algorithm.context.target, target)
    constant(rig.network, online)
    batches = (rig.shared.replay.sample(1, 1, 0.0, np.random.default_rng(seed)) for seed in range(100))
    return rig.algorithm, next(batch for batch in batches if np.asarray(batch.observations)[0, 0] == 0)


def test_the_quantile_loss_by_hand():
    # τ = ¼: errors 0.5 and 3 give ¼·(0.125 + 2.5)/2.  τ = ¾: errors −0.5 and 2 give (¼·0.125 + ¾·1.5)/2.
    loss = quantile_huber(torch.tensor([[0.0, 1]]), torch.tensor([[0.5, 3]]))
    assert loss.tolist() == pytest.approx([0.328125 + 0.578125])


@pytest.mark.parametrize(("double", "expected"), [(False, [0.5, 3]), (True, [1, 2])])
def test_quantile_targets_are_those_of_the_action_with_the_best_mean(double, expected):
    algorithm, batch = first_step([[0.0, 2], [-1, 4]], [[5.0, 5], [0, 1]], 1, quantiles=2, double=double)
    assert algorithm.targets(batch).tolist() == [expected]
    assert double or algorithm.loss(batch).item() == pytest.approx(0.90625)


@pytest.mark.parametrize(("steps", "gamma"), [(14, 1 - (0.98 * 0.5) ** 0.5), (3, 0.5)])
def test_gamma_follows_its_schedule(steps, gamma):
    """The rollout has played 7 steps."""
    algorithm, batch = first_step([0.0, 10], [0.0, 0], 0, gamma=f"0.02 to 0.5 by {steps} saturating")
    assert algorithm.targets(batch) == pytest.approx([1 + 10 * gamma])


@pytest.mark.parametrize(("steps", "alpha"), [(14, 0.8), (3, 0.9)])
def test_the_action_gap_follows_its_schedule(steps, alpha):
    """After 7 of 14 steps, 1 − α is √(0.4·0.1). The action is 10 below the best, so δ = 1 − 10α."""
    settings = {"action_gap": f"0.6 to 0.9 by {steps} saturating", "loss": "squared"}
    algorithm, batch = first_step([0.0, 0], [0.0, 10], 0, **settings)
    assert algorithm.loss(batch).item() == pytest.approx((1 - 10 * alpha) ** 2 / 2)


# Some actions start below a probability of 0.3, and the entropy's gradient is too large to miss.
LOPSIDED = {"network.init": "orthogonal", "network.head_gain": 3, "algorithm.entropy_weight": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("dqn-fast", {}),
        ("dqn-fast", {"algorithm.loss": "squared", "algorithm.reduction": "sum", "network.dueling": False}),
        ("dqn-fast", {"network.quantiles": 16}),
        ("dqn-fast", {"network.quantiles": 3}),
        ("a3c", {}),
        ("a3c", {"network.lstm": 256}),
        ("a3c", {"network.lstm": 256, "algorithm.actors_per_update": 2}),
        ("a2c", {"network.trunk": "nips", "network.head_gain": 30}),
        ("ga3c", {**LOPSIDED, "algorithm.probability_floor": 0.3}),
        ("ga3c", {**LOPSIDED, "algorithm.probability_floor": 0, "algorithm.probability_offset": 0.1}),
        ("ga3c", {**LOPSIDED, "algorithm.probability_floor": 0.3, "algorithm.probability_offset": 0.1}),
        ("ga3c-shuffled", {"algorithm.pool": 20, "algorithm.batch": 8}),
        ("async-q", {}),
        (
            "async-q",
            {
                "algorithm.n_step": True,
                "algorithm.reduction": "mean",
                "algorithm.actors_per_update": 0,
                "network.dueling": True,
            },
        ),
        ("async-sarsa", {}),
    ],
    ids=str,
)
def test_compiled_gradients_equal_those_of_the_losses(preset, settings):
    if preset == "dqn-fast":
        settings = {
            **settings,
            "replay.warmup": 0,
            "algorithm.batch": 8,
            "algorithm.update_every": 8,
            "network.head_gain": 5,
        }
    results = []
    for method in "updates", "losses":
        rig = Rig(Catch, preset, {**settings, "runtime": "local", "actors": 2, "rollout": 12})
        for loss in getattr(rig.algorithm, method)(rig.collect()):
            assert (loss is None) == (method == "updates")
            if loss is not None:
                loss.backward()
        results.append((rig.role.learner.own.tensors[1], rig.counters.metrics.sums()))
    (compiled, compiled_metrics), (expected, metrics) = results
    assert expected.abs().max() > 0.01
    assert (compiled - expected).abs().max() < 1e-5 * expected.abs().max()
    assert compiled_metrics == pytest.approx(metrics, rel=1e-5)


def test_quantiles_and_an_action_gap_learn():
    settings = {"network.quantiles": 8, "algorithm.action_gap": 0.9}
    assert solves(train(Delayed, "fast", RECIPES["fast"] | settings, runtime="local", steps=6000), Delayed)


def test_other_methods_refuse_quantiles():
    with pytest.raises(stampede.InputError, match="learns no quantiles"):
        train(Delayed, "pqn", {"network.quantiles": 8}, runtime="local")
