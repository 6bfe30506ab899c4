"""Trunks turn observations into features."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stampede.frames import Frames
from stampede.networks.descriptions import ConvolutionalLayers
from stampede.networks.differentiable import run_path
from stampede.networks.geometry import Geometry
from stampede.networks.layers import Convolution, Dense
from stampede.networks.sparse import KernelPath, SparseInputs, SparsePath
from stampede.networks.sparse_layers import Arrays
from stampede.util.errors import InputError


class SparseTrunk(nn.Module):
    """Convolutions and one dense layer, by the kernels' sparse path or by torch's dense one."""

    _plain_dense: type[Dense] = Dense  # the kind that the kernels take

    def __init__(
        self, convolutions: Sequence[Any], units: int, shape: tuple[int, ...], layer_norm: bool, path: str
    ) -> None:
        super().__init__()
        self.path = path
        self.features = units
        self.geometries: list[Geometry] = [layer.geometry for layer in convolutions]
        self.convolutions = nn.ModuleList(convolutions)
        self.dense = self._plain_dense(self.geometries[-1].cells * self.geometries[-1].filters, units)
        self.norm = nn.LayerNorm(units) if layer_norm else None
        self._shape = shape
        self.samples_by_path: Counter[str] = Counter()
        # An owner that reports every change of the weights lets what was prepared from them be reused, and
        # lets gradients be written in place.
        self.owned = False
        self._sparse: KernelPath | None = None
        self._sparse_parameters: dict[str, nn.Parameter] = {}

    def _new_path(self, has_dense: bool, weight_of: Arrays) -> KernelPath:
        raise NotImplementedError

    def weights_changed(self) -> None:
        if self._sparse is not None:
            self._sparse.forget_weights()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._sparse = None
        super()._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._sparse = None  # the weights may be moving to another device or type
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sparse": None, "owned": False}

    def forward(self, images: Tensor | SparseInputs) -> Tensor:
        if isinstance(images, Tensor) and images.dtype == torch.uint8 and images.is_cpu:
            images = self.find_changes(images.numpy()) or images
        if isinstance(images, Tensor):
            self.samples_by_path["dense"] += len(images)
            return self.features_from(self.maps(images))
        assert self._sparse is not None
        self.samples_by_path["sparse"] += len(images)
        if not self.owned:
            self._find_sparse_parameters()
            self._sparse.forget_weights()
        outputs = run_path(self._sparse, images, self._sparse_parameters, self.owned)
        return self._activated(outputs if self._is_plain else self.dense.after_relu(outputs))

    @property
    def _is_plain(self) -> bool:
        """Then the sparse path takes the dense layer too."""
        return type(self.dense) is self._plain_dense

    def _activated(self, sums: Tensor) -> Tensor:
        return (sums if self.norm is None else self.norm(sums)).relu()

    def scaled(self, images: Tensor) -> Tensor:
        """What the first convolution sees."""
        return images

    def maps(self, images: Tensor) -> Tensor:
        """The last convolution's output, by the dense path."""
        maps = self.scaled(images)
        for convolution in self.convolutions:
            maps = convolution(maps)
        return maps

    def features_from(self, maps: Tensor) -> Tensor:
        return self._activated(self.dense(maps.permute(0, 2, 3, 1).flatten(1)))

    def find_changes(self, images: np.ndarray | Frames) -> SparseInputs | None:
        path = self.path_for(images)
        return path.find_changes(images) if path else None

    def path_for(self, images: np.ndarray | Frames) -> KernelPath | None:
        """None where the dense path is wanted, or is the only one that applies."""
        if self.path == "dense" or images.dtype != np.uint8 or not len(images):
            return None
        if self._sparse is None:
            if not self.dense.weight.is_cpu or self.dense.weight.dtype != torch.float32:
                return None
            self._find_sparse_parameters()
            parameters = self._sparse_parameters  # so that the path does not refer back to this module
            self._sparse = self._new_path(self._is_plain, lambda name: parameters[name].detach().numpy())
        if images.shape[1:] != self._shape:
            raise ValueError(f"expected images of shape {self._shape}, got {images.shape[1:]}")
        return self._sparse

    def _find_sparse_parameters(self) -> None:
        layers = ("convolutions.", "dense.", "activation.") if self._is_plain else ("convolutions.",)
        self._sparse_parameters.update(
            (name, each) for name, each in self.named_parameters() if name.startswith(layers)
        )


