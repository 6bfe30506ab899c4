import numpy as np
import pytest
import torch

from stampede.config.network import Network
from stampede.networks.building import initial_network
from stampede.networks.engines import new_engine
from stampede.networks.initialisation import initialise
from stampede.networks.spec import NetworkSpec
from stampede.ops.actions import select_actions


def build(shape=(4, 84, 84), head="policy", difference=False, **settings):
    return initial_network(NetworkSpec(Network(**settings), head, shape, len(shape) == 3, 6, difference), 0)


@pytest.mark.parametrize(("trunk", "count"), [("nips", 676_144), ("nature", 1_684_128)])
def test_parameter_counts(trunk, count):
    assert sum(parameter.numel() for parameter in build(trunk=trunk).trunk.parameters()) == count


@pytest.mark.parametrize(
    ("trunk", "size", "flattened"), [("nips", 84, 3872), ("nips", 80, 3200), ("nature", 84, 7744), ("nature", 88, 7744)]
)
def test_same_padding_sizes(trunk, size, flattened):
    assert len(build((4, size, size), trunk=trunk, padding="same").trunk.dense.weight) == flattened


@pytest.mark.parametrize(("kind", "divisor"), [("raw", 255), ("unscaled", 1)])
def test_the_dense_path_is_the_textbook_network(kind, divisor):
    trunk = build(padding="same", path="dense", input=kind).trunk
    images = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    maps = images / divisor
    # The odd pixel of padding goes after.
    for layer, stride, padding in zip(trunk.convolutions, (4, 2), ((2, 2), (1, 2)), strict=True):
        padded = torch.nn.functional.pad(maps, padding * 2)
        maps = torch.conv2d(padded, layer.weight.permute(3, 2, 0, 1), layer.bias, stride).relu()
    expected = (maps.permute(0, 2, 3, 1).flatten(1) @ trunk.dense.weight + trunk.dense.bias).relu()
    torch.testing.assert_close(trunk(images), expected)


def test_initialisation():
    uniform = build().trunk.dense
    assert 0.99 < uniform.weight.abs().max() * 2592**0.5 <= 1.0001
    assert uniform.bias.abs().max() > 0
    orthogonal = build(init="orthogonal", head_gain=0.01)
    for layer, gain in (orthogonal.trunk.convolutions[0], 2**0.5), (orthogonal.scores, 0.01), (orthogonal.value, 1):
        matrix = layer.weight.flatten(0, -2) / gain
        torch.testing.assert_close(matrix.T @ matrix, torch.eye(matrix.shape[1]), atol=1e-4, rtol=0)
        assert not layer.bias.any()


def test_dueling_streams():
    network = build((5,), "q", dueling=True)
    inputs = torch.randn(3, 5)
    features = network.trunk(inputs)
    advantages = network.scores(features[:, :64])
    value = network.value(features[:, 64:])
    torch.testing.assert_close(network(inputs).scores, value + advantages - advantages.mean(1, keepdim=True))


@pytest.mark.parametrize(("size", "convolutions"), [(84, 3), (24, 2), (7, 0)])
def test_slim_does_with_fewer_layers_on_small_images(size, convolutions):
    assert len(getattr(build((3, size, size), trunk="slim").trunk, "convolutions", [])) == convolutions


def test_diff80_feeds_the_difference_of_two_frames():
    network = build((2, 80, 80), difference=True, mlp=[200])
    assert network.trunk.layers[0].weight.shape == (6400, 200)
    still = torch.randint(2, (1, 1, 80, 80), dtype=torch.uint8).repeat(1, 2, 1, 1) * 255
    torch.testing.assert_close(network(still).scores, network(torch.zeros_like(still)).scores)


def test_the_lstm_equals_torchs_and_forgets_at_endings():
    network = build((5,), lstm=8)
    cell = torch.nn.LSTMCell(64, 8)
    memory = network.memory
    order = torch.arange(32).view(4, 8)[[0, 1, 3, 2]].flatten()  # torch has the output gate last
    cell.weight_ih.data = memory.from_input.weight.T[order]
    cell.bias_ih.data = memory.from_input.bias[order]
    cell.weight_hh.data = memory.from_hidden.weight.T[order]
    cell.bias_hh.data = memory.from_hidden.bias[order]
    observations = torch.randn(4, 2, 5)
    start = torch.randn(2, 16)
    ended = np.array([[0, 0], [1, 0], [0, 0], [0, 1]], bool)
    outputs = network.unroll(observations.numpy(), start.numpy(), ended)
    state = start.chunk(2, 1)
    for t in range(4):
        state = cell(network.trunk(observations[t]), state)
        torch.testing.assert_close(outputs.states[t], torch.cat(state, 1))
        torch.testing.assert_close(outputs.scores[t], network.scores(state[0]))
        state = tuple(part * torch.from_numpy(~ended[t])[:, None] for part in state)


@pytest.mark.parametrize(
    ("scores", "greedy", "epsilon", "expected"),
    [
        (np.log([0.7, 0.3]), False, 0.0, [0.7, 0.3]),
        (np.log([0.7, 0.3]), False, 0.5, [0.6, 0.4]),
        ([1.0, 1.0, 1.0, 1.0], True, 0.0, [0.25] * 4),
        ([2.0, 0.0, 2.0], True, 0.0, [0.5, 0.0, 0.5]),
        ([0.0, 1.0], True, 0.2, [0.1, 0.9]),
    ],
)
def test_action_frequencies(scores, greedy, epsilon, expected):
    rows = np.tile(np.float32(scores), (20_000, 1))
    actions, logs = select_actions(rows, greedy, np.full(len(rows), epsilon), np.random.default_rng(0))
    assert np.bincount(actions, minlength=len(expected)) / len(rows) == pytest.approx(expected, abs=0.012)
    assert np.exp(logs) == pytest.approx(np.array(expected)[actions], rel=1e-5)


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("policy", {}),
        ("policy", {"trunk": "nature", "lstm": 20, "bias": False, "init": "orthogonal"}),
        ("q", {"layer_norm": True, "dueling": True, "quantiles": 3, "padding": "same"}),
        ("q", {"trunk": "slim", "dueling": True, "lstm": 8}),
        ("q", {"trunk": "tiles", "dueling": True, "convolutions": [[16, 4, 4], [48, 4, 2]]}),
        ("policy", {"trunk": "tiles", "init": "he"}),
    ],
    ids=str,
)
def test_a_description_gives_the_same_first_weights_with_torch_and_without(head, settings):
    shape = (4, 4096, 4) if settings.get("trunk") == "tiles" else (4, 84, 84)
    spec = NetworkSpec(Network(**settings), head, shape, True, 6)
    network = initial_network(spec, 5)
    assert list(spec.shapes().items()) == [(name, each.shape) for name, each in network.named_parameters()]
    state = new_engine(spec, trained=False).state()
    initialise(state, spec.settings, 5)
    np.testing.assert_equal(state, network.state_arrays())
