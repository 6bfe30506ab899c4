"""Hogwild for any torch module: Stampede's shared weights and fused optimisers on their own."""

from typing import Any

from torch import Tensor, nn

from stampede.config.schedule import Horizon, is_schedule
from stampede.config.schema import Optimizer
from stampede.networks.engines import engine_for
from stampede.optim.learner import Learner
from stampede.optim.parameters import SharedParameters
from stampede.util.counters import Counters
from stampede.util.errors import InputError

__all__ = ["SharedOptimizer"]


class SharedOptimizer:
    """Make one from a float32 CPU module, and pass it to each of `workers` processes.

    `settings` are those of a config's `optimizer` table; the learning rate stays constant. Only
    parameters are shared, not buffers.
    """

    def __init__(self, module: nn.Module, workers: int, **settings: Any) -> None:
        self._settings = Optimizer.read(settings, "optimizer.")
        self._workers = workers
        if self._settings.average:
            raise InputError("optimizer.average is for training runs; a SharedOptimizer keeps no average.")
        if any(map(is_schedule, settings.values())):
            raise InputError("A schedule counts the steps of a training run, and a SharedOptimizer has none.")
        initial = engine_for(module, trained=True).weights
        self._shared = SharedParameters(initial, self._settings, has_target=False, learners=workers)
        self._shared.use_all()
        self._counters = Counters(workers, ["gradient_norm"], None)

    @property
    def updates(self) -> int:
        """By all workers so far."""
        return self._counters.updates

    def attach(self, module: nn.Module, worker: int) -> None:
        """In a worker: train this module, which is built like the first, as worker number `worker`."""
        if not 0 <= worker < self._workers:
            raise InputError(f"Workers are numbered from 0 to {self._workers - 1}, which leaves out {worker}.")
        self._counters.assign(worker)
        self._learner = Learner(
            engine_for(module, trained=True), self._shared, self._counters, self._settings, Horizon(1)
        )
        self._learner.warm_up()
        self._learner.pull()

    def step(self, loss: Tensor) -> None:
        """Apply the gradient of `loss` to the shared weights, and bring the attached module up to date."""
        self._learner.apply(loss, follow=True)

    def copy_to(self, module: nn.Module) -> None:
        """Give a module the current shared weights."""
        engine_for(module, trained=True).load(self._shared["weights"])
