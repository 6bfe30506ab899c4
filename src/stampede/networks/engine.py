"""An engine runs a network whose weights it holds in one flat vector: `load`, `forward`, `backward`.

`TorchEngine` is the oracle. `KernelEngine` on a CPU and `GraphEngine` on a GPU give the same results within rounding,
without torch's cost for each call. All fill one flat vector of gradients, as autograd on the network does.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from stampede.frames import Observations
from stampede.kernels.simd import BLOCK, LANES, round_up
from stampede.ops.distributions import Distribution

if TYPE_CHECKING:
    from torch import Tensor, nn

Prediction = tuple[np.ndarray, np.ndarray, np.ndarray]  # scores, values, states
Shapes = dict[str, tuple[int, ...]]  # of parameters, by their names in torch and in the flat vector's order


def shapes_of(module: nn.Module) -> Shapes:
    return {name: tuple(parameter.shape) for name, parameter in module.named_parameters()}


def flat_size(shapes: Shapes) -> int:
    return round_up(sum(round_up(math.prod(shape), LANES) for shape in shapes.values()), BLOCK)


def views(vector: Any, shapes: Shapes) -> Iterator[tuple[str, Any]]:
    """Each parameter's part of a flat array or tensor."""
    begin = 0
    for name, shape in shapes.items():
        yield name, vector[begin : begin + math.prod(shape)].reshape(shape)
        begin += round_up(math.prod(shape), LANES)


class Player(Protocol):
    """All that playing takes. A `Network` is one."""

    state_size: int
    distribution: Distribution

    @property
    def background(self) -> np.ndarray | None:
        """Frames that are packed against this are the quickest to read."""

    def predict(self, observations: Observations, states: np.ndarray | None = None) -> Prediction: ...


class Engine(ABC):
    is_compiled = False  # whether `forward` and `backward` are much quicker than autograd on the network
    is_trained: bool  # or else it has no gradients
    samples_by_path: Counter[str]

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """On a GPU there are only the `tensors`."""

    @property
    @abstractmethod
    def gradients(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def tensors(self) -> tuple[Tensor, Tensor]:
        """The same two vectors, for torch."""

    @property
    @abstractmethod
    def network(self) -> Any:
        """The torch module, whose parameters are views of the weights."""

    @property
    @abstractmethod
    def player(self) -> Player: ...

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """The network's `state_dict`, as arrays. On the CPU, its parameters are views of the weights."""

    @abstractmethod
    def adopt(self, parameters: list[nn.Parameter]) -> None:
        """Take in the parameters of another module, after the network's."""

    @abstractmethod
    def load(self, weights: Any) -> None:
        """What lies beyond this engine's own weights belongs to other modules."""

    @abstractmethod
    def changed(self) -> None:
        """Call this after writing to `weights`."""

    @abstractmethod
    def warm_up(self, observations: Observations) -> None:
        """Load whatever a pass needs. This leaves a gradient behind."""

    @abstractmethod
    def forward(self, observations: Observations, states: np.ndarray | None = None, record: bool = False) -> Prediction:
        """With `record`, `backward` can follow."""

    @abstractmethod
    def unroll(self, observations: Observations, states: np.ndarray, ended: np.ndarray) -> Prediction:
        """`forward` with `record`, for the flattened steps of [time, batch] sequences that begin in `states`."""

    @abstractmethod
    def quantiles(self, observations: Observations, record: bool = False) -> np.ndarray:
        """`forward`, for a Q network without an LSTM, as [batch, action, quantile]. `backward` takes that shape."""

    @abstractmethod
    def backward(self, score_gradients: np.ndarray, value_gradients: np.ndarray | None = None) -> None:
        """Add to `gradients`, given those of the recorded scores and, of a policy, its values."""
