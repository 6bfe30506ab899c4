"""An LSTM's steps on arrays, by the kernels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from stampede.kernels import lstm as kernels
from stampede.util.lazy import torch

# The kernels read the weights once for each sequence, and torch once for all.
TORCH_FROM = 9


def unroll(features: np.ndarray, state: np.ndarray, ended: np.ndarray, weights: Any) -> tuple[np.ndarray, ...]:
    """The states before each step, the gates, and the states after. `weights` are the parameters as arrays."""
    befores, afters = np.empty((2, *features.shape[:2], state.shape[1]), np.float32)
    gates = np.empty((*features.shape[:2], 2 * state.shape[1]), np.float32)
    befores[0] = state
    kernels.unroll(features, ended, befores, gates, afters, *weights)
    return befores, gates, afters


def unroll_backward(
    features: np.ndarray, ended: np.ndarray, tape: Any, state_gradients: np.ndarray, parameters: Iterable[Any]
) -> torch.Tensor:
    """Add to the parameters' gradients, and return the features'. This overwrites `state_gradients`."""
    input_weights, input_biases, hidden_weights, hidden_biases = parameters
    found = np.empty_like(tape[1])
    kernels.unroll_backward(ended, hidden_weights.detach().numpy(), state_gradients, found, *tape)
    gates = torch.from_numpy(found).flatten(0, 1)
    hiddens = tape[0][..., : len(hidden_weights)]
    for inputs, weights, biases in (features, input_weights, input_biases), (hiddens, hidden_weights, hidden_biases):
        if weights.requires_grad:
            weights.grad.addmm_(torch.from_numpy(inputs.reshape(len(gates), -1)).T, gates)
            biases.grad.add_(gates.sum(0))
    return (gates @ input_weights.detach().T).view(features.shape)
