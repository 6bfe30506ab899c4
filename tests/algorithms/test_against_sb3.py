"""Losses and gradients against Stable-Baselines3's own training code, on one batch."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from harness import Rig
from probes import Delayed
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

ACTORS = 4
STEPS = 8
SETTINGS = {"runtime": "local", "actors": ACTORS, "rollout": STEPS, "network.init": "fan-in", "network.head_gain": 1}


def tie(pairs):
    for ours, theirs in pairs:
        theirs.weight.data = ours.weight.detach().T.clone()
        theirs.bias.data = ours.bias.detach().clone()


def assert_same_gradients(pairs):
    for ours, theirs in pairs:
        assert ours.weight.grad.any()
        torch.testing.assert_close(ours.weight.grad.T, theirs.weight.grad, rtol=1e-3, atol=1e-6)


class Trunk(sb3.common.torch_layers.BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 64)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(7, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()
        )

    def forward(self, observations):
        return self.layers(observations)


def peer(kind, **options):
    policy = {"features_extractor_class": Trunk, "net_arch": []}
    model = kind("MlpPolicy", make_vec_env(Delayed, ACTORS), 0.0, max_grad_norm=1e9, policy_kwargs=policy, **options)
    model.set_logger(Logger(None, []))
    return model


def trunk_pairs(network, extractor):
    return [(network.trunk.layers[index], extractor.layers[index]) for index in (0, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["a2c", "ppo"])
def test_policy_gradient_methods(preset):
    shared = {"n_steps": STEPS, "ent_coef": 0.01, "vf_coef": 0.25}
    if preset == "a2c":
        rig = Rig(Delayed, "a2c", SETTINGS)
        model = peer(sb3.A2C, **shared)
    else:
        # Its value clipping is another formula, so both leave that out.
        rig = Rig(Delayed, "ppo", {**SETTINGS, "algorithm.minibatches": 1, "algorithm.value_clip": 0})
        model = peer(sb3.PPO, n_epochs=1, batch_size=ACTORS * STEPS, clip_range=0.1, **shared)
    rollout = rig.collect()
    network = rig.network
    policy = model.policy
    if preset == "ppo":
        network.scores.weight.data *= 8  # so that some ratios are clipped
    heads = [(network.scores, policy.action_net), (network.value, policy.value_net)]
    pairs = trunk_pairs(network, policy.features_extractor) + heads
    tie(pairs)
    for t in range(STEPS):
        acted = map(torch.from_numpy, (rollout.values[t], rollout.log_probabilities[t]))
        model.rollout_buffer.add(
            rollout.observations[t], rollout.actions[t], rollout.rewards[t], rollout.firsts[t], *acted
        )
    last_values = policy.predict_values(torch.from_numpy(rollout.observations[-1])).detach()
    model.rollout_buffer.compute_returns_and_advantage(last_values, rollout.terminated[-1])
    model.train()
    loss = next(rig.algorithm.losses(rollout))
    loss.backward()
    assert_same_gradients(pairs)
    logged = model.logger.name_to_value
    assert rig.counters.metrics.means()["value_error"] == pytest.approx(logged["train/value_loss"], rel=1e-4)
    if preset == "ppo":
        assert 0 < logged["train/clip_fraction"] < 1
        assert loss.item() == pytest.approx(logged["train/loss"], rel=1e-4)
        for name in "approx_kl", "clip_fraction", "explained_variance":
            assert rig.counters.metrics.means()[name] == pytest.approx(logged[f"train/{name}"], rel=1e-3, abs=1e-6)


def test_ppo_value_clipping_takes_the_larger_error():
    from stampede.ops.losses import clipped_value_error

    errors = clipped_value_error(torch.tensor([1.0, 1.0, 0.05]), torch.zeros(3), torch.tensor([2.0, -1.0, 1.0]), 0.1)
    assert errors.tolist() == pytest.approx([1.9**2, 2**2, 0.95**2])


def test_dqn():
    settings = {"algorithm.update_every": 4, "algorithm.reduction": "mean", "replay.capacity": 1000}
    rig = Rig(Delayed, "dqn-nature", {**SETTINGS, **settings})
    model = peer(sb3.DQN, buffer_size=10)
    list(rig.algorithm.losses(rig.collect()))
    network = rig.network
    target = rig.algorithm.context.target
    target.scores.weight.data *= -20  # so that errors fall on both sides of Huber's bend
    pairs = [*trunk_pairs(network, model.q_net.features_extractor), (network.scores, model.q_net.q_net[0])]
    tie(pairs)
    tie([*trunk_pairs(target, model.q_net_target.features_extractor), (target.scores, model.q_net_target.q_net[0])])
    batch = rig.shared.replay.sample(32, 1, 0.0, np.random.default_rng(0))
    observations = np.asarray(batch.observations)
    following = np.asarray(batch.next_observations)
    arrays = observations, batch.actions[:, None], following, np.float32(batch.terminated[:, None])
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(*map(torch.from_numpy, (*arrays, batch.rewards)))
    model.train(1, 32)
    loss = rig.algorithm.loss(batch)
    loss.backward()
    assert loss.item() == pytest.approx(model.logger.name_to_value["train/loss"], rel=1e-4)
    assert_same_gradients(pairs)
