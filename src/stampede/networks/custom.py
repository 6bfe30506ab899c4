"""A trunk made of the user's own `nn.Module`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from stampede.errors import InputError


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
