"""A trunk's kernels as a step of torch's autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from stampede.networks.sparse import KernelPath, SparseInputs


def run_path(path: KernelPath, inputs: SparseInputs, parameters: dict[str, Any], in_place: bool) -> Tensor:
    """With `in_place`, gradients go straight into each parameter's `.grad`."""
    if torch.is_grad_enabled():
        return _Differentiable.apply(path, inputs, in_place, list(parameters), *parameters.values())
    loan = path.borrow_tape(len(inputs))
    return torch.from_numpy(path.forward(inputs, loan.buffers))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, path: KernelPath, inputs: SparseInputs, in_place: bool, names: list[str], *parameters: Tensor
    ) -> Tensor:
        ctx.path = path
        ctx.inputs = inputs
        ctx.in_place = in_place
        ctx.names = names
        ctx.loan = path.borrow_tape(len(inputs))
        ctx.save_for_backward(*parameters)
        return torch.from_numpy(path.forward(inputs, ctx.loan.buffers))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        parameters = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        returned: dict[str, Tensor] = {}

        def gradient_of(name: str) -> np.ndarray:
            parameter = parameters[name]
            # Handing autograd a fresh gradient costs three more passes over the weights.
            if ctx.in_place and parameter.requires_grad and parameter.grad is not None:
                return parameter.grad.numpy()
            if name not in returned:
                returned[name] = torch.zeros_like(parameter)
            return returned[name].numpy()

        ctx.path.backward(gradients.contiguous().numpy(), ctx.inputs, ctx.loan.buffers, gradient_of)
        return None, None, None, None, *map(returned.get, ctx.names)
