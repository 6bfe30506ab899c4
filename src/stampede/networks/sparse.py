"""The sparse path: evaluate the background once, then only each sample's corrections.

With z° a layer's sums on the background and Δ a sample's difference from them,

    δ = relu(z° + Δ) − relu(z°)        Δ′ = W ∗ δ

and both are zero outside the cells that the sample's changed pixels reach. Only rounding differs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stampede.frames import Frames
from stampede.kernels.simd import LANES
from stampede.networks.descriptions import ConvolutionalLayers
from stampede.networks.patches import PatchConvolution
from stampede.networks.sparse_layers import (
    ONE_SAMPLE,
    Arrays,
    PixelFinder,
    SparseConvolution,
    SparseDense,
    SparseFlatten,
)

# Listing pixels and multiplying whole patches take equally long near this many listed changes for each pixel.
PATCHES_ABOVE = 0.11


class _Tape:
    def __init__(self, samples: int, layers: Sequence[SparseConvolution], dense: SparseDense | SparseFlatten) -> None:
        self.cells = [layer.allocate(samples) for layer in layers]
        self.order = dense.allocate(samples)


class Loan:
    """Buffers that go back to their pool once nothing, such as an autograd graph, refers to the loan."""

    def __init__(self, pool: list[tuple[int, Any]], samples: int, allocate: Callable[[int], Any]) -> None:
        if pool and pool[-1][0] >= samples:
            self._capacity, self.buffers = pool.pop()
        else:
            pool.clear()
            self._capacity = samples
            self.buffers = allocate(samples)
        self._pool = pool

    def __del__(self) -> None:
        if hasattr(self, "_pool"):
            self._pool.append((self._capacity, self.buffers))


class SparseInputs(ABC):
    """A batch in the form that a trunk's kernels read."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> "SparseInputs": ...


class KernelPath(ABC):
    """A trunk by the kernels, up to the sums of its dense layer. Without one, up to its last convolution's output."""

    def __init__(self, weight_of: Arrays) -> None:
        self._weight_of = weight_of
        self._spare_tapes: list[tuple[int, Any]] = []

    @abstractmethod
    def forget_weights(self) -> None: ...

    @abstractmethod
    def find_changes(self, images: np.ndarray | Frames) -> SparseInputs: ...

    @abstractmethod
    def _new_tape(self, samples: int) -> Any:
        """The buffers that one forward pass fills and its backward pass reads."""

    @abstractmethod
    def forward(self, inputs: Any, tape: Any) -> np.ndarray: ...

    @abstractmethod
    def backward(self, gradients: np.ndarray, inputs: Any, tape: Any, gradient_of: Arrays) -> None: ...

    def borrow_tape(self, samples: int) -> Loan:
        return Loan(self._spare_tapes, samples, self._new_tape)


class ChangedPixels(SparseInputs):
    """Images as their differences from the background. Indexing picks some without copying them."""

    def __init__(self, loan: Loan, samples: np.ndarray) -> None:
        self.loan = loan
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: np.ndarray) -> "ChangedPixels":
        return ChangedPixels(self.loan, self.samples[rows].copy())


class SparsePath(KernelPath):
    """Convolutions and the first dense layer, before its activation, on byte images."""

    def __init__(
        self, layers: ConvolutionalLayers, has_dense: bool, weight_of: Arrays, offset: np.ndarray, image: np.ndarray
    ) -> None:
        """`image` is the background. Without the dense layer it gives the last convolution's output, flattened."""
        super().__init__(weight_of)
        first, last = layers.geometries[0], layers.geometries[-1]
        # Otherwise the background gives zeros whatever the weights, and needs no pass of its own.
        self._has_background = not np.array_equal(offset, image) or layers.bias or layers.layer_norm
        patches = PatchConvolution(first, image, layers.scale)
        self._layers = [
            SparseConvolution(layers, number, None if number else patches, self._has_background)
            for number in range(len(layers.geometries))
        ]
        self._shape = image.shape
        self._dense = SparseDense(layers.units, last.cells) if has_dense else SparseFlatten(last)
        self._finder = PixelFinder(first, image, layers.scale)
        self._background_pixels = self._finder.allocate(1)
        if self._has_background:
            PixelFinder(first, offset, layers.scale).find(image[None], 1.0, self._background_pixels)
        self._spare_pixels: list[tuple[int, Any]] = []
        self._spare_images: list[tuple[int, Any]] = []
        self._prepared = False

    def forget_weights(self) -> None:
        self._prepared = False

    def find_changes(self, images: np.ndarray | Frames) -> ChangedPixels:
        """A list of the changed pixels or, if there are many, a copy of the images."""
        most_share = PATCHES_ABOVE if self._shape[2] >= LANES else 1.0
        loan = Loan(self._spare_pixels, len(images), self._finder.allocate)
        if not self._finder.find(images, most_share, loan.buffers):
            loan = Loan(self._spare_images, len(images), lambda count: np.zeros((count, *self._shape), np.uint8))
            if isinstance(images, Frames):
                images.unpack_into(loan.buffers[: len(images)])
            else:
                loan.buffers[: len(images)] = images
        return ChangedPixels(loan, np.arange(len(images)))

    def _new_tape(self, samples: int) -> _Tape:
        return _Tape(samples, self._layers, self._dense)

    def _prepare(self) -> None:
        changes: Any = self._background_pixels
        for layer in self._layers:
            layer.take_weights(self._weight_of)
            changes = layer.forward(ONE_SAMPLE, changes, layer.background) if self._has_background else None
        self._dense.prepare(self._weight_of, changes)
        self._prepared = True

    def forward(self, pixels: ChangedPixels, tape: _Tape) -> np.ndarray:
        if not self._prepared:
            self._prepare()
        changes = pixels.loan.buffers
        for layer, cells in zip(self._layers, tape.cells, strict=True):
            changes = layer.forward(pixels.samples, changes, cells)
        return self._dense.forward(len(pixels.samples), changes, tape.order)

    def backward(self, gradients: np.ndarray, pixels: ChangedPixels, tape: _Tape, gradient_of: Arrays) -> None:
        if not self._prepared:
            self._prepare()
        inputs = [pixels.loan.buffers, *tape.cells]
        backgrounds = [self._background_pixels, *(layer.background for layer in self._layers)]
        last_background = self._layers[-1].background if self._has_background else None
        self._dense.backward(gradients, inputs[-1], last_background, tape.order, gradient_of)
        for index, layer in reversed(list(enumerate(self._layers))):
            layer.backward(pixels.samples, inputs[index], tape.cells[index])
            if self._has_background:
                layer.backward(ONE_SAMPLE, backgrounds[index], layer.background)
            layer.hand_over_gradients(gradient_of)
