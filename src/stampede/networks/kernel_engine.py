"""The engine for the built-in trunks on the CPU. It imports torch only if it is asked for something of torch's."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from stampede.frames import Observations
from stampede.kernels import heads as kernels
from stampede.kernels.simd import LANES, huge_page_zeros
from stampede.networks import recurrence
from stampede.networks.engine import Engine, Player, Prediction, flat_size, views
from stampede.networks.sparse import KernelPath
from stampede.networks.spec import NetworkSpec

if TYPE_CHECKING:
    from torch import Tensor, nn

    from stampede.networks.network import Network


class KernelEngine(Engine):
    """Torch takes the backward pass of a LayerNorm after the dense layer, and of an LSTM."""

    is_compiled = True

    def __init__(self, spec: NetworkSpec, trained: bool, size: int = 0) -> None:
        """The weights start at zero. A larger `size` leaves room for those that `adopt` takes in."""
        self._spec = spec
        self.is_trained = trained
        self.state_size = 2 * spec.settings.lstm
        self.distribution = spec.distribution
        self.samples_by_path = Counter()
        shapes = spec.shapes()
        self._weights = huge_page_zeros(max(size, flat_size(shapes)))
        self._gradients = huge_page_zeros(len(self._weights) * trained)
        self._named = named = dict(views(self._weights, shapes))
        self._named_gradients = dict(views(self._gradients, shapes)) if trained else {}
        self._path: KernelPath | None = None
        self._torch: Engine | None = None
        self._parameters: dict[str, nn.Parameter] = {}  # torch's, once there are any
        self._norm = self._layer("trunk.norm", (0,), (0,))
        self._lstm = self._layer("memory")
        units = len(named["scores.weight"])
        floats = (np.zeros(size, np.float32) for size in (units, spec.settings.quantiles or 1, LANES))
        self._scratch = kernels.Scratch(np.zeros(units + 1, np.int64), *floats)
        value = self._layer("value", (0, 1), (0,))
        self._heads: list[Any] = [*self._layer("scores"), *value, spec.head == "q", self._scratch]
        self._tape: Any = None

    def _layer(self, layer: str, *missing: tuple[int, ...]) -> list[np.ndarray]:
        found = [array for name, array in self._named.items() if name.startswith(f"{layer}.")]
        return found or [np.zeros(shape, np.float32) for shape in missing]

    def attach(self, network: Network) -> Engine:
        """Take the module's weights. From now on it and the kernels share them, and what is prepared from them."""
        from stampede.networks.torch_engine import TorchEngine

        self._torch = TorchEngine(network, self.is_trained, within=self)
        self._parameters = dict(network.named_parameters())
        self._path = None
        return self._torch

    @property
    def _in_torch(self) -> Engine:
        if self._torch is not None:
            return self._torch
        from stampede.networks.building import build_network

        weights = self._weights.copy()
        engine = self.attach(build_network(self._spec))
        self.load(weights)
        return engine

    @property
    def weights(self) -> np.ndarray:
        return self._weights

    @property
    def gradients(self) -> np.ndarray:
        return self._gradients

    @property
    def tensors(self) -> tuple[Tensor, Tensor]:
        return self._in_torch.tensors

    @property
    def network(self) -> Any:
        return self._in_torch.network

    @property
    def player(self) -> Player:
        return self

    @property
    def background(self) -> np.ndarray | None:
        if self._torch is not None:
            return self.network.background
        return self._spec.images()[1] if self._spec.geometries() else None

    def state(self) -> dict[str, np.ndarray]:
        if self._torch is not None:
            return self._torch.state()
        images = zip(("trunk.offset", "trunk.background"), self._spec.images(), strict=True)
        return self._named | dict(images if self._spec.geometries() else ())

    def adopt(self, parameters: list[nn.Parameter]) -> None:
        self._in_torch.adopt(parameters)

    def load(self, weights: Any) -> None:
        np.copyto(self._weights, np.asarray(weights[: len(self._weights)]))
        self.changed()

    def changed(self) -> None:
        if self._torch is not None:
            self._torch.changed()
        elif self._path is not None:
            self._path.forget_weights()

    def warm_up(self, observations: Observations) -> None:
        self.backward(self.forward(observations, record=True)[0])

    def forward(self, observations: Observations, states: np.ndarray | None = None, record: bool = False) -> Prediction:
        found = self._run(observations, states, record)
        return self._in_torch.forward(observations, states, record) if found is None else found[1]

    def predict(self, observations: Observations, states: np.ndarray | None = None) -> Prediction:
        return self.forward(observations, states)

    def unroll(self, observations: Observations, states: np.ndarray, ended: np.ndarray) -> Prediction:
        found = self._run(observations, states, True, ended)
        return self._in_torch.unroll(observations, states, ended) if found is None else found[1]

    def quantiles(self, observations: Observations, record: bool = False) -> np.ndarray:
        found = self._run(observations, None, record)
        return self._in_torch.quantiles(observations, record) if found is None else found[0]

    def _path_for(self, observations: Observations) -> KernelPath | None:
        if self._torch is not None or observations.dtype != np.uint8 or not len(observations):
            return self.network.trunk.path_for(observations)
        if self._path is None:
            self._path = self._spec.kernel_path(lambda name: self._named[f"trunk.{name}"])
        return self._path

    def _run(
        self, observations: Observations, states: np.ndarray | None, record: bool, ended: np.ndarray | None = None
    ) -> tuple[np.ndarray, Prediction] | None:
        rows = len(observations)
        sequences = rows if ended is None else ended.shape[1]
        backward_needs_torch = len(self._norm[0]) or (self._lstm and sequences >= recurrence.TORCH_FROM)
        path = None if record and backward_needs_torch else self._path_for(observations)
        if record:
            self._tape = None
        if path is None:
            return None
        self.samples_by_path["sparse"] += rows
        pixels = path.find_changes(observations)
        loan = path.borrow_tape(rows)
        features = path.forward(pixels, loan.buffers)
        kernels.rectify(features, *self._norm)
        lstm_tape = None
        if states is None or not self._lstm:
            states = np.zeros((rows, self.state_size), np.float32)
        if self._lstm:
            ended = np.zeros((1, rows), np.bool_) if ended is None else np.ascontiguousarray(ended)
            inputs = features.reshape(*ended.shape, -1)
            steps = recurrence.unroll(inputs, states, ended, self._lstm)
            lstm_tape = inputs, ended, steps
            states = steps[-1].reshape(rows, -1)
            features = states[:, : states.shape[1] // 2].copy()
        if record:
            self._tape = path, pixels, loan, features, lstm_tape
        scores = np.empty((rows, self._spec.actions), np.float32)
        values = np.empty(rows, np.float32)
        outputs = np.empty((rows, len(self._named["scores.bias"])), np.float32)
        kernels.heads(features, outputs, scores, values, *self._heads)
        return outputs.reshape(*scores.shape, -1), (scores, values, states)

    def _gradient_of(self, name: str) -> np.ndarray:
        is_frozen = self._parameters and not self._parameters[name].requires_grad
        return np.zeros_like(self._named[name]) if is_frozen else self._named_gradients[name]

    def backward(self, score_gradients: np.ndarray, value_gradients: np.ndarray | None = None) -> None:
        if self._tape is None:
            return self._in_torch.backward(score_gradients, value_gradients)
        path, pixels, loan, features, lstm_tape = self._tape
        settings = self._spec.settings
        if score_gradients.ndim == 2 and (count := settings.quantiles):  # those of the quantiles' mean
            score_gradients = np.repeat(score_gradients[..., None] / count, count, 2)
        if settings.dueling:
            value_gradients = score_gradients.sum(1)
            score_gradients = score_gradients - value_gradients[:, None] / score_gradients.shape[1]
        heads = [("scores", 0, score_gradients)]
        if value_gradients is not None:
            heads.append(("value", features.shape[1] - len(self._named["value.weight"]), value_gradients))
        sums = np.zeros_like(features)
        for layer, first, gradients in heads:
            upstream = np.ascontiguousarray(gradients, np.float32).reshape(len(features), -1)
            weights = self._named[f"{layer}.weight"]
            collected = self._gradient_of(f"{layer}.weight")
            kernels.head_backward(features, not self._lstm, first, weights, upstream, collected, sums, self._scratch)
            self._gradient_of(f"{layer}.bias")[:] += upstream.sum(0)
        if self._lstm:
            sums = self._lstm_backward(sums, *lstm_tape)
        path.backward(sums, pixels, loan.buffers, lambda name: self._gradient_of(f"trunk.{name}"))

    def _lstm_backward(self, gradients: np.ndarray, inputs: np.ndarray, ended: np.ndarray, steps: Any) -> np.ndarray:
        """From the gradients of the hidden vectors, those of the trunk's sums before their ReLU."""
        of_states = np.concatenate([gradients, np.zeros_like(gradients)], 1).reshape(*ended.shape, -1)
        of_inputs = recurrence.unroll_backward(inputs, ended, steps, of_states, self.network.memory.parameters())
        return (of_inputs.numpy() * (inputs > 0)).reshape(len(gradients), -1)
