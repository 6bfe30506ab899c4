import numpy as np
import pytest
import torch
from harness import train

import stampede
from stampede.config.network import Network
from stampede.networks.engine import engine_for
from stampede.networks.mirror import Mirror, mirrored_actions
from stampede.networks.spec import NetworkSpec

SWAP = [0, 1, 3, 2]  # Breakout's NOOP, FIRE, RIGHT, LEFT
IMAGES = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
FLIPPED = IMAGES[..., ::-1].copy()
NETWORKS = [
    ("q", {"trunk": "slim", "dueling": True, "units": 15, "still_weight": 0.3, "bias": False}),
    ("q", {"convolutions": [[5, 6, 6], [7, 4, 2]], "units": 8, "dueling": True, "quantiles": 3}),
    ("policy", {"units": 16, "layer_norm": True}),
]


def symmetric(head, settings, strength):
    spec = NetworkSpec(Network(path="dense", **settings), head, (4, 84, 84), True, 4, is_stack=True)
    network = spec.initialised(0)
    with torch.no_grad():
        for parameter in network.parameters():  # so that no gain or bias is symmetric by accident
            parameter.add_(0.05 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(1)))
    engine = engine_for(network, trained=True)
    mirror = Mirror(network, SWAP, strength)
    mirror.symmetrise()
    return engine, mirror


def gradient(engine, images, action):
    engine.gradients.zero_()
    outputs = engine.network.run(images, None)
    (outputs.scores[:, action].square().sum() + outputs.values.sum()).backward()
    return engine.gradients.clone()


def test_actions_swap_left_and_right_where_the_game_has_both():
    names = ["NOOP", "UP", "RIGHT", "LEFT", "UPLEFTFIRE", "DOWNLEFT", "UPRIGHTFIRE"]
    assert mirrored_actions(names) == [0, 1, 3, 2, 6, 5, 4]


@pytest.mark.parametrize(("head", "settings"), NETWORKS)
def test_a_symmetric_network_plays_the_mirror_image_in_the_mirrored_way(head, settings):
    network = symmetric(head, settings, 1)[0].network
    scores, values, _ = network.predict(IMAGES)
    other_scores, other_values, _ = network.predict(FLIPPED)
    assert np.abs(scores[:, 2] - scores[:, 3]).min() > 1e-4
    np.testing.assert_allclose(other_scores[:, SWAP], scores, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(other_values, values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("head", "settings"), NETWORKS)
def test_a_shared_gradient_is_mixed_with_that_of_the_mirrored_batch(head, settings):
    engine, mirror = symmetric(head, settings, 0.6)
    expected = 0.3 * gradient(engine, FLIPPED, 3) + 0.7 * gradient(engine, IMAGES, 2)
    mirror.share_gradients()
    assert (engine.gradients - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(("strength", "stays_symmetric"), [(1, True), (0.5, False)])
def test_a_run_at_full_strength_stays_symmetric(strength, stays_symmetric):
    settings = {"optimizer.mirror": strength, "network.input": "raw", "replay.warmup": 64, "actors": 2}
    run = train("breakout", "fast", settings, runtime="local", steps=400)
    network = stampede.load_policy(run).network
    assert run.updates > 5
    difference = np.abs(network.predict(FLIPPED)[0][:, SWAP] - network.predict(IMAGES)[0]).max()
    assert (difference < 1e-5) == stays_symmetric
