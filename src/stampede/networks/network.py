"""A trunk, an optional LSTM, and linear heads."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stampede.frames import Observations
from stampede.kernels.heads import MASKED
from stampede.networks.engine import Prediction
from stampede.networks.layers import Dense
from stampede.networks.lstm import LSTM
from stampede.networks.sparse import SparseInputs
from stampede.networks.spec import Head, NetworkSpec
from stampede.networks.trunks import ConvolutionalTrunk, CustomTrunk, PerceptronTrunk, SparseTrunk
from stampede.ops.distributions import Distribution, Gaussian

Trunk = SparseTrunk | PerceptronTrunk | CustomTrunk


class Outputs(NamedTuple):
    scores: Tensor  # [..., action]: logits, or Q values
    values: Tensor  # [...]: V, or the largest Q
    states: Tensor  # [..., state]: after the observation; of width 0 without an LSTM

    def flattened(self) -> "Outputs":
        """From [time, batch] steps to a row for each."""
        return Outputs(*(output.flatten(0, 1) for output in self))

    def arrays(self) -> Prediction:
        return self.scores.numpy(force=True), self.values.numpy(force=True), self.states.numpy(force=True)


class Network(nn.Module):
    moments: Tensor | None

    def __init__(self, trunk: Trunk, spec: NetworkSpec) -> None:
        super().__init__()
        settings = spec.settings
        self.trunk = trunk
        self.head: Head = spec.head
        self.dueling: bool = settings.dueling
        self.quantiles: int = settings.quantiles
        self.actions: int = spec.actions  # scores
        self.distribution: Distribution = spec.distribution
        self.memory = LSTM(trunk.features, settings.lstm) if settings.lstm else None
        self.state_size: int = 2 * settings.lstm
        self._split_streams = settings.has_two_streams and not isinstance(trunk, CustomTrunk)
        features = settings.lstm or trunk.features // (2 if self._split_streams else 1)
        numbers = self.distribution.size if isinstance(self.distribution, Gaussian) else 0
        self.scores = Dense(features, numbers or self.actions * (self.quantiles or 1))
        self.value = Dense(features, self.quantiles or 1) if self.head == "policy" or self.dueling else None
        self.log_deviations = nn.Parameter(torch.zeros(numbers)) if numbers else None
        self._masked_shape: tuple[int, ...] = spec.shape if spec.is_masked else ()
        self.register_buffer("moments", torch.tensor(spec.moments).T if spec.moments else None, persistent=False)
        self._clips_inputs: bool = spec.clips_inputs
        self.has_plain_heads = spec.has_plain_heads
        self.has_kernel_heads = spec.has_kernel_heads
        self.kernel_spec = spec if spec.suits_kernels else None
        self.device = torch.device("cpu")
        self.engine: Any = None  # holds the weights, once one has been made for this network

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "engine": None}

    @property
    def background(self) -> np.ndarray | None:
        """Frames that are packed against this are the quickest to read."""
        return self.trunk.background.numpy(force=True) if isinstance(self.trunk, ConvolutionalTrunk) else None

    def state_arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy(force=True) for name, tensor in self.state_dict().items()}

    def move(self, device: torch.device | str) -> None:
        self.device = torch.device(device)
        self.to(device)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the network's device. Images travel as bytes, through pinned memory."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cpu":
            return tensor
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def inputs(self, observations: Observations) -> Tensor | SparseInputs:
        """A batch in the form that is quickest to take rows from and pass in, time and again."""
        is_sparse = isinstance(self.trunk, SparseTrunk) and not self._masked_shape
        pixels = self.trunk.find_changes(observations) if is_sparse else None  # type: ignore[operator]
        return pixels or self.tensor(np.asarray(observations))

    def split_mask(self, observations: Any) -> tuple[Any, Tensor | None]:
        """The trunk's input, and which actions are allowed if the network takes a mask."""
        mask = None
        if self._masked_shape:
            mask = observations[:, -self.actions :] != 0
            observations = observations[:, : -self.actions].unflatten(1, self._masked_shape)
        return self.normalised(observations), mask

    def normalised(self, inputs: Any) -> Any:
        """Beyond ±10 an input grows as its logarithm, so that states which random play never reached stay apart."""
        if self.moments is None:
            return inputs
        scores = (inputs - self.moments[0]) / self.moments[1]
        clipped = scores.clamp(-10, 10)
        return clipped if self._clips_inputs else clipped * (1 + (scores.abs() / 10).clamp(min=1).log())

    def forward(self, observations: Tensor | SparseInputs, states: Tensor | None = None) -> Outputs:
        """One step for a batch. Without `states`, an LSTM starts from zeros."""
        inputs, mask = self.split_mask(observations)
        return self.outputs(self.trunk(inputs), states, mask)

    def outputs(self, features: Tensor, states: Tensor | None, mask: Tensor | None = None) -> Outputs:
        if states is None:
            states = features.new_zeros(features.shape[0], self.state_size)
        if self.memory is not None:
            states = self.memory(features[None], states, None)[0]
            features = states[:, : self.memory.cells]
        return Outputs(*self.heads(features, mask), states)

    def q_values(self, observations: Observations | Tensor) -> Tensor:
        """[batch, action, quantile], for a Q network without an LSTM. Without `quantiles` there is one: Q itself."""
        inputs, mask = self.split_mask(observations if isinstance(observations, Tensor) else self.inputs(observations))
        return self._q_head(self.trunk(inputs), mask)

    def unroll(self, observations: Observations, first_states: np.ndarray, ended: np.ndarray) -> Outputs:
        """All steps of [time, batch] observations, in time order."""
        steps, batch = observations.shape[:2]
        inputs, mask = self.split_mask(self.inputs(observations.reshape(steps * batch, *observations.shape[2:])))
        features = self.trunk(inputs)
        if self.memory is None:
            states = features.new_empty(steps, batch, 0)
        else:
            endings = self.tensor(ended) if ended.any() else None
            states = self.memory(features.view(steps, batch, -1), self.tensor(first_states), endings)
            features = states[..., : self.memory.cells].flatten(0, 1)
        scores, values = self.heads(features, mask)
        return Outputs(scores.view(steps, batch, -1), values.view(steps, batch), states)

    def run(self, observations: Observations, states: np.ndarray | None) -> Outputs:
        """`forward`, for arrays."""
        return self(self.inputs(observations), self.tensor(states) if states is not None and self.state_size else None)

    def predict(self, observations: Observations, states: np.ndarray | None = None) -> Prediction:
        """Scores, values and states as arrays, without gradients."""
        if self.engine is not None:
            return self.engine.forward(observations, states)
        with torch.no_grad():
            return self.run(observations, states).arrays()

    def heads(self, features: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if self.head == "q":
            quantiles = self._q_head(features, mask)
            scores = quantiles.mean(2) if self.quantiles else quantiles.squeeze(2)
            return scores, scores.amax(1)
        assert self.value is not None
        scores = self.scores(features)
        if self.log_deviations is not None:
            scores = torch.cat([scores, self.log_deviations.expand_as(scores)], 1)
        return scores if mask is None else scores.masked_fill(~mask, MASKED), self.value(features).squeeze(1)

    def _q_head(self, features: Tensor, mask: Tensor | None) -> Tensor:
        for_scores, for_value = features.chunk(2, 1) if self._split_streams else (features, features)
        scores = self.scores(for_scores).unflatten(1, (self.actions, self.quantiles or 1))
        if self.value is not None:
            scores = scores + (self.value(for_value)[:, None] - scores.mean(1, keepdim=True))
        return scores if mask is None else scores.masked_fill(~mask[..., None], MASKED)
