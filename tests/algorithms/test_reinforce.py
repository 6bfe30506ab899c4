import numpy as np
import pytest
import torch
from harness import Rig, rows, train
from probes import Counting, Delayed

from stampede.config.schedule import Horizon
from stampede.networks.trunks import PerceptronTrunk
from stampede.optim.outbox import Outbox, PushingLearner


def test_returns_are_standardised_and_may_restart_at_each_reward():
    for restarts, returns in (False, [0.25, 0.5, -1, -2]), (True, [0.5, 1, -1, -2]):
        rig = Rig(Delayed, "reinforce", {"returns.gamma": 0.5, "algorithm.restart_at_reward": restarts})
        expected = (np.array(returns) - np.mean(returns)) / np.std(returns)
        assert rig.algorithm.advantages(np.array([0, 1, 0, -2.0])) == pytest.approx(expected)


@pytest.mark.parametrize("rewards", [[1.0], [0.0, 0.0, 0.0]])
def test_one_step_episodes_and_constant_returns_weigh_nothing(rewards):
    assert Rig(Delayed, "reinforce").algorithm.advantages(np.array(rewards)).tolist() == [0] * len(rewards)


def test_the_summed_gradient_is_that_of_the_joined_episodes_and_starts_again_from_zero():
    rig = Rig(Counting, "reinforce", {"algorithm.episodes": 2, "rollout": 6, "returns.gamma": 1})
    gradients = rig.role.learner.own.tensors[1]
    for _ in range(2):
        rollout = rig.collect()
        (loss,) = rig.algorithm.losses(rollout)
        loss.backward()
        found = gradients.clone()
        gradients.zero_()
        returns = torch.tensor([6.0, 5, 3] * 2)
        scores = rig.network(torch.from_numpy(rollout.observations[:-1, 0])).scores
        chosen = scores.log_softmax(1)[range(6), rollout.actions[:, 0]]
        (-(returns - returns.mean()) / returns.std(correction=0) * chosen).sum().backward()
        assert gradients.abs().max() > 0.01
        torch.testing.assert_close(found, gradients)
        gradients.zero_()


def test_a_worker_keeps_its_weights_for_n_episodes_and_then_takes_the_newest():
    rig = Rig(Delayed, "reinforce", {"algorithm.episodes": 2})
    own = rig.role.learner.own.weights
    rig.role.turn()
    before = own.copy()
    rig.parameters["weights"][:] += 0.5  # as by another worker
    rig.counters.add_update()
    for _ in range(4):
        rig.role.turn()
        assert (own == before).all()
    rig.role.turn()
    assert rig.counters.updates == 2
    assert (own == rig.parameters["weights"]).all()


def test_a_worker_acts_with_the_weights_that_the_server_answered_with(monkeypatch):
    rig = Rig(Delayed, "reinforce")
    learner = rig.role.learner
    outbox = Outbox(1, len(rig.parameters["weights"]))
    pushing = PushingLearner(outbox, True, learner.own, rig.parameters, rig.counters, learner._settings, Horizon(100))

    def answer(_):
        assert outbox.collect([0])[0].sum() == rig.network.actions
        rig.parameters["weights"][:] = 7
        rig.counters.set_elsewhere(updates=5)
        outbox.answer(0)

    monkeypatch.setattr("time.sleep", answer)
    pushing.apply(rig.network.scores.bias.sum(), follow=True)
    assert (pushing.version, learner.own.weights.min(), learner.own.tensors[1].abs().max()) == (5, 7, 0)


def test_the_running_reward():
    run = train(Delayed, "reinforce", runtime="local", steps=60)
    first, *later = [float(row["score"]) for row in rows(run.path / "games.csv")]
    expected = first * 0.99 ** len(later) + sum(0.01 * score * 0.99**age for age, score in enumerate(later[::-1]))
    assert float(rows(run.path / "metrics.csv")[-1]["running_reward"]) == pytest.approx(expected)


def test_acting_on_the_moved_pixels_alone_gives_the_same_features():
    trunk = PerceptronTrunk([100, 8], scale=1 / 255, layer_norm=False, difference=True)
    for parameter in trunk.parameters():
        torch.nn.init.normal_(parameter, generator=torch.manual_seed(0))
    frames = torch.from_numpy(255 * (np.random.default_rng(0).random((1, 2, 10, 10)) < 0.1).astype(np.uint8))
    with torch.no_grad():
        acting = trunk(frames)
    assert acting.any()
    torch.testing.assert_close(acting, trunk(frames))
