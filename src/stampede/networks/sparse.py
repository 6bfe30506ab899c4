"""The sparse path: evaluate the background once, then only each sample's corrections.

With z° a layer's sums on the background and Δ a sample's difference from them,

    δ = relu(z° + Δ) − relu(z°)        Δ′ = W ∗ δ

and both are zero outside the cells that the sample's changed pixels reach. The result is exact.
"""

from collections.abc import Callable, Sequence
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
from stampede.packed import PackedObservations


class _Tape:
    """The buffers that one forward pass fills and its backward pass reads."""

    def __init__(self, capacity: int, layers: Sequence[SparseConvolution]) -> None:
        self.capacity = capacity
        self.numbers = np.arange(capacity)
        self.cells = [Cells(capacity, layer.geometry) for layer in layers]
        self.order = CellOrder(capacity, layers[-1].geometry.cells)


class _Loan:
    """Buffers that go back to their pool once nothing, such as an autograd graph, refers to the loan."""

    def __init__(self, pool: list[Any], capacity: int, allocate: Callable[[int], Any]) -> None:
        fitting = [index for index, spare in enumerate(pool) if spare.capacity >= capacity]
        if fitting:
            self.buffers = pool.pop(min(fitting, key=lambda index: pool[index].capacity))
        else:
            pool.clear()
            self.buffers = allocate(capacity)
        self._pool = pool

    def __del__(self) -> None:
        if hasattr(self, "buffers"):
            self._pool.append(self.buffers)


class ChangedPixels:
    """Images as their differences from the background. Indexing picks some without copying them."""

    def __init__(self, loan: _Loan, samples: np.ndarray) -> None:
        self.loan, self.samples = loan, samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: np.ndarray) -> "ChangedPixels":
        return ChangedPixels(self.loan, self.samples[rows])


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
        self._spare_pixels: list[Any] = []
        self._prepared = False
        self._matching_reference: np.ndarray | None = None

    def changed_share(self, images: np.ndarray) -> float:
        return changed_share(images, self._background, 4)

    def has_background(self, reference: np.ndarray) -> bool:
        """Whether every frame of the background is this one."""
        if reference is not self._matching_reference:
            if (self._background.reshape(-1, reference.size) != reference.ravel()).any():
                return False
            self._matching_reference = reference
        return True

    def forget_weights(self) -> None:
        self._prepared = False

    def find_changes(self, images: np.ndarray | PackedObservations) -> ChangedPixels:
        """An array is [batch, pixels]. Packed frames must be runs of changes from the background."""
        loan = _Loan(self._spare_pixels, len(images), self._pixels.allocate)
        self._pixels.find(images, self._background, loan.buffers)
        return ChangedPixels(loan, np.arange(len(images)))

    def __call__(self, pixels: ChangedPixels, in_place: bool) -> Tensor:
        """With `in_place`, gradients go straight into each parameter's `.grad`."""
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, pixels, in_place, *self._parameters)
        return torch.from_numpy(self.infer(pixels))

    def infer(self, pixels: ChangedPixels) -> np.ndarray:
        loan = self.borrow_tape(len(pixels.samples))
        return self.forward(pixels, loan.buffers)

    def borrow_tape(self, samples: int) -> _Loan:
        return _Loan(self._spare_tapes, samples, lambda capacity: _Tape(capacity, self._layers))

    def _prepare(self) -> None:
        if not self._prepared:
            changes = self._background_pixels
            for layer in self._layers:
                changes = layer.prepare(changes)
            self._dense.prepare(changes)
            self._prepared = True

    def forward(self, pixels: ChangedPixels, tape: _Tape) -> np.ndarray:
        self._prepare()
        changes, samples = pixels.loan.buffers, pixels.samples
        in_order = tape.numbers[: len(samples)]
        for layer, cells in zip(self._layers, tape.cells, strict=True):
            changes, samples = layer.forward(samples, changes, cells), in_order
        return self._dense.forward(len(samples), changes, tape.order)

    def backward(self, gradients: np.ndarray, pixels: ChangedPixels, tape: _Tape, gradient_of: GradientOf) -> None:
        self._prepare()
        inputs = [pixels.loan.buffers, *(cells.changes for cells in tape.cells)]
        backgrounds = [self._background_pixels, *(layer.background.changes for layer in self._layers)]
        self._dense.backward(gradients, inputs[-1], backgrounds[-1], tape.order, gradient_of)
        for index in reversed(range(len(self._layers))):
            samples = tape.numbers[: len(gradients)] if index else pixels.samples
            self._layers[index].backward(samples, inputs[index], backgrounds[index], tape.cells[index], gradient_of)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, path: SparsePath, pixels: ChangedPixels, in_place: bool, *parameters: Tensor) -> Tensor:
        ctx.path, ctx.pixels, ctx.in_place, ctx.loan = path, pixels, in_place, path.borrow_tape(len(pixels))
        ctx.save_for_backward(*parameters)
        return torch.from_numpy(path.forward(pixels, ctx.loan.buffers))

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

        ctx.path.backward(gradients.contiguous().numpy(), ctx.pixels, ctx.loan.buffers, gradient_of)
        return None, None, None, *(returned.get(parameter.data_ptr()) for parameter in parameters)
