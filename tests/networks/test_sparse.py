"""The sparse path against dense autograd in float64."""

import copy
from unittest import mock

import hypothesis
import numpy as np
import pytest
import torch
from harness import random_frames
from hypothesis import assume, given
from hypothesis import strategies as st

from stampede.config.network import Network
from stampede.config.schema import Replay
from stampede.envs.task import median_image
from stampede.networks import sparse
from stampede.networks.building import initial_network
from stampede.networks.descriptions import ConvolutionalLayers
from stampede.networks.engines import engine_for
from stampede.networks.geometry import Geometry
from stampede.networks.kernel_engine import KernelEngine
from stampede.networks.spec import NetworkSpec
from stampede.networks.torch_engine import TorchEngine
from stampede.networks.trunks import ConvolutionalTrunk
from stampede.replay.buffer import FrameFormat, ReplayBuffer


def assert_close(actual, expected, scale=1e-6):
    assert (actual - expected).abs().max() <= 1e-4 * max(expected.abs().max(), scale)


def assert_matches_dense(trunk, images, rows=None):
    """With whole patches, and with listed pixels."""
    for share in 0, 1:
        with mock.patch.object(sparse, "PATCHES_ABOVE", share):
            assert_one_way_matches_dense(trunk, images, rows)


def assert_one_way_matches_dense(trunk, images, rows):
    oracle = copy.deepcopy(trunk).double()
    oracle.samples_by_path.clear()
    trunk.path = "sparse"
    oracle.path = "dense"
    upstream = torch.randn(len(images if rows is None else rows), trunk.features, generator=torch.manual_seed(0))
    expected = oracle(torch.from_numpy(images if rows is None else images[rows]))
    actual = trunk(torch.from_numpy(images) if rows is None else trunk.find_changes(images)[rows])
    assert trunk.samples_by_path["dense"] == oracle.samples_by_path["sparse"] == 0
    assert_close(actual, expected)
    gradients = torch.autograd.grad(actual, list(trunk.parameters()), upstream)
    expected_gradients = torch.autograd.grad(expected, list(oracle.parameters()), upstream.double())
    # A gradient that cancels to nothing is judged by the size of the others: a wrong background leaves 1e-6 of that.
    scale = max(gradient.abs().max() for gradient in expected_gradients) / 30 + 1e-6
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        assert_close(gradient, expected_gradient, scale)


@pytest.fixture(scope="module", params=["pong", "enduro"])
def frames(request):
    played = random_frames(request.param, 160)
    return played[::20], median_image(played[:, -1:])


def build(frames, head="policy", **settings):
    return initial_network(
        NetworkSpec(Network(**settings), head, (4, 84, 84), True, 6, background=frames[1], is_stack=True), 0
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"trunk": "nips"},
        {"trunk": "nips", "input": "foreground", "bias": False, "init": "he"},
        {"trunk": "nips", "padding": "same", "layer_norm": True},
        {"trunk": "nips", "input": "foreground", "still_weight": 0.2},
        {"trunk": "nature", "padding": "same"},
        {"trunk": "nature", "input": "foreground"},
        {"convolutions": [[16, 2, 4], [16, 1, 3]]},  # the last cells see only padding
    ],
    ids=str,
)
def test_real_frames(frames, settings):
    assert_matches_dense(build(frames, **settings).trunk, frames[0])


@pytest.mark.parametrize(("zero_fill", "same_background"), [(False, True), (True, True), (False, False)])
def test_packed_observations_give_what_their_images_give(zero_fill, same_background):
    played = random_frames("pong", 60, zero_fill=zero_fill)[:, None]
    reference = median_image(played[:, 0, -1:])
    replay = ReplayBuffer(Replay(capacity=100), 1, FrameFormat((4, 84, 84), 4, zero_fill, reference), 10**8)
    no = np.zeros((60, 1), bool)
    zeros = np.zeros((60, 1), np.int64)
    replay.add(zeros[0], played, no, zeros, np.float32(zeros), no, no, played)
    packed = replay.sample(64, 1, 0.0, np.random.default_rng(0)).observations
    network = build((None, reference + np.uint8(not same_background)), path="sparse")
    assert (network.predict(packed)[0] == network.predict(np.asarray(packed))[0]).all()


