"""An engine runs a network whose weights it holds in one flat vector: `load`, `forward`, `backward`.

`Engine` calls torch, and is the oracle. `KernelEngine` on a CPU and `GraphEngine` on a GPU give the same results within
rounding, without torch's cost for each call. All fill one flat vector of gradients, as autograd on the network does.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stampede.frames import Observations
from stampede.kernels import heads as kernels
from stampede.kernels.simd import BLOCK, LANES, huge_page_zeros, round_up
from stampede.networks.graphs import GraphedPass
from stampede.networks.lstm import TORCH_FROM, unroll, unroll_backward
from stampede.networks.network import Network, Outputs, Prediction
from stampede.networks.trunks import ConvolutionalTrunk, SparseTrunk
from stampede.util.errors import TrainingError


def flat_size(parameters: list[nn.Parameter]) -> int:
    return round_up(sum(round_up(parameter.numel(), LANES) for parameter in parameters), BLOCK)


class Engine:
    """The module's parameters become views of `weights`. If it is `trained`, their gradients lie in `gradients`."""

    is_compiled = False  # whether `forward` and `backward` are much quicker than autograd on the network

    def __init__(self, network: nn.Module, trained: bool, spare: int = 0) -> None:
        """`spare` leaves room for the parameters of other modules, which `adopt` takes in."""
        self.network: Any = network
        parameters = list(network.parameters())
        size = flat_size(parameters) + spare
        self.weights = torch.from_numpy(huge_page_zeros(size)).to(parameters[0].device)
        self.gradients = torch.from_numpy(huge_page_zeros(size * trained)).to(parameters[0].device)
        self._used = 0
        self.adopt(parameters)
        if isinstance(network, Network):
            network.engine = self
            if network.memory is not None:
                network.memory.owned = True

    def adopt(self, parameters: list[nn.Parameter]) -> None:
        begin = self._used
        self._used += flat_size(parameters)
        if self._used > len(self.weights):
            raise TrainingError("Call self.trainable(module) in __init__, with the same modules every time.")
        for parameter in parameters:
            span = slice(begin, begin + parameter.numel())
            begin += round_up(parameter.numel(), LANES)
            parameter.data = self.weights[span].view_as(parameter).copy_(parameter.detach())
            parameter.requires_grad_(len(self.gradients) > 0 and parameter.requires_grad)
            if len(self.gradients):
                parameter.grad = self.gradients[span].view_as(parameter)

    def load(self, weights: np.ndarray | Tensor) -> None:
        """What lies beyond this engine's own weights belongs to other modules."""
        self.weights.copy_(torch.as_tensor(weights[: len(self.weights)]))
        self.changed()

    def changed(self) -> None:
        """Call this after writing to `weights`."""

    def forward(self, observations: Observations, states: np.ndarray | None = None, record: bool = False) -> Prediction:
        """With `record`, `backward` can follow."""
        with torch.set_grad_enabled(record):
            outputs = self.network.run(observations, states)
        if record:
            self._recorded: Any = outputs
        return outputs.arrays()

    def unroll(self, observations: Observations, states: np.ndarray, ended: np.ndarray) -> Prediction:
        """`forward` with `record`, for the flattened steps of [time, batch] sequences that begin in `states`."""
        sequences = observations.reshape(*ended.shape, *observations.shape[1:])
        self._recorded = Outputs(*(each.flatten(0, 1) for each in self.network.unroll(sequences, states, ended)))
        return self._recorded.arrays()

    def quantiles(self, observations: Observations, record: bool = False) -> np.ndarray:
        """`forward`, for a Q network without an LSTM, as [batch, action, quantile]. `backward` takes that shape."""
        with torch.set_grad_enabled(record):
            outputs = self.network.q_values(observations)
        if record:
            self._recorded = [outputs]
        return outputs.numpy(force=True)

    def backward(self, score_gradients: np.ndarray, value_gradients: np.ndarray | None = None) -> None:
        """Add to `gradients`, given those of the recorded scores and, of a policy, its values."""
        given = [self.network.tensor(each) for each in (score_gradients, value_gradients) if each is not None]
        torch.autograd.backward(self._recorded[: len(given)], given)


def _arrays(module: nn.Module | None, *missing: tuple[int, ...]) -> list[np.ndarray]:
    if module is None:
        return [np.zeros(shape, np.float32) for shape in missing]
    return [parameter.detach().numpy() for parameter in module.parameters()]


def _gradient_of(parameter: Any) -> np.ndarray:
    return parameter.grad.numpy() if parameter.requires_grad else np.zeros(parameter.shape, np.float32)


