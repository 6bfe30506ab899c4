"""`torch`, imported on first use. A run that learns by kernels alone never loads it, which saves time and memory."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["hiding_torch", "is_torch_loaded", "torch"]


class _Torch:
    """The usual lazy modules sit in `sys.modules`, where any library that looks for torch would set them off."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as `inspect` and `pickle` ask for
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(import_module("torch"), name))


if TYPE_CHECKING:
    import torch
else:
    torch = _Torch()


def is_torch_loaded() -> bool:
    return "torch" in sys.modules


@contextlib.contextmanager
def hiding_torch() -> Iterator[None]:
    """For importing a library that loads torch whenever it can."""
    if is_torch_loaded():
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]
