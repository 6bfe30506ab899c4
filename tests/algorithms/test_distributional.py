"""Rainbow and IQN: their maths against hand-worked values and plain transcriptions, and their policy files."""

import copy
import math

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from harness import Rig, train
from probes import Catch, Delayed
from recipes import RECIPES

import stampede
from stampede.algorithms.iqn import implicit_quantile_loss
from stampede.algorithms.rainbow import project
from stampede.networks.building import initial_network
from stampede.networks.categorical import NoisyDense
from stampede.networks.implicit import QuantileDense
from stampede.networks.spec import NetworkSpec

BOTH = pytest.mark.parametrize("preset", ["rainbow", "iqn"])
BRIEF = {"replay.warmup": 30, "algorithm.batch": 8, "algorithm.update_every": 16, "actors": 2, "runtime": "local"}
SMALL_IMAGES = {"network.convolutions": [[4, 8, 8]], "network.units": 16}


class Masked(gymnasium.Wrapper):
    """The last action is never allowed."""

    def __init__(self):
        super().__init__(Catch())

    def action_masks(self):
        return [True, True, False]

    def step(self, action):
        assert action != 2
        return super().step(action)


def rig_and_batch(preset, settings, env=Delayed):
    """The target network is unlike the learner's, so that mixing the two up shows."""
    rig = Rig(env, preset, RECIPES[preset] | BRIEF | {"network.head_gain": 20} | settings)
    for _ in range(8):
        rig.role.turn()
    for weights in rig.algorithm.context.target.scores.parameters():
        weights.data.normal_(generator=torch.Generator().manual_seed(0))
    batch = rig.algorithm.replay.sample(16, rig.algorithm.settings.n_step, 0.4, np.random.default_rng(0))
    assert 0 < batch.terminated.sum() < 16
    return rig, batch


def plain_projection(returns, probabilities, support):
    """Equation 7 of Bellemare et al. (2017)."""
    spacing = support[1] - support[0]
    clipped = np.clip(returns, support[0], support[-1])
    return np.array([np.clip(1 - abs(clipped - atom) / spacing, 0, 1) @ probabilities for atom in support])


def test_the_projection_by_hand():
    returns = np.array([[-0.25, 0.25, 0.75], [-1, 0, 1], [-7, 1, 30], [0.5, 0.5, 0.5]])
    expected = [[0.05, 0.15 + 0.225 + 0.125, 0.075 + 0.375], [0.2, 0.3, 0.5], [0.2, 0, 0.8], [0, 0.5, 0.5]]
    found = project(returns, np.tile([0.2, 0.3, 0.5], (4, 1)), np.array([-1.0, 0, 1]))
    assert found == pytest.approx(np.array(expected))


def test_a_noisy_layer_against_its_weights_written_out():
    layer = NoisyDense(4, 6, 0.5, streams=2)
    assert all((each == 0.25).all() for each in layer.deviations.values())
    generator = torch.Generator().manual_seed(0)
    for parameter in layer.parameters():
        parameter.data.normal_(generator=generator)
    features = torch.randn(5, 4, generator=generator)
    assert torch.allclose(layer(features), features @ layer.weight + layer.bias)
    layer.draw(np.random.default_rng(1), 1)
    normal = torch.from_numpy(np.random.default_rng(1).standard_normal((2, 7), np.float32))
    for stream, deviations in enumerate(layer.deviations.values()):
        inward, outward = (normal[stream].sign() * normal[stream].abs().sqrt()).split([4, 3])
        columns = slice(3 * stream, 3 * stream + 3)
        weight = layer.weight[:, columns] + deviations[:12].view(4, 3) * torch.outer(inward, outward)
        bias = layer.bias[columns] + deviations[12:] * outward
        assert torch.allclose(layer(features)[:, columns], features @ weight + bias, atol=1e-5)


def test_the_cosine_embedding_by_hand():
    layer = QuantileDense(2, 1, cosines=3, levels=2)  # at τ = ¼ and ¾
    layer.embedding.weight.data = torch.tensor([[1.0, 0], [0, 2], [5, 5]])  # cos(2πτ) is 0 at both
    layer.weight.data = torch.ones(2, 1)
    assert layer(torch.tensor([[3.0, 10]])).flatten().tolist() == pytest.approx([3 + 10 * math.sqrt(2), 3], abs=1e-4)


def test_the_quantile_loss_by_hand():
    # At τ = 0.1, δ is 0.5 and 3. At τ = 0.8, δ is −1.5 and 1.
    loss = implicit_quantile_loss(torch.tensor([[0.0, 2]]), torch.tensor([[0.1, 0.8]]), torch.tensor([[0.5, 3]]))
    assert loss.item() == pytest.approx(0.1 * (0.125 + 2.5) / 2 + (0.2 * 1 + 0.8 * 0.5) / 2)