class ConvolutionalTrunk(SparseTrunk):
    """It sees (images − offset)·scale. `offset` is part of the function, and `background` only decides the speed."""

    offset: Tensor
    background: Tensor

    def __init__(self, layers: ConvolutionalLayers, path: str = "auto") -> None:
        first = layers.geometries[0]
        convolutions = [
            Convolution(geometry, layers.bias, layers.layer_norm, layers.still_weight_of(number))
            for number, geometry in enumerate(layers.geometries)
        ]
        shape = first.channels, first.height, first.width
        super().__init__(convolutions, layers.units, shape, layers.layer_norm, path)
        self._layers = layers
        self.scale = layers.scale
        for name in "offset", "background":
            self.register_buffer(name, torch.zeros(self._shape, dtype=torch.uint8))

    def set_images(self, offset: np.ndarray, background: np.ndarray) -> None:
        self.offset.copy_(torch.from_numpy(offset))
        self.background.copy_(torch.from_numpy(background))
        self._sparse = None

    def scaled(self, images: Tensor) -> Tensor:
        maps = images.to(self.dense.weight.dtype, memory_format=torch.channels_last, copy=True)
        maps = maps.sub_(self.offset.to(maps.dtype)[None].contiguous(memory_format=torch.channels_last))
        return maps.mul_(self.scale)

    def _new_path(self, has_dense: bool, weight_of: Arrays) -> KernelPath:
        return SparsePath(self._layers, has_dense, weight_of, self.offset.numpy(), self.background.numpy())


class PerceptronTrunk(nn.Module):
    """Dense layers on flattened observations. `difference` feeds the last frame minus the one before."""

    def __init__(self, sizes: Sequence[int], *, scale: float, layer_norm: bool, difference: bool) -> None:
        super().__init__()
        self.scale = scale
        self.difference = difference
        self.features = sizes[-1]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            self.layers.append(Dense(inputs, outputs))
            if layer_norm:
                self.layers.append(nn.LayerNorm(outputs))
            self.layers.append(nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        if not self.difference:
            return self.layers(observations.float().flatten(1) * self.scale)
        inputs = (observations[:, -1].float() - observations[:, -2]).flatten(1)
        first, *rest = self.layers
        assert isinstance(first, Dense)
        if type(first) is Dense and not (torch.is_grad_enabled() or torch.compiler.is_compiling()) and len(inputs) == 1:
            # A few dozen pixels move, and reading the weights of all the others would be most of a step's time.
            moved = inputs[0].nonzero()[:, 0]
            features = torch.addmm(first.bias, inputs[:, moved], first.weight[moved], alpha=self.scale)
        else:
            features = first(inputs * self.scale)
        for layer in rest:
            features = layer(features)
        return features


class CustomTrunk(nn.Module):
    """The module maps a float batch, with bytes divided by 255, to [batch, features]."""

    def __init__(self, make: Callable[..., nn.Module], shape: tuple[int, ...], is_bytes: bool, seed: int) -> None:
        super().__init__()
        self.scale = 1 / 255 if is_bytes else 1.0
        # Every process must draw the same buffers, because only parameters are shared.
        with torch.random.fork_rng([]), torch.no_grad():
            torch.manual_seed(seed)
            module = make(shape)
            if not isinstance(module, nn.Module):
                raise InputError(f"The network's function returned {type(module).__name__}, not a torch.nn.Module.")
            self.module = module.eval()
            features = self(torch.zeros(2, *shape))
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            found = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            raise InputError(f"The network must return [batch, features], and for a batch of 2 it returned {found}.")
        if any(getattr(layer, "track_running_stats", False) for layer in module.modules()):
            raise InputError("Workers share no running statistics, as BatchNorm keeps. Use LayerNorm or GroupNorm.")
        if any(parameter.dtype != torch.float32 for parameter in module.parameters()):
            raise InputError("The network's parameters must be float32.")
        self.features = features.shape[1]

    def forward(self, observations: Tensor) -> Tensor:
        return self.module(observations.float() * self.scale)
