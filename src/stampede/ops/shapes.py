"""Broadcasting turns a wrong shape into a wrong number, so shapes are checked."""

from typing import Any

from stampede.util.errors import ShapeError


def same_shape(**arrays: Any) -> None:
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {tuple(array.shape)}" for name, array in arrays.items())
        raise ShapeError(f"These differ in shape: {shapes}.")