class KernelEngine(Engine):
    """For convolutions on the CPU. Torch takes masks, several actions, and a LayerNorm's backward pass."""

    is_compiled = True

    def __init__(self, network: Network, trained: bool, spare: int = 0) -> None:
        super().__init__(network, trained, spare)
        self._trunk = self.network.trunk
        self._trunk.owned = True
        self._norm = _arrays(self._trunk.norm, (0,), (0,))
        self._lstm = _arrays(network.memory)
        self._heads: list[Any] = [*_arrays(network.scores), *_arrays(network.value, (0, 1), (0,)), network.head == "q"]
        units = len(network.scores.weight)
        floats = (np.zeros(size, np.float32) for size in (units, network.quantiles or 1, LANES))
        self._scratch = kernels.Scratch(np.zeros(units + 1, np.int64), *floats)
        self._heads.append(self._scratch)
        self._tape: Any = None
        self.changed()

    def changed(self) -> None:
        self._trunk.weights_changed()

    def forward(self, observations: Observations, states: np.ndarray | None = None, record: bool = False) -> Prediction:
        found = self._run(observations, states, record)
        return super().forward(observations, states, record) if found is None else found[1]

    def unroll(self, observations: Observations, states: np.ndarray, ended: np.ndarray) -> Prediction:
        found = self._run(observations, states, True, ended)
        return super().unroll(observations, states, ended) if found is None else found[1]

    def quantiles(self, observations: Observations, record: bool = False) -> np.ndarray:
        found = self._run(observations, None, record)
        return super().quantiles(observations, record) if found is None else found[0]

    def _run(
        self, observations: Observations, states: np.ndarray | None, record: bool, ended: np.ndarray | None = None
    ) -> tuple[np.ndarray, Prediction] | None:
        rows = len(observations)
        sequences = rows if ended is None else ended.shape[1]
        backward_needs_torch = self._trunk.norm is not None or (self._lstm and sequences >= TORCH_FROM)
        needs_torch = not self.network.has_kernel_heads or (record and backward_needs_torch)
        pixels = None if needs_torch else self._trunk.find_changes(observations)
        if record:
            self._tape = None
        if pixels is None:
            return None
        path = self._trunk.sparse_path(pixels)
        loan = path.borrow_tape(rows)
        features = path.forward(pixels, loan.buffers)
        kernels.rectify(features, *self._norm)
        lstm_tape = None
        if states is None or not self._lstm:
            states = np.zeros((rows, self.network.state_size), np.float32)
        if self._lstm:
            ended = np.zeros((1, rows), np.bool_) if ended is None else np.ascontiguousarray(ended)
            inputs = features.reshape(*ended.shape, -1)
            steps = unroll(inputs, states, ended, self._lstm)
            lstm_tape = inputs, ended, steps
            states = steps[-1].reshape(rows, -1)
            features = states[:, : states.shape[1] // 2].copy()
        if record:
            self._tape = path, pixels, loan, features, lstm_tape
        scores = np.empty((rows, self.network.actions), np.float32)
        values = np.empty(rows, np.float32)
        outputs = np.empty((rows, len(self._heads[1])), np.float32)
        kernels.heads(features, outputs, scores, values, *self._heads)
        return outputs.reshape(*scores.shape, -1), (scores, values, states)

    def backward(self, score_gradients: np.ndarray, value_gradients: np.ndarray | None = None) -> None:
        if self._tape is None:
            return super().backward(score_gradients, value_gradients)
        path, pixels, loan, features, lstm_tape = self._tape
        if score_gradients.ndim == 2 and (count := self.network.quantiles):  # those of the quantiles' mean
            score_gradients = np.repeat(score_gradients[..., None] / count, count, 2)
        if self.network.dueling:
            value_gradients = score_gradients.sum(1)
            score_gradients = score_gradients - value_gradients[:, None] / score_gradients.shape[1]
        heads = [(self.network.scores, self._heads[0], 0, score_gradients)]
        if value_gradients is not None:
            heads.append((self.network.value, self._heads[2], features.shape[1] - len(self._heads[2]), value_gradients))
        sums = np.zeros_like(features)
        for layer, weights, first, gradients in heads:
            upstream = np.ascontiguousarray(gradients, np.float32).reshape(len(features), -1)
            collected = _gradient_of(layer.weight)
            kernels.head_backward(features, not self._lstm, first, weights, upstream, collected, sums, self._scratch)
            _gradient_of(layer.bias)[:] += upstream.sum(0)
        if self._lstm:
            sums = self._lstm_backward(sums, *lstm_tape)
        path.backward(sums, pixels, loan.buffers, _gradient_of)

    def _lstm_backward(self, gradients: np.ndarray, inputs: np.ndarray, ended: np.ndarray, steps: Any) -> np.ndarray:
        """From the gradients of the hidden vectors, those of the trunk's sums before their ReLU."""
        of_states = np.concatenate([gradients, np.zeros_like(gradients)], 1).reshape(*ended.shape, -1)
        of_inputs = unroll_backward(inputs, ended, steps, of_states, self.network.memory.parameters()).numpy()
        return (of_inputs * (inputs > 0)).reshape(len(gradients), -1)


class GraphEngine(Engine):
    """For gray frames on a CUDA device, with plain heads and no LSTM."""

    is_compiled = True

    def __init__(self, network: Network, trained: bool, spare: int = 0) -> None:
        super().__init__(network, trained, spare)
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
        self.network.trunk.samples_by_path["dense"] += len(observations)
        return self._passes[key].forward(observations)


def engine_for(network: nn.Module, trained: bool, spare: int = 0) -> Engine:
    """The quickest engine that suits it."""
    if not (isinstance(network, Network) and isinstance(network.trunk, SparseTrunk)):
        return Engine(network, trained, spare)
    if network.device.type == "cpu":
        return KernelEngine(network, trained, spare)
    is_plain = isinstance(network.trunk, ConvolutionalTrunk) and network.has_kernel_heads and not network.state_size
    if network.device.type == "cuda" and is_plain:
        return GraphEngine(network, trained, spare)
    return Engine(network, trained, spare)


def frozen(network: Network) -> Network:
    """A copy for playing, which prepares its weights once rather than at every step."""
    return engine_for(copy.deepcopy(network), trained=False).network


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Small batches run fastest on one thread, and give the same result on every machine size."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
