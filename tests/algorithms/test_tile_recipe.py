"""The parts of the `fast` preset, and colour tiles under other methods."""

import numpy as np
import onnxruntime
import pytest
from harness import Rig, solves, train
from probes import Delayed
from recipes import RECIPES, on_runtime

import stampede
from stampede import InputError
from stampede.config.exploration import Exploration
from stampede.config.layers import load_preset
from stampede.config.schedule import Schedule
from stampede.config.schema import Replay
from stampede.config.tables import tidy
from stampede.evaluation.saliency import grad_cam
from stampede.kernels.losses import thin_out
from stampede.ops.actions import Explorer, paced_steps
from stampede.optim.parameters import pool_size
from stampede.replay.buffer import frame_allowance
from stampede.training.resolve import inherited_settings, resolve

TILES = {"atari.preprocessing": "tiles", "network.trunk": "tiles", "network.input": "raw", "actors": 2}


def test_thinning_keeps_large_gradients_and_the_mean_of_small_ones():
    """The sizes average 2, so with a factor of 1.5 the first three are kept with chances 0, 1/6 and 1/2."""
    rows = np.array([[0, 0], [0, -0.5], [1.5, 0], [0, 6]], np.float32)
    random = np.random.default_rng(0)
    drawn = np.stack([rows.copy() for _ in range(4000)])
    for each in drawn:
        thin_out(each, 1.5, random.random(4))
    assert (drawn != 0).any(2).mean(0) == pytest.approx([0, 1 / 6, 1 / 2, 1], abs=0.02)
    assert set(np.unique(drawn).round(4)) == {-3, 0, 3, 6}


def test_a_uniform_action_lasts_n_steps_with_chance_one_in_n():
    explorer = Explorer(Exploration(mixture="1:1:1:1", longest_hold=5), 6000, np.random.default_rng(0))
    steps = np.full((6, 6000), -1)
    for step, actions in enumerate(steps):
        explorer.hold(actions, np.full(6000, float(step == 0)), 3)
    assert (steps >= 0).mean(1) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 0], abs=0.02)
    assert ((steps == steps[0]) | (steps == -1)).all()
    assert np.bincount(steps[0]) / 6000 == pytest.approx([1 / 3] * 3, abs=0.02)


def test_the_fifth_of_the_actors_with_the_lowest_values_explore_more():
    explorer = Explorer(Exploration(mixture="1:0:0:1", low_value_epsilon=0.1), 11, np.random.default_rng(0))
    epsilons = np.array([0.01] * 10 + [0.5])
    values = np.array([3, 2, 0, -4, 5, 6, 7, 1, 1, 1, -1], np.float32)
    assert explorer.raised_where_low(epsilons, values).tolist() == [0.01] * 3 + [0.1] + [0.01] * 6 + [0.5]
    assert epsilons[3] == 0.01


def test_only_the_actors_with_the_lowest_values_leave_the_greedy_action():
    settings = {"exploration.mixture": "1:0:0:1", "exploration.low_value_epsilon": 1, "actors": 5, "rollout": 40}
    rollout = Rig(Delayed, "fast", settings).collect()
    explored = rollout.log_probabilities < 0
    assert (explored == np.eye(5)[rollout.values.argmin(1)]).all()


@pytest.mark.parametrize(("rewards", "paced"), [(0, 5000), (4, 5000), (20, 20_000), (60, 50_000)])
def test_schedules_move_by_the_rewards_but_no_faster_than_the_steps_nor_ten_times_slower(rewards, paced):
    assert paced_steps(50_000, rewards, 1000) == paced


@pytest.mark.parametrize(("steps_per_reward", "epsilon"), [(0, 0.2), (1, 0.92), (100, 0.8)])
def test_epsilon_waits_for_rewards(steps_per_reward, epsilon):
    """Of 800 steps, a tenth count, or 100 for each of two rewards."""
    settings = {"exploration.mixture": "1:1:0:1000", "exploration.steps_per_reward": steps_per_reward}
    rig = Rig("pong", "fast", {**settings, "actors": 2, "min_actors_per_worker": 0, "rollout": 4, "replay.warmup": 0})
    rig.counters.add_steps(800)
    if steps_per_reward:
        rig.counters.metrics.record("reward_count", 2)
    rig.collect()
    assert rig.counters.metrics.means()["epsilon"] == pytest.approx(epsilon)


def test_fast_counts_penalties_as_rewards_too():
    rig = Rig("pong", "fast", {"actors": 2, "min_actors_per_worker": 0, "rollout": 150})
    rewards = rig.collect().rewards
    assert (rewards < 0).any()
    assert rig.counters.metrics.counts()["reward_count"] == np.abs(rewards).sum()


def test_rewards_count_by_the_root_of_their_ratio_to_the_smallest():
    settings = {"returns.rewards": "root", "returns.gamma": 0.5, "algorithm.n_step": 2}
    rig = Rig(Delayed, "fast", {**settings, "returns.compress": "none", "actors": 1, "rollout": 8})
    rollout = rig.collect()
    rollout.rewards[:] = np.array([0, 40, -10, 0, 90, 0, 0, 0])[:, None]
    list(rig.algorithm.updates(rollout))
    batch = rig.shared.replay.sample(2, 2, 0, np.random.default_rng(0))
    sums, _ = rig.algorithm.n_step(batch._replace(rewards=np.array([[40, -10], [0, 90]], np.float32)))
    assert sums.tolist() == [2 - 0.5, 1.5]


