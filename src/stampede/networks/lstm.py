"""An LSTM: by kernels for a few sequences on the CPU, and otherwise by torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from stampede.networks.layers import Dense
from stampede.networks.recurrence import TORCH_FROM, unroll, unroll_backward


class LSTM(nn.Module):
    """An LSTM whose state is the hidden vector followed by the cell vector."""

    def __init__(self, inputs: int, cells: int) -> None:
        super().__init__()
        self.cells = cells
        self.from_input = Dense(inputs, 4 * cells)
        self.from_hidden = Dense(cells, 4 * cells)
        self.owned = False  # lets gradients be written in place

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "owned": False}

    def forward(self, features: Tensor, state: Tensor, ended: Tensor | None) -> Tensor:
        """States after each of [time, batch] steps. A state is zeroed for the step after an ending."""
        suits_kernels = self.owned and features.is_cpu and not state.requires_grad
        if suits_kernels and features.shape[1] < TORCH_FROM:
            endings = np.zeros(features.shape[:2], np.bool_) if ended is None else ended.contiguous().numpy()
            return _Unroll.apply(features, state.numpy(), endings, *self.parameters())
        steps, batch, _ = features.shape
        driven = self.from_input(features.flatten(0, 1)).view(steps, batch, -1)
        hidden, cell = state.chunk(2, 1)
        hiddens = []
        cells = []
        for step, drive in enumerate(driven.unbind()):
            if step and ended is not None and ended[step - 1].any():
                carries_on = ~ended[step - 1, :, None]
                hidden = hidden * carries_on
                cell = cell * carries_on
            gates, candidate = (drive + self.from_hidden(hidden)).split_with_sizes([3 * self.cells, self.cells], 1)
            admit, keep, show = gates.sigmoid().chunk(3, 1)
            cell = torch.addcmul(keep * cell, admit, candidate.tanh())
            hidden = show * cell.tanh()
            hiddens.append(hidden)
            cells.append(cell)
        return torch.cat([torch.stack(hiddens), torch.stack(cells)], 2)


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, state: np.ndarray, ended: np.ndarray, *parameters: Tensor) -> Tensor:
        ctx.features = features.detach().contiguous().numpy()
        ctx.ended = ended
        ctx.parameters = parameters
        ctx.tape = unroll(ctx.features, state, ended, [parameter.detach().numpy() for parameter in parameters])
        return torch.tensor(ctx.tape[-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        return unroll_backward(ctx.features, ctx.ended, ctx.tape, gradients.numpy().copy(), ctx.parameters), *[None] * 6
