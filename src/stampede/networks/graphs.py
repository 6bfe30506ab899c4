"""A network's passes as CUDA graphs.

A small batch keeps a GPU busy for less time than Python takes to launch its operations. A graph launches them at once.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stampede.frames import Frames, Observations

Step = Callable[[], None]

_WARM_UPS = 3  # torch's libraries set themselves up in the first calls, which must not be captured


def captured(steps: list[Step]) -> list[Step]:
    """Functions that repeat these steps' work on the GPU, with the same memory. Call them in the same order."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for step in steps * _WARM_UPS:
            step()
    pool = torch.cuda.graph_pool_handle()
    graphs = [torch.cuda.CUDAGraph() for _ in steps]
    for graph, step in zip(graphs, steps, strict=True):
        with torch.cuda.graph(graph, pool, stream):
            step()
    return [graph.replay for graph in graphs]


class GraphedPass:
    """`compute`, for batches of images up to `shape`. Smaller ones leave spare rows, which get no gradient."""

    def __init__(
        self, compute: Callable[[Tensor], Tensor], shape: tuple[int, ...], device: torch.device, record: bool
    ) -> None:
        self._compute = compute
        self._record = record
        self._images = torch.zeros(shape, dtype=torch.uint8, device=device)
        self._staged = torch.zeros(shape, dtype=torch.uint8, pin_memory=self._images.is_cuda)
        with torch.no_grad():
            self._outputs = compute(self._images)
        self._upstream = torch.zeros_like(self._outputs)
        self._steps = captured([self._forward, self._backward] if record else [self._forward])

    def _forward(self) -> None:
        with torch.set_grad_enabled(self._record):
            self._outputs = self._compute(self._images)

    def _backward(self) -> None:
        self._outputs.backward(self._upstream)
        self._outputs = self._outputs.detach()  # or autograd would tie the parameters to the capturing stream

    def forward(self, observations: Observations) -> np.ndarray:
        staged = self._staged.numpy()[: len(observations)]
        if isinstance(observations, Frames):
            observations.unpack_into(staged)
        else:
            staged[:] = observations
        self._images.copy_(self._staged, non_blocking=True)
        self._steps[0]()
        return self._outputs.numpy(force=True)[: len(observations)]

    def backward(self, gradients: np.ndarray) -> None:
        """Add to the parameters' gradients, given those of the last outputs."""
        upstream = np.zeros(self._upstream.shape, np.float32)
        upstream[: len(gradients)] = gradients
        self._upstream.copy_(torch.from_numpy(upstream), non_blocking=True)
        self._steps[1]()