def test_new_steps_get_their_actors_errors_and_the_last_gets_the_largest_priority():
    """With γ = λ = 0.5, the errors of one step are 0.2, −0.2 and 0.4, and the second ends its game."""
    settings = {"returns.gamma": 0.5, "returns.compress": "none", "algorithm.n_step": 2, "actors": 1, "rollout": 4}
    rig = Rig(Delayed, "fast", {**settings, "algorithm.actor_priorities": True, "replay.priority_exponent": 1})
    rollout = rig.collect()
    rollout.rewards[:, 0] = 0.2, 0, 0.3, 0
    rollout.values[:, 0] = 0.1, 0.2, 0.1, 0.4
    rollout.terminated[:, 0] = False, True, False, False
    list(rig.algorithm.updates(rollout))
    errors = np.array([0.2 - 0.25 * 0.2, 0.2, 0.4])
    expected = [*(1.8 * (errors + 0.3 * errors.mean())), 1]
    assert rig.shared.replay.get_state()["priorities"][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["local", "hogwild", "batched"])
def test_a_probe_is_solved_with_standardized_values_and_the_actors_priorities(runtime):
    settings = {**RECIPES["fast"], "algorithm.standardize_values": True, "algorithm.actor_priorities": True}
    assert solves(train(Delayed, "fast", on_runtime(runtime, settings), runtime=runtime, steps=6000), Delayed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("a3c", {"network.lstm": 16}),
        ("async-ppo-lider", {"rollout": 32, "imitation.every": 64, "imitation.batch": 8, "imitation.warmup": 8}),
        ("iqn", {"replay.warmup": 100, "replay.capacity": 1000, "algorithm.batch": 2, "algorithm.update_every": 50}),
    ],
)
def test_other_methods_move_the_first_layer(preset, settings):
    run = train("breakout", preset, {**TILES, **settings}, runtime="local", steps=300)
    own = stampede.load_policy(run).network.trunk.convolutions[0].own
    assert run.network_path == "sparse"
    assert 2 <= own.flatten(1).any(1).sum() < 16  # only colours that Breakout shows


@pytest.mark.slow
def test_a_policy_acts_explains_itself_and_exports():
    # So short a run cannot lift its units over the usual threshold.
    settings = {"actors": 2, "replay.warmup": 50, "network.threshold": 0.01}
    run = train("breakout", "fast", settings, runtime="local", steps=300)
    policy = stampede.load_policy(run)
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    for action in 1, 2, 2, policy.act(observation):
        observation, *_ = env.step(action)
    session = onnxruntime.InferenceSession(stampede.export(run, "policy.onnx").path)
    exported = session.run(["scores"], {"observations": observation[None]})[0][0]
    np.testing.assert_allclose(exported, policy.q_values(observation), atol=1e-4)
    assert policy.features(observation, layer="conv1").shape == (32, 10, 10)
    heat = grad_cam(policy.network, observation, np.zeros((1, 0), np.float32), 0)
    assert (heat.shape, heat.max()) == ((4, 4), 1)


@pytest.mark.parametrize(
    ("env", "preset", "settings", "cause"),
    [
        ("CartPole-v1", "fast", {"network.trunk": "tiles", "network.input": "raw"}, "needs an Atari game"),
        ("pong", "fast-gray", {"atari.preprocessing": "tiles"}, "needs network.trunk=tiles"),
        ("pong", "a3c", {"returns.rewards": "root"}, "for DQN's family"),
        ("pong", "a3c", {"exploration.longest_hold": 5}, "longest_hold=1"),
    ],
)
def test_what_does_not_fit_is_refused(env, preset, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(env, preset, settings, steps=10)


@pytest.mark.parametrize(
    ("given", "preset"),
    [
        ({}, "fast"),
        ({"atari.stack": 2, "network.units": 64, "network.layer_norm": False, "wrappers": []}, "fast"),
        ({"network.module": "own:trunk", "atari.preprocessing": "Tiles"}, "fast"),
        ({"network.module": "own:trunk"}, "fast-gray"),
        ({"wrappers": ["own:Wrapper"]}, "fast-gray"),
        ({"network.trunk": "nature"}, "fast-gray"),
        ({"atari.protocol": "atari100k"}, "fast-gray"),
        ({"atari.size": 64}, "fast-gray"),
        ({"atari.preprocessing": "crop84"}, "fast-gray"),
        ({"env_kwargs.obs_type": "ram"}, "fast-gray"),
    ],
)
def test_what_needs_frames_gets_the_gray_recipe(given, preset):
    config = resolve([{"env": "pong"}, tidy(given)])
    assert (config.preset, config.atari.is_tiled) == (preset, preset == "fast")


def test_a_pool_of_zero_is_half_the_workers():
    assert [pool_size(0, workers) for workers in (1, 2, 3, 16)] == [1, 1, 1, 8]


def test_a_small_machine_gets_a_smaller_replay():
    settings = Replay(capacity=1000, max_bytes=1_000_000)
    assert frame_allowance(settings, 5000, 500_000, "") == 400_000 - 28_000
    with pytest.raises(InputError, match="needs"):
        frame_allowance(settings, 5000, 150_000, "")


def test_a_policy_that_followed_a_small_budget_is_taken_up_where_its_schedules_ended():
    first = train("pong", "fast", {"actors": 1}, runtime="local", steps=16)
    config = resolve([{"env": "pong", "transfer": {"policy": str(first.path)}}])
    usual = Schedule.parse(load_preset("fast")["returns"]["gamma"])
    going_on = resolve([{"env": "pong", "transfer": {"policy": str(first.path)}}], inherited=inherited_settings(config))
    assert going_on.returns.gamma == usual.values[-1] > usual.start
    assert going_on.optimizer.lr.values[-1] < config.optimizer.lr / 2
