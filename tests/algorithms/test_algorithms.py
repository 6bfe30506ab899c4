"""Each algorithm's loss against a slow transcription of its formula, on rollouts from real actors."""

import numpy as np
import pytest
import torch
from harness import Rig
from probes import Catch, Counting, Delayed

SMALL = {"runtime": "local", "actors": 2, "rollout": 7, "returns.gamma": 0.5}


def outputs(network, observation):
    scores, values, _ = network.predict(np.float32([observation]))
    return scores[0].astype(float), float(values[0])


def log_softmax(scores):
    return scores - np.logaddexp.reduce(scores)


def n_step_returns(value):
    """For seven steps of `Counting`, in which game 0 terminates and game 1 is truncated on observation 13."""
    return [
        1 + 2 / 2 + 3 / 4,
        2 + 3 / 2,
        3,
        2.75 + value(13) / 8,
        3.5 + value(13) / 4,
        3 + value(13) / 2,
        1 + value(21) / 2,
    ]


def test_rollouts_record_boundaries_and_own_their_observations():
    rollout = Rig(Counting, "a3c", SMALL).collect()
    assert rollout.observations[:, 0, 0].tolist() == [0, 1, 2, 10, 11, 12, 20, 21]
    assert rollout.rewards[:, 1].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert np.flatnonzero(rollout.terminated[:, 0]).tolist() == [2]
    assert np.flatnonzero(rollout.truncated[:, 0]).tolist() == [5]
    assert np.flatnonzero(rollout.firsts[:, 0]).tolist() == [0, 3, 6]
    assert rollout.final_observations[5, 0, 0] == 13


def test_a_game_that_ends_with_a_rollout_starts_the_next():
    rig = Rig(Counting, "a3c", {**SMALL, "rollout": 3})
    rig.collect()
    assert rig.collect().firsts[:, 0].tolist() == [True, False, False]


@pytest.mark.parametrize(("preset", "reduce", "weight"), [("a3c", np.sum, 0.5), ("a3c-adam", np.mean, 1)])
def test_a3c_loss(preset, reduce, weight):
    rig = Rig(Counting, preset, SMALL)
    rollout = rig.collect()
    returns = n_step_returns(lambda observation: outputs(rig.network, [observation])[1])
    losses = list(rig.algorithm.losses(rollout))
    assert len(losses) == 2
    for actor, loss in enumerate(losses):
        terms = []
        for t in range(7):
            scores, value = outputs(rig.network, rollout.observations[t, actor])
            logs = log_softmax(scores)
            advantage = returns[t] - value
            terms.append(
                -advantage * logs[rollout.actions[t, actor]] + weight * advantage**2 + 0.01 * np.exp(logs) @ logs
            )
        assert loss.item() == pytest.approx(reduce(terms), rel=1e-4)


def test_transformed_bellman_returns():
    rig = Rig(Counting, "a3c-tb", {**SMALL, "returns.reward_constant": 2, "evaluation.every": 0})
    rollout = rig.collect()
    bellman = rig.algorithm.bellman
    next_values = rollout.next_values(rollout.values, rig.algorithm.value_of)
    expected = np.zeros((7, 2))
    for t in reversed(range(7)):
        following = next_values[t] if t in (5, 6) else expected[t + 1]
        expected[t] = bellman.squash(rollout.rewards[t] + 2 + 0.5 * (t != 2) * bellman.expand(following))
    assert rig.algorithm.returns(rollout, next_values, 1.0) == pytest.approx(expected, rel=1e-5)


def test_the_policy_term_leaves_the_value_head_alone_even_with_one_sample():
    rig = Rig(Counting, "a3c", {**SMALL, "rollout": 1, "algorithm.value_weight": 0})
    next(rig.algorithm.losses(rig.collect())).backward()
    assert not rig.network.value.weight.grad.any()
    assert rig.network.scores.weight.grad.any()


def test_lstm_training_replays_the_states_of_acting_and_bootstrapping_leaves_them():
    rig = Rig(Counting, "a3c", {**SMALL, "network.lstm": 256, "rollout": 4})
    rollout = rig.collect()
    carried = rollout.states[-1].copy()
    list(rig.algorithm.losses(rollout))
    rollout = rig.collect()
    assert carried.any()
    assert (rollout.states[0] == carried).all()
    assert not rollout.states[2].any()  # observation 20 starts a game
    unrolled = rollout.unroll(rig.network)
    assert unrolled.values.detach().numpy() == pytest.approx(rollout.values, abs=1e-5)
    assert rollout.final_states[1] == pytest.approx(unrolled.states[1].detach().numpy(), abs=1e-5)


def shake(network):
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=torch.manual_seed(0))


