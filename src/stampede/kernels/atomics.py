"""Ordered reads and writes of counters in shared memory.

Arm may reorder plain writes, so a reader could see a counter move before the data that it announces.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from stampede.kernels.compiler import kernel


@intrinsic
def fence(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def fetch_and_add(_: Any, counters: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw("add", first, context.get_constant(types.int64, 1), "seq_cst")

    return types.int64(counters), generate


@kernel
def take_ticket(counters: np.ndarray) -> int:
    """Return the first counter and add one to it, in one step."""
    return fetch_and_add(counters)


@kernel
def publish(counters: np.ndarray, index: int, value: int) -> None:
    """Set a counter after all earlier reads and writes, and before all later ones."""
    fence()
    counters[index] = value
    fence()


@kernel
def observe(counters: np.ndarray, index: int) -> int:
    """Read a counter after all earlier reads and writes, and before all later ones."""
    fence()
    value = counters[index]
    fence()
    return value
