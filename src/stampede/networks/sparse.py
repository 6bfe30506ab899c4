"""The sparse path: evaluate the background once, then only each sample's corrections.

With z° a layer's sums on the background and Δ a sample's difference from them,

    δ = relu(z° + Δ) − relu(z°)        Δ′ = W ∗ δ

and both are zero outside the cells that the sample's changed pixels reach. The result is exact.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from stampede.kernels.changes import changed_share
from stampede.networks.layers import Convolution, Dense
from stampede.networks.sparse_layers import (
    CellOrder,
    Cells,
    GradientOf,
    Pixels,
    SparseConvolution,
    SparseDense,
)


class _Tape:
    """The buffers that one forward pass fills and its backward pass reads."""

    def __init__(self, capacity: int, pixels: Pixels, layers: Sequence[SparseConvolution]) -> None:
        self.capacity = capacity
        self.pixels = pixels.allocate(capacity)
        self.cells = [Cells(capacity, layer.geometry) for layer in layers]
        self.order = CellOrder(capacity, layers[-1].geometry.cells)


class _Loan:
    """Hands a tape back when the autograd graph that holds it is freed."""

    def __init__(self, tape: _Tape, spare: list[_Tape]) -> None:
        self.tape, self._spare = tape, spare

    def __del__(self) -> None:
        self._spare.append(self.tape)


class SparsePath:
    """Convolutions and the first dense layer, before its activation, on byte images."""

    def __init__(
        self, convolutions: Sequence[Convolution], dense: Dense, offset: Tensor, background: Tensor, scale: float
    ) -> None:
        following = [*(layer.geometry for layer in convolutions[1:]), None]
        self._layers = [SparseConvolution(*pair) for pair in zip(convolutions, following, strict=True)]
        self._dense = SparseDense(dense, convolutions[-1].geometry.cells)
        self._parameters = [p for layer in (*convolutions, dense) for p in layer.parameters()]
        self._pixels = Pixels(convolutions[0].geometry, scale)
        self._background = background.numpy().ravel().copy()
        self._background_pixels = self._pixels.allocate(1)
        self._pixels.find(self._background[None], offset.numpy().ravel(), self._background_pixels)
        self._spare_tapes: list[_Tape] = []
        self._prepared = False

    def changed_share(self, images: np.ndarray) -> float:
        return changed_share(images, self._background, 4)

    def forget_weights(self) -> None:
        self._prepared = False

    def __call__(self, images: np.ndarray, in_place: bool) -> Tensor:
        """`images` is [batch, pixels]. With `in_place`, gradients go straight into each `.grad`."""
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, images, in_place, *self._parameters)
        return self.forward(images, self.borrow_tape(len(images)).tape)

    def borrow_tape(self, samples: int) -> _Loan:
        tape = self._spare_tapes.pop() if self._spare_tapes else None
        if tape is None or tape.capacity < samples:
            tape = _Tape(samples, self._pixels, self._layers)
        return _Loan(tape, self._spare_tapes)

    def _prepare(self) -> None:
        if not self._prepared:
            changes = self._background_pixels
            for layer in self._layers:
                changes = layer.prepare(changes)
            self._dense.prepare(changes)
            self._prepared = True

    def forward(self, images: np.ndarray, tape: _Tape) -> Tensor:
        self._prepare()
        self._pixels.find(images, self._background, tape.pixels)
        changes = tape.pixels
        for layer, cells in zip(self._layers, tape.cells, strict=True):
            changes = layer.forward(len(images), changes, cells)
        return torch.from_numpy(self._dense.forward(len(images), changes, tape.order))

    def backward(self, gradients: np.ndarray, tape: _Tape, gradient_of: GradientOf) -> None:
        self._prepare()
        inputs = [tape.pixels, *(cells.changes for cells in tape.cells)]
        backgrounds = [self._background_pixels, *(layer.background.changes for layer in self._layers)]
        self._dense.backward(gradients, inputs[-1], backgrounds[-1], tape.order, gradient_of)
        for index in reversed(range(len(self._layers))):
            self._layers[index].backward(
                len(gradients), inputs[index], backgrounds[index], tape.cells[index], gradient_of
            )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, path: SparsePath, images: np.ndarray, in_place: bool, *parameters: Tensor) -> Tensor:
        ctx.path, ctx.in_place, ctx.loan = path, in_place, path.borrow_tape(len(images))
        ctx.save_for_backward(*parameters)
        return path.forward(images, ctx.loan.tape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        parameters = ctx.saved_tensors
        returned: dict[int, Tensor] = {}

        def gradient_of(parameter: Tensor) -> np.ndarray:
            # Handing autograd a fresh gradient costs three more passes over the weights.
            if ctx.in_place and parameter.requires_grad and parameter.grad is not None:
                return parameter.grad.numpy()
            if parameter.data_ptr() not in returned:
                returned[parameter.data_ptr()] = torch.zeros_like(parameter)
            return returned[parameter.data_ptr()].numpy()

        ctx.path.backward(gradients.contiguous().numpy(), ctx.loan.tape, gradient_of)
        return None, None, None, *(returned.get(parameter.data_ptr()) for parameter in parameters)
