"""Continuous and multiple actions, masks, and normalised observations."""

import functools

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from harness import Rig, solves, train
from machines import Machines
from probes import Catch, Delayed
from recipes import RECIPES, on_runtime
from stable_baselines3.common import envs as identity

import stampede
from stampede import InputError
from stampede.envs.actions import ActionSpace
from stampede.ops.distributions import Categoricals, Gaussian

IDENTITIES = {
    "Box": functools.partial(identity.IdentityEnvBox, eps=0.3, ep_length=10),
    "MultiDiscrete": functools.partial(identity.IdentityEnvMultiDiscrete, 3, ep_length=10),
    "MultiBinary": functools.partial(identity.IdentityEnvMultiBinary, 3, ep_length=10),
}
BRIEF = {"returns.gamma": 0.2, "actors": 8, "rollout": 16, "batched.queue": 8}


def share_right(policy, env):
    """A constant action gets 0.3 at most."""
    env.observation_space.seed(0)
    observations = np.array([env.observation_space.sample() for _ in range(100)])
    errors = np.abs(policy.act(observations, greedy=True).astype(float) - observations)
    return np.mean(errors.max(1) < 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "preset", "runtime"),
    [
        *((kind, "ppo-control", "local") for kind in IDENTITIES),
        ("Box", "a3c", "hogwild"),
        ("Box", "impala", "batched"),
        ("MultiDiscrete", "ga3c-shuffled", "batched"),
        ("MultiBinary", "reinforce", "local"),
        ("Box", "ppo-control", "cluster"),
    ],
)
def test_the_identity_environments_are_learned(kind, preset, runtime):
    env = IDENTITIES[kind]
    settings = on_runtime(runtime, RECIPES.get(preset, {}) | BRIEF)
    if runtime == "cluster":
        machines = Machines(env, preset, settings, count=2)
        machines.train(steps=4000)
        policy = machines.policy()
    else:
        steps = 6000 if preset == "ppo-control" else 8000
        policy = stampede.load_policy(train(env, preset, settings, runtime=runtime, workers=1, steps=steps))
    assert share_right(policy, env()) > (0.9 if preset == "ppo-control" else 0.6)


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_a_gaussian_against_torchs(epsilon):
    scores = np.tile(np.float32([0.5, -1, np.log(0.5), np.log(2)]), (20_000, 1))
    actions, logs = Gaussian(2).sample(scores, False, np.full(len(scores), epsilon), np.random.default_rng(0))
    oracle = torch.distributions.Normal(torch.tensor([0.5, -1]), torch.tensor([0.5, 2]))
    expected = oracle.log_prob(torch.from_numpy(actions)).sum(1).numpy()
    own, entropies = Gaussian(2).terms(torch.from_numpy(scores), torch.from_numpy(actions))
    assert own.numpy() == pytest.approx(expected, abs=1e-4)
    assert entropies[0] == pytest.approx(oracle.entropy().sum())
    assert np.exp(logs) == pytest.approx(
        (1 - epsilon) * np.exp(expected) + epsilon / 4 * (abs(actions) <= 1).all(1), rel=1e-3
    )
    assert actions.mean(0) == pytest.approx((1 - epsilon) * np.array([0.5, -1]), abs=0.04)


def test_several_choices_by_hand():
    scores = np.log(np.tile(np.float32([0.5, 0.5, 0.1, 0.2, 0.7]), (5000, 1)))
    actions, logs = Categoricals((2, 3)).sample(scores, False, np.zeros(5000), np.random.default_rng(0))
    own, entropies = Categoricals((2, 3)).terms(torch.from_numpy(scores), torch.from_numpy(actions))
    assert np.exp(logs) == pytest.approx(0.5 * np.array([0.1, 0.2, 0.7])[actions[:, 1]])
    assert own.numpy() == pytest.approx(logs)
    assert entropies[0] == pytest.approx(0.693147 + 0.801819)
    assert np.mean(actions == [1, 2], 0) == pytest.approx([0.5, 0.7], abs=0.02)


@pytest.mark.parametrize(
    ("space", "drawn", "expected"),
    [
        (spaces.Box(np.float32([0, -np.inf, 0]), np.float32([10, np.inf, np.inf])), [0.5, -7, -7], [7.5, -7, 0]),
        (spaces.Box(-2, 2, (1, 1), np.float64), [3], [[2]]),
        (spaces.Box(0, 9, (), np.int64), [0.2], 5),
        (spaces.MultiDiscrete([[2, 3]], start=[[5, -1]]), [1, 0], [[6, -1]]),
        (spaces.MultiBinary([2, 1]), [1, 0], [[1], [0]]),
    ],
)
def test_an_action_reaches_the_environment_in_its_own_space(space, drawn, expected):
    action = ActionSpace.of("", space).decoder()(drawn)
    assert (action.tolist(), action in space) == (expected, True)


