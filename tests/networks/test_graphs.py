"""The engine of CUDA graphs against the one that calls torch. Without a GPU, the same steps run uncaptured."""

import numpy as np
import pytest
import torch
from harness import needs_cuda

from stampede.config.network import Network as Settings
from stampede.frames import FrameFormat
from stampede.networks.building import initial_network
from stampede.networks.spec import NetworkSpec
from stampede.networks.torch_engine import GraphEngine, TorchEngine

SHAPE = 4, 36, 36


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if request.param == "cpu":
        monkeypatch.setattr("stampede.networks.graphs.captured", lambda steps: steps)
    return torch.device(request.param)


def passes(engine, takes_quantiles):
    """Batches of 6 and 5 share a graph, whose spare rows then hold old images. The weights change in between."""
    random = np.random.default_rng(0)
    layout = FrameFormat(SHAPE, 4, False, np.zeros((1, *SHAPE[1:]), np.uint8))
    for rows, pack in (6, np.asarray), (5, layout.pack), (1, np.asarray):
        images = pack(random.integers(256, size=(rows, *SHAPE), dtype=np.uint8))
        if takes_quantiles:
            outputs = [engine.quantiles(images, record=True)]
        else:
            outputs = engine.forward(images, record=True)[: 2 if engine.network.head == "policy" else 1]
        yield from engine.forward(np.asarray(images)[::-1].copy())[:2]
        engine.backward(*(random.standard_normal(each.shape, np.float32) for each in outputs))
        yield from outputs
        yield engine.tensors[1].numpy(force=True).copy()
        engine.load(engine.tensors[0] * 1.1)


@pytest.mark.parametrize(
    ("head", "changes", "takes_quantiles"),
    [("policy", {"padding": "same"}, False), ("q", {}, False), ("q", {"dueling": True, "quantiles": 3}, True)],
)
def test_graphs_give_torchs_outputs_and_gradients(device, head, changes, takes_quantiles):
    found = []
    for kind in GraphEngine, TorchEngine:
        network = initial_network(NetworkSpec(Settings(trunk="nips", path="dense", **changes), head, SHAPE, True, 5), 0)
        network.move(device)
        found.append([each.copy() for each in passes(kind(network, trained=True), takes_quantiles)])
    for ours, theirs in zip(*found, strict=True):
        assert np.abs(theirs).max() > 0
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