@pytest.mark.parametrize(("preset", "is_n_step"), [("async-q", False), ("async-q", True), ("async-sarsa", False)])
def test_value_losses_use_the_target_network(preset, is_n_step):
    rig = Rig(Counting, preset, {**SMALL, "actors": 8} | ({"algorithm.n_step": True} if is_n_step else {}))
    rollout = rig.collect()
    target = rig.algorithm.context.target
    shake(target)
    losses = [loss.item() for loss in rig.algorithm.losses(rollout)]
    observations = rollout.observations.copy()
    actions = rollout.actions.copy()
    actions = np.concatenate([actions, rig.collect().actions[:1]])  # with the action that really came next
    for actor, loss in enumerate(losses):
        candidates = []
        for unplayed in 0, 1:
            targets = n_step_returns(lambda observation: outputs(target, [observation])[1])
            if not is_n_step:
                for t, (reward, following) in enumerate(
                    zip([1, 2, 3] * 2 + [1], [1, 2, 3, 11, 12, 13, 21], strict=True)
                ):
                    scores, highest = outputs(target, [following])
                    taken = scores[unplayed if t == 5 else actions[t + 1, actor]]
                    targets[t] = reward + 0.5 * (t != 2) * (taken if preset == "async-sarsa" else highest)
            chosen = [outputs(rig.network, observations[t, actor])[0][actions[t, actor]] for t in range(7)]
            candidates.append(pytest.approx(np.sum(np.subtract(targets, chosen) ** 2), rel=1e-4))
        assert loss in candidates


def test_the_target_network_is_copied_on_schedule_for_all_workers():
    rig = Rig(Delayed, "async-q", {"workers": 2, "actors": 2, "algorithm.target_every": 20})
    initial = rig.parameters["target"].copy()
    for worker in rig.workers * 2:
        assert (rig.parameters["target"] == initial).all()
        worker.round()
    weights = rig.parameters["weights"].copy()
    for worker in rig.workers:
        learner = worker.roles[0].learner
        learner.pull()
        assert (learner.target.weights == weights).all()
    assert (weights != initial).any()


def test_ppos_first_minibatch_has_ratio_one():
    rig = Rig(Delayed, "ppo", {**SMALL, "algorithm.clip": 1e-5, "network.head_gain": 1})
    next(rig.algorithm.losses(rig.collect()))
    assert rig.counters.metrics.means()["clipped_share"] == 0
    rig.role.turn()
    assert rig.counters.metrics.means()["clipped_share"] > 0.5
    assert rig.counters.updates == 16


@pytest.mark.parametrize("lstm", [0, 4])
def test_minibatches_cover_each_step_once_an_epoch(lstm):
    rig = Rig(Counting, "ppo", {**SMALL, "actors": 4, "network.lstm": lstm})
    rollout = rig.collect()
    seen = []
    for batch, rows_of in rig.algorithm.minibatches(rollout, 2, 4):
        assert batch.values.detach() == pytest.approx(rows_of(rollout.values), abs=1e-4)
        seen += rows_of(np.arange(28).reshape(7, 4)).tolist()
    assert sorted(seen[:28]) == sorted(seen[28:]) == list(range(28))


def test_pqn_loss():
    rig = Rig(Counting, "pqn", {**SMALL, "actors": 1, "algorithm.minibatches": 1})
    rollout = rig.collect()
    errors = []
    later = None
    for t, following in reversed(list(enumerate([1, 2, 3, 11, 12, 13, 21]))):
        highest = outputs(rig.network, [following])[1]
        later = highest if t in (5, 6) else later
        later = rollout.rewards[t, 0] + 0.5 * (t != 2) * (0.65 * later + 0.35 * highest)
        errors.append(later - outputs(rig.network, rollout.observations[t, 0])[0][rollout.actions[t, 0]])
    assert next(rig.algorithm.losses(rollout)).item() == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


def test_vtrace_loss_after_the_policy_has_moved():
    rig = Rig(Counting, "impala", {**SMALL, "actors": 1})
    rollout = rig.collect()
    shake(rig.network)
    total = 0.0
    later = None
    for t, following in reversed(list(enumerate([1, 2, 3, 11, 12, 13, 21]))):
        scores, value = outputs(rig.network, rollout.observations[t, 0])
        logs = log_softmax(scores)
        action = rollout.actions[t, 0]
        rho = min(1, np.exp(logs[action] - rollout.log_probabilities[t, 0]))
        next_value = outputs(rig.network, [following])[1]
        discount = 0.5 * (t != 2)
        reward = rollout.rewards[t, 0]
        later = next_value if t in (5, 6) else later
        advantage = rho * (reward + discount * later - value)
        later = value + rho * (reward + discount * next_value - value) + discount * rho * (later - next_value)
        total += -advantage * logs[action] + 0.25 * (later - value) ** 2 + 0.0006 * np.exp(logs) @ logs
    assert next(rig.algorithm.losses(rollout)).item() == pytest.approx(total, rel=1e-4)