layer = st.tuples(st.sampled_from([1, 3, 16, 20, 32, 80]), st.integers(1, 5), st.integers(1, 4))


@pytest.mark.slow
@hypothesis.settings(max_examples=35)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 24), st.integers(1, 24)),
    layers=st.lists(layer, min_size=1, max_size=3),
    units=st.sampled_from([1, 10, 64, 130]),
    flags=st.tuples(*[st.booleans()] * 5),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    background=st.sampled_from(["right", "wrong"]),
    batch=st.integers(1, 9),
    seed=st.integers(0, 1000),
)
def test_any_layers_and_frames(shape, layers, units, flags, density, background, batch, seed):
    same, bias, layer_norm, has_offset, is_still = flags
    geometries = []
    size = shape
    for filters, kernel, stride in layers:
        geometries.append(Geometry(*size, filters, kernel, stride, "same" if same else ("valid", "cover")[seed % 2]))
        size = filters, *geometries[-1].output_size
        assume(min(size) >= 1)
    # LayerNorm over a few channels, or over all-zero sums, is too ill-conditioned for float32.
    layer_norm &= bias and min(units, *(filters for filters, _, _ in layers)) >= 10
    trunk = ConvolutionalTrunk(ConvolutionalLayers(geometries, units, 1 / 255, bias, layer_norm))
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    for parameter in trunk.parameters():
        parameter.data.normal_(0, 0.3)
    usual, other = random.integers(256, size=(2, *shape), dtype=np.uint8)
    if is_still:
        usual[..., ::4] = usual[:1, :, ::4]
    trunk.set_images(usual * has_offset, usual if background == "right" else other)
    changes = random.integers(1, 256, size=(batch, *shape), dtype=np.uint8) * (random.random((batch, *shape)) < density)
    if is_still:  # the same change in every frame is listed once
        changes[..., ::2] = changes[:, :1, :, ::2]
    assert_matches_dense(trunk, usual + changes)


def test_a_still_weight_scales_the_mean_frame_of_a_stack_and_leaves_colours_alone(frames):
    damped, plain = (build(frames, still_weight=weight).trunk for weight in (0.25, 1))
    images = torch.from_numpy(frames[0]).float()
    assert_close(damped(torch.from_numpy(frames[0])), plain(images - 0.75 * images.mean(1, keepdim=True)))
    coloured = initial_network(NetworkSpec(Network(still_weight=0.25), "policy", (4, 84, 84), True, 6), 0).trunk
    assert_close(coloured(images), plain(images))


def test_rows_of_a_prepared_batch(frames):
    assert_matches_dense(build(frames).trunk, frames[0], rows=np.array([5, 0, 5, 2]))


def test_owned_networks_add_gradients_in_place_and_follow_new_weights(frames):
    network = build(frames, path="sparse")
    oracle = build(frames, path="dense")
    flat = engine_for(network, trained=True)
    expected = engine_for(oracle, trained=True)
    images = torch.from_numpy(frames[0])
    for factor in 1.0, -1.5:
        for each in flat, expected:
            each.load(each.weights * factor)
            # Two graphs are alive at once, and each needs its own buffers.
            (each.network(images[:5]).scores.sum() + each.network(images[5:]).values.sum()).backward()
        assert_close(flat.tensors[1], expected.tensors[1])