@pytest.mark.parametrize("double", [False, True])
def test_rainbows_loss_and_priorities_against_a_transcription(double, monkeypatch):
    rig, batch = rig_and_batch("rainbow", {"algorithm.double": double, "returns.gamma": 0.9})
    random = copy.deepcopy(rig.algorithm.random)
    support = np.linspace(-2, 2, 11)

    def probabilities(network, observations):
        with torch.no_grad(), network.noisy(random):
            for_scores, for_value = network.trunk(network.inputs(observations)).chunk(2, 1)
            advantages = network.scores(for_scores).view(16, 3, 11)
            return (network.value(for_value)[:, None] + advantages - advantages.mean(1, True)).softmax(2).numpy()

    valued = probabilities(rig.algorithm.context.target, batch.next_observations)
    picking = probabilities(rig.network, batch.next_observations) if double else valued
    predicted = probabilities(rig.network, batch.observations)
    expected = []
    for row in range(16):
        returns = batch.rewards[row] @ [1, 0.9] + (not batch.terminated[row]) * 0.9 ** batch.lengths[row] * support
        m = plain_projection(returns, valued[row, (picking[row] @ support).argmax()], support)
        expected.append(m[m > 0] @ np.log(m / predicted[row, batch.actions[row]], where=m > 0, out=0 * m)[m > 0])
    priorities = []
    monkeypatch.setattr(rig.algorithm.replay, "prioritise", lambda batch, errors: priorities.extend(errors))
    assert rig.algorithm.loss(batch).item() == pytest.approx(np.mean(batch.weights * expected), rel=1e-4)
    assert priorities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("double", [False, True])
def test_iqns_loss_against_a_transcription(double):
    counts = {"algorithm.samples": 3, "algorithm.target_samples": 4, "network.acting_quantiles": 5}
    rig, batch = rig_and_batch("iqn", {**counts, "algorithm.double": double})
    random = copy.deepcopy(rig.algorithm.random)

    def quantiles(network, observations, count):
        levels = random.random((16, count), np.float32)
        first, _, last, _ = network.trunk.layers
        features = first(network.inputs(observations)).relu()
        cosines = torch.from_numpy(np.cos(np.pi * np.arange(64) * levels[..., None])).float()
        embedded = (cosines @ last.embedding.weight + last.embedding.bias).relu()
        hidden = ((features[:, None] * embedded) @ last.weight + last.bias).relu()
        return (hidden @ network.scores.weight + network.scores.bias).detach().numpy(), levels

    valued, _ = quantiles(rig.algorithm.context.target, batch.next_observations, 4 if double else 9)
    picking = quantiles(rig.network, batch.next_observations, 5)[0] if double else valued[:, 4:]
    predicted, levels = quantiles(rig.network, batch.observations, 3)
    total = 0
    for row, i, j in np.ndindex(16, 3, 4):
        target = (
            batch.rewards[row, 0] + (not batch.terminated[row]) * 0.99 * valued[row, j, picking[row].mean(0).argmax()]
        )
        error = target - predicted[row, i, batch.actions[row]]
        total += abs(levels[row, i] - (error < 0)) * (error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5) / 4
    assert rig.algorithm.loss(batch).item() == pytest.approx(total / 16, rel=1e-4)


@BOTH
@pytest.mark.parametrize("changes", [{}, {"input": "foreground", "bias": False}, {"layer_norm": True}])
def test_the_sparse_path_gives_the_dense_paths_values_and_gradients(preset, changes):
    settings = Rig(Delayed, preset, RECIPES[preset], start=False).shared.spec.config.network
    settings = settings.changed(convolutions=[[8, 4, 2], [6, 3, 2]], units=16, **changes)
    random = np.random.default_rng(0)
    background = random.integers(256, size=(2, 20, 20), dtype=np.uint8)
    images = np.tile(background, (3, 1, 1, 1))
    images[1, :, 2:5, 3:6] = 255
    images[2, 0, 12:15, 9:] = 0
    found = {}
    for path in "sparse", "dense":
        network = NetworkSpec(settings.changed(path=path), "q", (2, 20, 20), True, 3, background=background)
        network = initial_network(network, 0)
        network.random = np.random.default_rng(1)
        with network.acting_draw(3):
            q = network.q_values(images)
        (q * torch.linspace(-1, 2, q.numel()).view_as(q)).sum().backward()
        assert network.trunk.samples_by_path == {path: 3}
        found[path] = [q, *(parameter.grad for parameter in network.parameters())]
    for sparse, dense in zip(*found.values(), strict=True):
        assert dense.any()
        assert (sparse - dense).abs().max() <= 1e-4 * dense.abs().max()


