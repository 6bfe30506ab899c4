"""The engines that call torch."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stampede.frames import Observations
from stampede.kernels.simd import huge_page_zeros
from stampede.networks.engine import Engine, Player, Prediction, flat_size, shapes_of, views
from stampede.networks.graphs import GraphedPass
from stampede.networks.network import Network
from stampede.networks.trunks import SparseTrunk
from stampede.util.errors import TrainingError


class TorchEngine(Engine):
    """For any module on any device. Its parameters become views of the weights, and their `grad` of the gradients."""

    def __init__(self, network: nn.Module, trained: bool, size: int = 0, within: Engine | None = None) -> None:
        """A larger `size` leaves room for what `adopt` takes in. `within` an engine, it uses that one's room."""
        self._network = network
        self.is_trained = trained
        self.samples_by_path = within.samples_by_path if within else Counter()
        parameters = list(network.parameters())
        size = max(size, flat_size(shapes_of(network)))
        arrays = (within.weights, within.gradients) if within else map(huge_page_zeros, (size, size * trained))
        self._weights, self._gradients = (torch.from_numpy(array).to(parameters[0].device) for array in arrays)
        self._used = 0
        self.adopt(parameters)
        self._trunk: SparseTrunk | None = None
        if isinstance(network, Network):
            network.engine = within or self
            if network.memory is not None:
                network.memory.owned = True
            if isinstance(network.trunk, SparseTrunk):
                self._trunk = network.trunk
                self._trunk.owned = True
                self._trunk.samples_by_path = self.samples_by_path
        self.changed()

    @property
    def weights(self) -> np.ndarray:
        return self._weights.numpy()

    @property
    def gradients(self) -> np.ndarray:
        return self._gradients.numpy()

    @property
    def tensors(self) -> tuple[Tensor, Tensor]:
        return self._weights, self._gradients

    @property
    def network(self) -> Any:
        return self._network

    @property
    def player(self) -> Player:
        return self.network

    def state(self) -> dict[str, np.ndarray]:
        return self.network.state_arrays()

    def adopt(self, parameters: list[nn.Parameter]) -> None:
        shapes = {str(number): tuple(parameter.shape) for number, parameter in enumerate(parameters)}
        begin = self._used
        self._used += flat_size(shapes)
        if self._used > len(self._weights):
            raise TrainingError("Call self.trainable(module) in __init__, with the same modules every time.")
        for parameter, (_, view) in zip(parameters, views(self._weights[begin:], shapes), strict=True):
            parameter.data = view.copy_(parameter.detach())
            parameter.requires_grad_(self.is_trained and parameter.requires_grad)
        if self.is_trained:
            for parameter, (_, view) in zip(parameters, views(self._gradients[begin:], shapes), strict=True):
                parameter.grad = view

    def load(self, weights: Any) -> None:
        self._weights.copy_(torch.as_tensor(weights[: len(self._weights)]))
        self.changed()

    def changed(self) -> None:
        if self._trunk is not None:
            self._trunk.weights_changed()

    def warm_up(self, observations: Observations) -> None:
        self.network.predict(observations)
        self.network.run(np.asarray(observations), None).scores.sum().backward()

    def forward(self, observations: Observations, states: np.ndarray | None = None, record: bool = False) -> Prediction:
        with torch.set_grad_enabled(record):
            outputs = self.network.run(observations, states)
        if record:
            self._recorded: Any = outputs
        return outputs.arrays()

    def unroll(self, observations: Observations, states: np.ndarray, ended: np.ndarray) -> Prediction:
        sequences = observations.reshape(*ended.shape, *observations.shape[1:])
        self._recorded = self.network.unroll(sequences, states, ended).flattened()
        return self._recorded.arrays()

    def quantiles(self, observations: Observations, record: bool = False) -> np.ndarray:
        with torch.set_grad_enabled(record):
            outputs = self.network.q_values(observations)
        if record:
            self._recorded = [outputs]
        return outputs.numpy(force=True)

    def backward(self, score_gradients: np.ndarray, value_gradients: np.ndarray | None = None) -> None:
        given = [self.network.tensor(each) for each in (score_gradients, value_gradients) if each is not None]
        torch.autograd.backward(self._recorded[: len(given)], given)


class GraphEngine(TorchEngine):
    """For gray frames on a CUDA device, with plain heads and no LSTM."""

    is_compiled = True

    def __init__(self, network: Network, trained: bool, size: int = 0) -> None:
        super().__init__(network, trained, size)
        self._passes: dict[tuple[Any, ...], GraphedPass] = {}

    def forward(self, observations: Observations, states: np.ndarray | None = None, record: bool = False) -> Prediction:
        outputs = self._run(self._scores_and_values, observations, record)
        return outputs[:, :-1].copy(), outputs[:, -1].copy(), np.zeros((len(outputs), 0), np.float32)

    def quantiles(self, observations: Observations, record: bool = False) -> np.ndarray:
        return self._run(self.network.q_values, observations, record)

    def backward(self, score_gradients: np.ndarray, value_gradients: np.ndarray | None = None) -> None:
        if score_gradients.ndim == 2:
            of_values = np.zeros(len(score_gradients)) if value_gradients is None else value_gradients
            score_gradients = np.column_stack([score_gradients, of_values])
        self._recorded.backward(score_gradients)

    def _scores_and_values(self, images: Tensor) -> Tensor:
        scores, values, _ = self.network(images)
        return torch.cat([scores, values[:, None]], 1)

    def _run(self, compute: Callable[[Tensor], Tensor], observations: Observations, record: bool) -> np.ndarray:
        rows = 1 << (len(observations) - 1).bit_length()  # a power of two, so that few graphs are needed
        key = compute, rows, record
        if key not in self._passes:
            self._passes[key] = GraphedPass(compute, (rows, *observations.shape[1:]), self.network.device, record)
        if record:
            self._recorded = self._passes[key]
        self.samples_by_path["dense"] += len(observations)
        return self._passes[key].forward(observations)