def test_an_ordinary_optimiser_trains_it(frames):
    outputs = []
    for path in "sparse", "dense":
        network = build(frames, path=path)
        optimizer = torch.optim.SGD(network.parameters(), 0.01)
        for _ in range(3):
            optimizer.zero_grad()
            network(torch.from_numpy(frames[0])).values.sum().backward()
            optimizer.step()
        outputs.append(network(torch.from_numpy(frames[0])).values.detach())
    assert_close(*outputs)


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("policy", {}),
        ("q", {}),
        ("q", {"dueling": True}),
        ("q", {"dueling": True, "quantiles": 16}),
        ("q", {"layer_norm": True}),
        ("policy", {"lstm": 22}),
    ],
    ids=str,
)
def test_acting_without_torch_agrees(frames, head, settings):
    network, oracle = (build(frames, head, path=path, **settings) for path in ("sparse", "dense"))
    states = torch.randn(len(frames[0]), network.state_size, generator=torch.manual_seed(0))
    engine_for(network, trained=False)
    with mock.patch.object(network, "forward", side_effect=AssertionError):
        found = network.predict(frames[0], states.numpy())
    for actual, expected in zip(found, oracle(torch.from_numpy(frames[0]), states), strict=True):
        torch.testing.assert_close(torch.from_numpy(actual), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("cells", [3, 21, 32])
def test_the_lstm_kernels_give_what_torch_gives(cells):
    network_spec = NetworkSpec(Network(lstm=cells, init="he"), "policy", (5,), False, 3)
    fused, plain = (engine_for(initial_network(network_spec, 0), trained=True) for _ in range(2))
    plain.network.memory.owned = False
    random = np.random.default_rng(0)
    inputs = random.normal(size=(6, 3, 5)).astype(np.float32), random.normal(size=(3, 2 * cells)).astype(np.float32)
    ended = random.random((6, 3)) < 0.3
    upstream = torch.from_numpy(random.normal(size=(6, 3, 2 * cells)))
    results = [each.network.unroll(*inputs, ended) for each in (fused, plain)]
    assert ["Unroll" in outputs.states.grad_fn.name() for outputs in results] == [True, False]
    for outputs in results:
        (outputs.scores.square().sum() + (outputs.states * upstream).sum()).backward()
    assert_close(results[0].states, results[1].states)
    assert_close(fused.tensors[1], plain.tensors[1])


def test_busy_frames_are_multiplied_as_whole_patches(frames):
    trunk = build(frames).trunk
    noise = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    quiet = np.broadcast_to(frames[1], (2, 4, 84, 84)).copy()
    assert not isinstance(trunk.find_changes(quiet).loan.buffers, np.ndarray)
    assert isinstance(trunk.find_changes(noise).loan.buffers, np.ndarray)
    assert_matches_dense(trunk, noise, rows=np.array([2, 0]))


def test_a_change_that_stands_still_is_listed_once():
    images = np.zeros((1, 4, 84, 84), np.uint8)
    background = np.zeros((1, 84, 84), np.uint8)
    images[0, :, 83, 83] = 7
    images[0, :, 0, 0] = [1, 2, 2, 2]
    images[0, :3, 9, 9] = 5
    pixels = build((None, background)).trunk.find_changes(images).loan.buffers
    assert sorted(np.rint(255 * pixels.values[: pixels.starts[1]])) == [1, 2, 2, 2, 5, 5, 5, 7]


def test_images_of_another_shape_are_refused(frames):
    with pytest.raises(ValueError, match="shape"):
        build(frames).trunk(torch.zeros(1, 4, 80, 80, dtype=torch.uint8))


@pytest.mark.parametrize(
    ("head", "settings"),
    [("policy", {}), ("q", {}), ("q", {"dueling": True, "units": 40, "quantiles": 7}), ("q", {"layer_norm": True})],
    ids=str,
)
def test_the_kernel_engine_gives_torchs_gradients(frames, head, settings):
    kernels = engine_for(build(frames, head, path="sparse", **settings), trained=True)
    oracle = TorchEngine(build(frames, head, path="dense", **settings), trained=True)
    upstream = np.random.default_rng(0).standard_normal((len(frames[0]), 7), np.float32)
    for engine in kernels, oracle:
        engine.forward(frames[0], record=True)
        engine.forward(frames[0][:2])  # acting in between leaves the record alone
        engine.backward(upstream[:, :6], upstream[:, 6] if head == "policy" else None)
    assert oracle.tensors[1].abs().max() > 0.01
    assert_close(kernels.tensors[1], oracle.tensors[1])


@pytest.mark.parametrize(
    ("steps", "batch", "is_blank", "takes_torch"), [(4, 2, False, False), (4, 2, True, False), (1, 9, False, True)]
)
def test_the_kernel_engine_gives_torchs_gradients_through_an_lstm(frames, steps, batch, is_blank, takes_torch):
    """A blank network's hidden vector is exactly zero, and must still pass gradients on."""
    kernels = engine_for(build(frames, path="sparse", lstm=22), trained=True)
    oracle = TorchEngine(build(frames, path="dense", lstm=22), trained=True)
    oracle.network.memory.owned = False
    random = np.random.default_rng(0)
    images = random.choice(frames[0], steps * batch)
    states = random.standard_normal((batch, 44), np.float32) * (not is_blank)
    ended = np.arange(steps * batch).reshape(steps, batch) == 3
    upstream = random.standard_normal((steps * batch, 7), np.float32)
    found = []
    for engine in kernels, oracle:
        if is_blank:
            engine.network.memory.from_input.weight.data.zero_()
            engine.network.memory.from_input.bias.data.zero_()
            engine.network.memory.from_hidden.bias.data.zero_()
        with mock.patch.object(engine.network, "unroll", wraps=engine.network.unroll) as by_torch:
            found.append(engine.unroll(images, states, ended))
        assert by_torch.called == (takes_torch or engine is oracle)
        engine.backward(upstream[:, :6], upstream[:, 6])
    for actual, expected in zip(*found, strict=True):
        assert_close(torch.tensor(actual), torch.tensor(expected))
    for actual, expected in zip(kernels.network.parameters(), oracle.network.parameters(), strict=True):
        assert_close(actual.grad, expected.grad)
    assert oracle.network.memory.from_input.weight.grad.abs().max() > 1e-3


@pytest.mark.parametrize("settings", [{}, {"input": "foreground", "bias": False, "still_weight": 0.2}], ids=str)
def test_an_engine_made_without_a_module_agrees_and_then_shares_its_weights_with_one(frames, settings):
    oracle = TorchEngine(build(frames, path="dense", **settings), trained=True)
    engine = KernelEngine(build(frames, **settings).kernel_spec, trained=True)
    upstream = np.random.default_rng(0).standard_normal((len(frames[0]), 7), np.float32)
    engine.forward(frames[0])  # what this prepares must be forgotten
    engine.load(oracle.weights)
    for each in engine, oracle:
        each.forward(frames[0], record=True)
        each.backward(upstream[:, :6], upstream[:, 6])
    assert_close(torch.from_numpy(engine.gradients), oracle.tensors[1])
    assert np.array_equal(engine.background, oracle.network.background)
    torch.testing.assert_close(engine.network.state_dict(), oracle.network.state_dict(), rtol=0, atol=0)
    for each in engine, oracle:
        each.load(each.weights * -1.5)
        each.network(torch.from_numpy(frames[0])).values.sum().backward()
    assert_close(engine.tensors[1], oracle.tensors[1])


def test_a_module_without_an_engine_reads_a_parameter_that_was_replaced(frames):
    network, oracle = (build(frames, path=path) for path in ("sparse", "dense"))
    images = torch.from_numpy(frames[0])
    network(images)
    for each in network, oracle:
        each.trunk.dense.weight = torch.nn.Parameter(-each.trunk.dense.weight.detach())
    assert_close(network(images).scores, oracle(images).scores)
