"""Checks what an algorithm's steps return, since any of them may be the user's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stampede.util.errors import ShapeError, TrainingError
from stampede.util.lazy import is_torch_loaded, torch


def _is_tensor(value: Any) -> bool:
    return is_torch_loaded() and isinstance(value, torch.Tensor)


def _described(value: Any) -> str:
    has_shape = _is_tensor(value) or isinstance(value, np.ndarray)
    return f"shape {tuple(value.shape)}" if has_shape else type(value).__name__


def checked_loss(loss: Any, *shapes: tuple[int, ...]) -> torch.Tensor:
    """One number, or else of one of the `shapes`."""
    if loss is None:
        raise TrainingError("The algorithm's loss is None. Does the method that makes it lack a `return`?")
    if not isinstance(loss, torch.Tensor) or not loss.requires_grad:
        raise TrainingError("The algorithm's loss has no gradient. Compute it with torch, from the network's outputs.")
    if loss.numel() != 1 and loss.shape not in shapes:
        raise ShapeError(f"The algorithm's loss has {_described(loss)}, and must be one number.")
    return loss


def checked_losses(losses: Any) -> Iterator[torch.Tensor]:
    if _is_tensor(losses) or not isinstance(losses, Iterable):
        raise TrainingError(f"losses(rollout) returned {type(losses).__name__}. It must `yield` each loss.")
    return map(checked_loss, losses)


def checked_array(values: Any, step: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """As float32, which the kernels read."""
    array = values.numpy(force=True) if _is_tensor(values) else np.asarray(values)
    if array.shape not in shapes:
        raise ShapeError(f"{step} returned {_described(values if values is None else array)}, not shape {shapes[0]}.")
    return np.ascontiguousarray(array, np.float32)


def check_choices(choices: Any, scores: np.ndarray) -> None:
    rows, count = scores.shape
    if not isinstance(choices, tuple | list) or [np.shape(each) for each in choices] != [(rows,)] * 2:
        raise ShapeError(f"choose() must return actions and their log-probabilities, each of shape ({rows},).")
    actions = np.asarray(choices[0])
    if actions.dtype.kind not in "iu" or not 0 <= actions.min() <= actions.max() < count:
        raise TrainingError(f"choose() returned the actions {str(actions)[:60]}, not whole numbers below {count}.")