def test_pendulum_gets_a_preset_that_suits_it_and_resumes_plays_and_exports(capsys):
    run = stampede.train("Pendulum-v1", runtime="local", steps=1, settings={"network.normalize": True, "rollout": 4})
    assert "has Box actions, so the preset is ppo-control" in capsys.readouterr().err
    moments = stampede.load_policy(run).card.interface.moments
    policy = stampede.load_policy(stampede.resume(run, steps=100, progress=False))
    assert policy.card.interface.moments == moments
    assert -2000 < stampede.evaluate(policy, 1).mean < 0
    assert stampede.watch(policy, video="swing.gif", steps=2).steps == 2
    policy.network.scores.weight.data *= 300
    observations = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    session = onnxruntime.InferenceSession(stampede.export(policy, "policy.onnx").path)
    (actions,) = session.run(["actions"], {"observations": observations})
    assert actions == pytest.approx(policy.act(observations), abs=1e-4)
    assert 0.5 < np.abs(actions).max() <= 2


class Offset(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Delayed())
        self.observation_space = spaces.Box(-np.inf, np.inf, (7,))

    def observation(self, observation):
        return observation + 300


def test_normalised_observations_are_learned_and_the_policy_holds_their_moments():
    run = train(Offset, "ppo", {**RECIPES["ppo"], "network.normalize": True}, steps=4000)
    assert np.sum(stampede.load_policy(run).card.interface.moments, 0)[0] == pytest.approx(7 * 300 + 1)
    assert solves(run, Offset)


class Guarded(gymnasium.Wrapper):
    """A fourth action is allowed only at the second step, and from then on one of the others is forbidden."""

    def __init__(self, env=Delayed):
        super().__init__(env())
        self.action_space = spaces.Discrete(4)

    def action_masks(self):
        cue, time, _ = self.unwrapped.state
        return np.array([time == 0 or action != cue % 3 for action in range(3)] + [time == 1])

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(min(action, 2))


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "runtime"), [("fast", "local"), ("ppo", "local"), ("impala", "batched")])
def test_no_forbidden_action_is_ever_played(preset, runtime):
    settings = on_runtime(runtime, RECIPES[preset])
    run = train(Guarded, preset, settings, runtime=runtime, workers=1, steps=6000)
    assert stampede.evaluate(run, 30, env=Guarded, actions="greedy").mean == 1
    assert stampede.evaluate(run, 30, env=Guarded, epsilon=1).mean < 0.5


@pytest.mark.parametrize("preset", ["dqn-fast", "a2c"])
def test_a_forbidden_score_reaches_neither_a_target_nor_a_loss(preset):
    class Never(Guarded):
        def action_masks(self):
            return [True, True, True, False]

    settings = {"replay.warmup": 0, "network.dueling": False, "optimizer.average": 0} if preset == "dqn-fast" else {}
    losses = []
    for forbidden in 0, 50:
        rig = Rig(lambda: Never(Catch), preset, {**settings, "action_mask": True, "runtime": "local"})
        rollout = rig.collect()
        for network in filter(None, [rig.network, rig.algorithm.context.target]):
            network.scores.bias.data[3] = forbidden
        losses.append(next(rig.algorithm.losses(rollout)).item())
    assert losses[0] == losses[1] != 0


def test_taxi_and_a_masked_policy():
    taxi = "Taxi-v4"
    policy = stampede.load_policy(train(taxi, "a2c", steps=80))
    observation, info = gymnasium.make(taxi).reset(seed=0)
    assert ((policy.probabilities(observation, action_mask=info["action_mask"]) > 0) == info["action_mask"]).all()
    assert stampede.evaluate(policy, 2).mean >= -200  # a forbidden pick-up costs 10
    with pytest.raises(InputError, match="needs action_mask"):
        policy.act(observation)
    with pytest.raises(InputError, match="allows no action"):
        policy.act(observation, action_mask=[0] * 6)
    assert list(stampede.export(policy, "taxi.onnx").inputs) == ["observations", "action_mask"]


@pytest.mark.parametrize(
    ("env", "preset", "settings", "cause"),
    [
        ("Pendulum-v1", "a2c-sil", {}, "self-imitation"),
        ("Pendulum-v1", "ppo", {"action_mask": True}, "take no mask"),
        ("CartPole-v1", "ppo", {"action_mask": True}, "has neither"),
        ("pong", "ppo", {"action_mask": True}, "no action mask"),
        ("pong", "ppo", {"network.normalize": True}, "for vectors"),
    ],
)
def test_refusals(env, preset, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(env, preset, settings, runtime="local", steps=1)