@BOTH
def test_each_actor_gets_its_own_draw_and_every_weight_learns(preset):
    rig, batch = rig_and_batch(preset, {})
    scores, _, _ = rig.role.learner.acting.predict(np.ones((2, 7), np.float32))
    assert (scores[0] != scores[1]).all()
    rig.algorithm.loss(batch).backward()
    assert all(parameter.grad.any() for parameter in rig.network.parameters())


@pytest.mark.slow
@BOTH
def test_a_forbidden_action_never_makes_a_target(preset):
    rig, batch = rig_and_batch(preset, {**SMALL_IMAGES, "action_mask": True, "network.dueling": False}, Masked)
    state = rig.algorithm.random.bit_generator.state
    before = rig.algorithm.targets(batch)
    for network in rig.network, rig.algorithm.context.target:
        network.scores.bias.data[-1] = 50  # the forbidden action's value, or its highest atom
    rig.algorithm.random.bit_generator.state = state
    assert rig.algorithm.targets(batch) == pytest.approx(before)


@BOTH
def test_a_resumed_run_equals_an_unbroken_one(preset):
    settings = RECIPES[preset] | BRIEF
    whole = train(Delayed, preset, settings, steps=160, out="whole")
    half = train(Delayed, preset, settings, steps=80, out="parts")
    runs = [half, whole]
    halfway, expected = (stampede.load_policy(run).network.state_dict() for run in runs)
    resumed = stampede.load_policy(stampede.resume(half, env=Delayed, steps=160, progress=False)).network.state_dict()
    assert all(resumed[name].equal(expected[name]) and not halfway[name].equal(expected[name]) for name in expected)


@pytest.mark.slow
@BOTH
def test_a_masked_policy_stands_alone_and_makes_no_draws(preset):
    settings = RECIPES[preset] | BRIEF | SMALL_IMAGES
    del settings["network.mlp"]
    run = train(Masked, preset, settings, steps=80)
    policy = stampede.load_policy(run)
    observation, _ = Catch().reset(seed=0)
    mask = [True, True, False]
    q = policy.q_values(observation, action_mask=mask)
    assert np.isfinite(q).tolist() == mask
    assert policy.q_values(observation, action_mask=mask).tolist() == q.tolist()
    assert policy.act(observation, action_mask=mask, greedy=True) == q.argmax()
    first, second = (stampede.evaluate(run, 10, env=Masked, seed=1, epsilon=0.5) for _ in range(2))
    assert first.scores == second.scores
    session = onnxruntime.InferenceSession(stampede.export(policy, "policy.onnx").path)
    (scores,) = session.run(["scores"], {"observations": observation[None], "action_mask": np.array([mask])})
    assert scores[0, :2] == pytest.approx(q[:2], abs=1e-5)


@BOTH
@pytest.mark.parametrize("trunk", [{"module": lambda shape: torch.nn.Flatten()}, {"difference": True}, {}])
def test_other_trunks_draw_too(preset, trunk):
    settings = Rig(Delayed, preset, RECIPES[preset], start=False).shared.spec.config.network
    settings = settings.changed(mlp=[8], dueling=True, layer_norm=True)
    network = initial_network(NetworkSpec(settings, "q", (2, 5), False, 3, **trunk), 0)
    observations = np.random.default_rng(0).normal(size=(1, 2, 5)).astype(np.float32)
    usual, _, _ = network.predict(observations)
    with network.acting_draw(1):
        drawn, _, _ = network.predict(observations)
        assert network.run(observations, None).scores.numpy(force=True) == pytest.approx(drawn, abs=1e-6)
    assert usual.shape == (1, 3)
    assert (usual != drawn).all()


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("rainbow", {"network.noise": 0}, "nothing explores"),
        ("rainbow", {"network.atoms": 1}, "at least 2"),
        ("rainbow", {"network.quantiles": 5}, "all but one"),
        ("rainbow", {"algorithm.action_gap": 0.5}, "KL divergence"),
        ("rainbow", {"optimizer.average": 10}, "without noise"),
        ("iqn", {"network.lstm": 8}, "network.lstm=0"),
        ("iqn", {"network.cosines": 0}, "use --preset iqn"),
        ("iqn", {"algorithm.loss": "squared"}, "Huber"),
        ("fast", {"algorithm.name": "rainbow"}, "use --preset rainbow"),
        ("fast", {"network.noise": 0.5}, "needs network.atoms"),
        ("fast", {"network.atoms": 51}, "for the algorithm rainbow"),
        ("ppo", {"network.cosines": 64}, "for iqn"),
        ("pqn", {"network.atoms": 51}, "for the preset rainbow"),
    ],
)
def test_settings_that_do_not_fit_are_refused(preset, settings, cause):
    with pytest.raises(stampede.InputError, match=cause):
        train(Delayed, preset, settings, runtime="local", steps=1)
