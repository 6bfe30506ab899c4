"""One optimiser step on flat vectors: by fused kernels on the CPU, and by torch on any other device."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stampede.config.schedule import Position, value_at
from stampede.config.schema import Optimizer
from stampede.kernels import optimizers as kernels

if TYPE_CHECKING:  # the parameter server does without torch
    from torch import Tensor


class _AdamScalars(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    root_factor: float
    epsilon: float


class Rates(NamedTuple):
    learning: float
    shrinkage: float = 0.0  # the share that weight decay takes from each weight in an update


def rates_at(settings: Optimizer, position: Position) -> Rates:
    rate = value_at(settings.lr, position) * value_at(settings.lr_scale, position)
    return Rates(rate, rate * value_at(settings.weight_decay, position))


def clip_scale(settings: Optimizer, norm: float) -> float:
    return settings.clip / norm if 0 < settings.clip < norm else 1.0


def _adam_scalars(settings: Optimizer, rate: float, count: int) -> _AdamScalars:
    """Fold the bias corrections of update number `count`, and RAdam's rectification, into scalars."""
    beta2 = settings.beta2
    rate = rate / (1 - settings.beta1**count)
    correction = 1 - beta2**count
    if settings.name == "adam":
        return _AdamScalars(rate, settings.beta1, beta2, 1 / math.sqrt(correction), settings.epsilon)
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * count * beta2**count / correction
    if length <= 5:  # the variance is not to be trusted yet (Liu et al. 2020)
        return _AdamScalars(rate, settings.beta1, beta2, 0.0, 1.0)
    rectifier = math.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
    return _AdamScalars(rate * rectifier * math.sqrt(correction), settings.beta1, beta2, 1.0, settings.epsilon)


def _epsilons(settings: Optimizer) -> tuple[float, float]:
    return (settings.epsilon, 0.0) if settings.epsilon_inside else (0.0, settings.epsilon)


def fused_step(
    settings: Optimizer,
    weights: np.ndarray,
    mirror: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    scale: float,
    rates: Rates,
    count: int,
    used: np.ndarray,
) -> None:
    rate, shrinkage = rates
    common = weights, mirror, gradient, mean, square, used, scale, shrinkage
    if settings.name == "rmsprop":
        kernels.rmsprop(*common, rate, settings.alpha, *_epsilons(settings))
    else:
        kernels.adam(*common, *_adam_scalars(settings, rate, count))


def torch_step(
    settings: Optimizer,
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    scale: float,
    rates: Rates,
    count: int,
) -> None:
    rate, shrinkage = rates
    if scale != 1:
        gradient.mul_(scale)
    if shrinkage:
        weights.mul_(1 - shrinkage)
    if settings.name == "rmsprop":
        inner, outer = _epsilons(settings)
        variance = square.mul_(settings.alpha).addcmul_(gradient, gradient, value=1 - settings.alpha)
        if settings.centered:
            mean.lerp_(gradient, 1 - settings.alpha)
            variance = variance.addcmul(mean, mean, value=-1).clamp_(min=0)
        weights.addcdiv_(gradient, (variance + inner).sqrt_().add_(outer), value=-rate)
    else:
        adam = _adam_scalars(settings, rate, count)
        mean.lerp_(gradient, 1 - adam.beta1)
        square.mul_(adam.beta2).addcmul_(gradient, gradient, value=1 - adam.beta2)
        weights.addcdiv_(mean, square.sqrt().mul_(adam.root_factor).add_(adam.epsilon), value=-adam.rate)
    gradient.zero_()