def test_the_shuffled_pool_trains_once_on_every_sample():
    rig = Rig(Counting, "ga3c-shuffled", {**SMALL, "actors": 1, "algorithm.pool": 12, "algorithm.batch": 4})
    seen = []
    rig.network.trunk.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0]) if torch.is_grad_enabled() else None
    )
    assert [len(list(rig.algorithm.losses(rig.collect()))) for _ in range(4)] == [0, 3, 0, 3]
    trained = torch.cat(seen).flatten().tolist()
    assert trained != sorted(trained) == [10 * game + step for game in range(8) for step in range(3)]


@pytest.mark.parametrize("gap", [0, 0.5])
def test_dqn_loss_with_double_n_step_priorities_and_an_action_gap(gap):
    settings = {"algorithm.n_step": 2, "algorithm.double": True, "algorithm.loss": "squared", "replay.warmup": 1000}
    settings |= {"replay.priority_exponent": 0.5, "algorithm.action_gap": gap}
    rig = Rig(Counting, "dqn-fast", {**SMALL, **settings})
    assert not list(rig.algorithm.losses(rig.collect()))
    replay = rig.shared.replay
    target = rig.algorithm.context.target
    random = np.random.default_rng(0)
    shake(target)
    rig.algorithm.loss(replay.sample(8, 2, 0.0, random))
    batch = replay.sample(64, 2, 0.4, random)
    windows = {0: (2, 2, 0.25), 1: (3.5, 0, 0), 2: (3, 0, 0), 10: (2, 12, 0.25), 11: (3.5, 13, 0.25), 12: (3, 13, 0.5)}
    errors = []
    for observation, action in zip(np.asarray(batch.observations), batch.actions, strict=True):
        rewards, following, discount = windows[observation[0]]
        value = outputs(target, [following])[0][outputs(rig.network, [following])[0].argmax()]
        q = outputs(rig.network, observation)[0]
        errors.append(rewards + discount * value - gap * (q.max() - q[action]) - q[action])
    assert batch.weights.min() < batch.weights.max() == 1
    assert rig.algorithm.loss(batch).item() == pytest.approx(np.mean(batch.weights * np.square(errors) / 2), rel=1e-4)
    stored = replay.get_state()["priorities"][batch.places[:, 0], batch.places[:, 1]]
    assert stored == pytest.approx(np.sqrt(np.abs(errors) + 1e-6), rel=1e-3)


def test_dqn_keeps_its_ratio_after_the_warm_up():
    rig = Rig(Delayed, "fast", {**SMALL, "rollout": 5, "replay.warmup": 100, "algorithm.update_every": 4})
    for _ in range(10):
        rig.role.turn()
    assert (rig.counters.updates, rig.counters.metrics.means()["epsilon"]) == (0, 1)
    for _ in range(10):
        rig.role.turn()
    assert rig.counters.updates * rig.parameters.pool.size + rig.parameters.pool.get_state()["count"] == 25


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "pool", "batch"), [(2, 2, 32), (6, 3, 27), (16, 8, 16)])
def test_dqn_makes_as_many_updates_a_step_with_any_number_of_workers(workers, pool, batch):
    settings = {"workers": workers, "actors": workers, "rollout": 12, "replay.warmup": 0, "algorithm.batch": 32}
    rig = Rig(Delayed, "fast", {**settings, "algorithm.update_every": 2, "optimizer.pool": 2})
    for worker in rig.workers:
        worker.roles[0].turn()
    assert (rig.parameters.pool.size, rig.counters.updates) == (pool, rig.counters.steps / 4)
    assert {size for size, _ in rig.shared.replay._batches} == {batch}


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "pool"), [(2, 1), (6, 3)])
def test_with_a_pool_of_0_dqn_takes_the_same_gradients_with_any_number_of_workers(workers, pool):
    settings = {"workers": workers, "actors": workers, "rollout": 12, "replay.warmup": 0, "algorithm.batch": 32}
    rig = Rig(Delayed, "fast", {**settings, "algorithm.update_every": 2, "optimizer.pool": 0})
    for worker in rig.workers:
        worker.roles[0].turn()
    assert (rig.parameters.pool.size, rig.counters.updates) == (pool, rig.counters.steps / 2 / pool)
    assert {size for size, _ in rig.shared.replay._batches} == {32}


@pytest.mark.slow
@pytest.mark.parametrize(("busy_share", "steps_a_batch"), [(0, 2), (0.5, 3), (0.125, 6), (0.01, 8)])
def test_dqn_replays_a_busy_screen_less_often(busy_share, steps_a_batch):
    settings = {"rollout": 12, "replay.warmup": 0, "algorithm.update_every": 2, "algorithm.busy_share": busy_share}
    rig = Rig(Catch, "fast", {**SMALL, **settings, "algorithm.batch": 4})
    rollout = rig.collect()
    rollout.observations[:] = rig.shared.spec.layout.reference
    rollout.observations[..., :21, :] += 1  # a quarter of the frame
    assert len(list(rig.algorithm.losses(rollout))) == 24 / steps_a_batch
