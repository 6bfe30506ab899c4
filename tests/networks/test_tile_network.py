"""The tile network's kernels against its torch module."""

import numba
import numpy as np
import pytest
import torch

from stampede import InputError
from stampede.config.atari import Atari
from stampede.config.network import Network as Settings
from stampede.envs.task import Task
from stampede.kernels import tile_forward
from stampede.kernels.tile_network import Tape
from stampede.networks.building import initial_network
from stampede.networks.engines import engine_for
from stampede.networks.spec import NetworkSpec
from stampede.networks.tiles import Threshold


def observations(count=6):
    task = Task("ms_pacman", Atari(preprocessing="tiles"), None)
    return task.random_observations(np.random.SeedSequence(0), 3 * count + 90)[92::3].copy()


def network(head="q", **changes):
    settings = Settings(trunk="tiles", init="he", still_weight=0.6, threshold=0.04, least_activity=0.4, **changes)
    built = initial_network(NetworkSpec(settings, head, (4, 4096, 4), True, 5), 0)
    with torch.no_grad():
        first = built.trunk.convolutions[0]
        generator = torch.Generator().manual_seed(0)
        for part in first.own, first.by_row, first.by_column:
            part.normal_(0, 0.1, generator=generator)
        for name, part in built.trunk.dense.named_parameters():
            if name.startswith("by_"):
                part.normal_(0, 0.05, generator=generator)
        for layer in *built.trunk.convolutions, built.trunk:
            layer.activation.lift.copy_(torch.linspace(0, 0.1, len(layer.activation.lift)))
    return built


def test_a_feature_adds_its_rows_to_its_block():
    """By hand: cell (9, 6) is place (1, 2) of block (2, 1), and a feature of 5 pixels counts (5/20)^0.4."""
    layer = network().trunk.convolutions[0]
    features = torch.zeros(1, 4, 4096, 4, dtype=torch.uint8)
    features[0, 3, :2] = torch.tensor([[9, 6, 70, 5], [9, 6, 3, 128 + 64 + 20]])
    features[0, 1, :2] = torch.tensor([[8, 4, 70, 20], [0, 0, 3, 128 + 20]])  # an older frame's still one is left out

    def row(colour, frame, y, x):
        shared = layer.by_colour[colour, frame, 0, 0] + layer.by_place[frame, y, x]
        lines = layer.by_row[colour, frame, y, 0] + layer.by_column[colour, frame, 0, x]
        return layer.own[colour, frame, y, x] + shared + lines

    sums = 0.574349 * row(70, 3, 1, 2) + 0.6 * 0.62**2 * row(3, 3, 1, 2) + row(70, 1, 0, 0) + layer.activation.lift
    expected = torch.zeros(1, 32, 10, 10)
    expected[0, :, 2, 1] = sums * (sums > 0.04)
    torch.testing.assert_close(layer(features), expected)


def test_a_position_shares_dense_weights_with_its_row_and_its_column():
    """Input 6·64 + 9 is filter 9 at position (1, 2)."""
    dense = network().trunk.dense
    expected = dense.weight[6 * 64 + 9] + (dense.by_row[1, 0, 9] + dense.by_column[2, 9]) / 2 + dense.bias
    torch.testing.assert_close(dense(torch.eye(1024)[[6 * 64 + 9]])[0], expected)


def test_a_lift_rises_by_what_its_channel_lacks_of_the_least_activity():
    """Four places are used. The channels are active in 0, 1 and 3 of them, and 2 are wanted."""
    layer = Threshold(3, threshold=0.5, least_activity=0.5)
    sums = torch.tensor([[0.0, 0, 0, 0.5, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 0]]).view(1, 3, 1, 5)
    (7 * layer(sums, torch.tensor([1, 1, 1, 1, 0]).view(1, 1, 1, 5))).sum().backward()
    assert layer.lift.grad.tolist() == pytest.approx([-1e-3, -0.5e-3, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"dueling": True, "units": 128}, {"head": "policy", "convolutions": [[16, 4, 4], [80, 4, 2]], "units": 48}],
)
@pytest.mark.parametrize("is_noise", [False, True])
def test_the_kernels_give_torchs_outputs_and_gradients(changes, is_noise):
    random = np.random.default_rng(0)
    inputs = observations(70)  # more than the dense layer takes at once
    if is_noise:  # as a damaged file might hold
        inputs[:, :, :300] = random.integers(256, size=(70, 4, 300, 4))
    upstream = random.standard_normal((len(inputs), 5)).astype(np.float32)
    upstream[2] = 0
    found = []
    for path in "sparse", "dense":
        engine = engine_for(network(**changes, path=path), trained=True)
        assert engine.is_compiled == (path == "sparse")
        for _ in range(2):  # the second pass shows whatever the first left behind
            scores, values, _ = engine.forward(inputs, record=True)
            engine.backward(upstream)
        assert set(engine.network.trunk.samples_by_path) == {path}
        found.append([scores, values, *(each.grad.numpy() for each in engine.network.trunk.parameters())])
    for ours, theirs in zip(*found, strict=True):
        assert np.abs(theirs).max() > 0
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_a_colour_that_first_appears_late_counts_at_once():
    inputs = observations()
    recoloured = inputs.copy()
    recoloured[..., 2] = 127 - inputs[..., 2]
    ours, theirs = (engine_for(network(dueling=True, units=128, path=path), False) for path in ("sparse", "dense"))
    for each in inputs, recoloured:
        np.testing.assert_allclose(ours.forward(each)[0], theirs.forward(each)[0], atol=1e-4)


@pytest.mark.parametrize("compresses", [False, True])
def test_active_units_are_listed_alike_with_and_without_avx512(compresses, monkeypatch):
    monkeypatch.setattr(tile_forward, "_COMPRESSES", compresses)
    sums = np.zeros(112, np.float32)
    sums[[0, 16, 17, 40, 79, 80, 95, 96]] = 9, 1, 0.5, -3, 2, 3, 4, 9
    tape = Tape(*[np.zeros(1)] * len(Tape._fields))._replace(rows=np.zeros(99, "u4"), values=np.zeros(99, "f4"))
    end = numba.njit(tile_forward._keep.py_func)(sums, 16, 80, 100, np.float32(0.5), tape, 2)
    assert tape.rows[:end].tolist() == [0, 0, 100, 163, 164, 179]
    assert tape.values[:end].tolist() == [0, 0, 1, 2, 3, 4]
    assert np.flatnonzero(sums).tolist() == [0, 96]


def test_under_a_noisy_layer_the_kernels_stop_after_the_convolution():
    inputs = observations()
    found = []
    for path in "sparse", "dense":
        rainbow = network(atoms=5, noise=0.5, path=path)
        scores = rainbow.run(inputs, None).scores
        scores.square().sum().backward()
        found.append([scores.detach(), *(each.grad for each in rainbow.trunk.convolutions.parameters())])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("changes", [{"units": 100}, {"convolutions": [[32, 8, 4], [64, 4, 2]]}])
def test_shapes_that_the_kernels_lack_are_refused(changes):
    with pytest.raises(InputError, match="multiples of 16"):
        network(**changes)
