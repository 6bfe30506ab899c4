"""A worker's private network, and how its gradients reach the shared weights."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stampede.config.schedule import Horizon
from stampede.config.schema import Optimizer
from stampede.kernels import optimizers as kernels
from stampede.kernels.atomics import observe, publish
from stampede.kernels.simd import BLOCK
from stampede.networks.engine import Engine, Player
from stampede.optim.copies import SlowCopy, catch_up_share
from stampede.optim.parameters import SharedParameters
from stampede.optim.step import Rates, clip_scale, fused_step, rates_at, torch_step
from stampede.optim.writes import Writes
from stampede.util.counters import Counters
from stampede.util.errors import DivergenceError, TrainingError
from stampede.util.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

    from stampede.networks.network import Network


@dataclass
class _Follower:
    """A worker's private view of a slow copy. Exactly one worker `leads`, moving the shared one."""

    slow_copy: SlowCopy
    engine: Engine
    leads: bool
    number: int = -1
    writes: Writes | None = None


class Learner:
    """Hogwild (Niu et al. 2011): gradients are taken on a private copy and applied without locks."""

    def __init__(
        self, own: Engine, shared: SharedParameters, counters: Counters, settings: Optimizer, horizon: Horizon
    ) -> None:
        self.own = own
        self.shared = shared
        self.counters = counters
        self._settings = settings
        self._horizon = horizon
        self.version = -1  # the update count of the private weights
        self._acting = own.player
        self.target: Engine | None = None
        self._followers: dict[str, _Follower] = {}
        self._resets = 0  # of the shared weights, as last seen
        self.writes: Writes | None = None  # if the algorithm is the user's

    @property
    def network(self) -> Network:
        return self.own.network

    @property
    def acting(self) -> Player:
        """What picks the actions. An average is loaded only now, since many updates may pass between two rollouts."""
        self._catch_up("average")
        return self._acting

    def keep(self, slow_copy: SlowCopy, engine: Engine, leads: bool) -> None:
        """Let an engine follow the shared target or average."""
        self._followers[slow_copy.name] = _Follower(slow_copy, engine, leads)
        if slow_copy.name == "target":
            self.target = engine
        else:
            self._acting = engine.player

    def warm_up(self) -> None:
        """Compile or load the kernels now, so that the run's clock and speed leave that out."""
        self._clear_gradient()
        weights, mirror, gradient, mean, square = np.zeros((5, BLOCK), np.float32)
        used = np.ones(1, np.bool_)
        kernels.mark_used(gradient, used)
        kernels.copy_used(weights, mirror, used)
        kernels.norm(gradient, used)
        fused_step(self._settings, weights, mirror, gradient, mean, square, 1.0, Rates(0.0), 1, used)
        if self.shared.pool.size > 1:
            self.shared.pool.add(gradient, 1.0)
        if self._followers:
            kernels.mix(mirror, weights, 1.0, used)

    def _clear_gradient(self) -> None:
        self.own.gradients.fill(0)

    def pull(self) -> None:
        if self.writes and (resets := observe(self.shared["resets"], 0)) != self._resets:
            self._resets = resets
            self.version = -1
            for follower in self._followers.values():
                follower.number = -1
        updates = self.counters.updates
        if updates != self.version:
            self.share_writes()
            self._load(self.own, "weights", is_first=self.version < 0)
            self.version = updates
            if self.writes:
                self.writes.forget()
        self._follow_copies()

    def _load(self, engine: Engine, name: str, is_first: bool) -> None:
        """The newest weights, or one of their slow copies. Before its first, an engine may hold anything."""
        if is_first:
            engine.load(self.shared[name])
        else:
            kernels.copy_used(self.shared[name], engine.weights, self.shared["used"])
            engine.changed()

    def _mix(self, name: str, share: float) -> None:
        kernels.mix(self.shared[name], self.shared["weights"], share, self.shared["used"])

    def keep_writes(self, can_share: bool) -> None:
        """From now on, what the algorithm writes to its networks reaches the shared weights, or is refused."""
        self.shared.use_all()
        self.writes = Writes(self.own, self.shared["weights"] if can_share else None)
        if target := self._followers.get("target"):  # an algorithm never sees the average
            shared = self.shared["target"][: len(target.engine.tensors[0])]
            target.writes = Writes(target.engine, shared if can_share else None)

    def share_writes(self) -> None:
        if self.writes:
            self.writes.share()

    def reset(self, parameter: Tensor, values: Tensor, keep: float, where: Tensor) -> None:
        """See `Algorithm.reset`. The three tensors have one shape."""
        if not (self.writes and self.writes.can_share):
            raise TrainingError("The algorithm resets weights, which needs one machine and the CPU, after __init__.")
        first = (parameter.data_ptr() - self.own.tensors[0].data_ptr()) // parameter.element_size()
        if not (isinstance(parameter, torch.nn.Parameter) and 0 <= first < len(self.own.weights)):
            raise TrainingError("reset() takes a layer or a parameter of self.network, or of a trainable module.")
        self.share_writes()
        self.shared.reset(first + np.flatnonzero(where.numpy()), values[where].numpy(force=True), keep)
        self.pull()

    def apply(self, loss: Tensor | None, follow: bool) -> None:
        """Update the shared weights, or add to their pool. With `follow`, the private ones move with them.

        Without a `loss`, the gradient has been put in the engine already.
        """
        scale = self._backward(loss)
        self.share_writes()
        if self.shared.pool.size == 1:
            self._update(scale, follow)
            return
        self._add_to_pool(scale)
        if self.shared.pool.count_one():
            kernels.mark_used(self._gradient, self.shared["used"])  # part of it may come from a checkpoint
            self._update(1.0, follow)
        elif follow:
            self.pull()

    @property
    def _gradient(self) -> np.ndarray:
        """What the next update applies."""
        return self.shared.pool.gradient if self.shared.pool.size > 1 else self.own.gradients

    def _update(self, scale: float, follow: bool) -> None:
        count = self.counters.updates + 1
        position = self._horizon.position(self.counters.steps, self.counters.control.seconds)
        self._step(scale, rates_at(self._settings, position), count, follow)
        self.counters.add_update()
        if follow:
            self.version = count
            self.own.changed()
            if self.writes:
                self.writes.forget()
            self._follow_copies()

    def publish(self) -> None:
        """Bring the shared copy up to date, where it is not the one being updated."""

    def _backward(self, loss: Tensor | None) -> float:
        """Take the gradient, and return the factor that clips it."""
        if loss is not None:
            loss.backward()
        norm = self._gradient_norm()
        if not math.isfinite(norm):
            raise DivergenceError(
                f"The gradient was {norm} at step {self.counters.steps:,}, and was not applied. "
                "Check the environment's rewards and observations, or lower optimizer.lr."
            )
        self.counters.metrics.record("gradient_norm", norm)
        return clip_scale(self._settings, norm)

    def _gradient_norm(self) -> float:
        kernels.mark_used(self.own.gradients, self.shared["used"])
        return kernels.norm(self.own.gradients, self.shared["used"])

    def _add_to_pool(self, scale: float) -> None:
        self.shared.pool.add(self.own.gradients, scale)

    def _step(self, scale: float, rates: Rates, count: int, follow: bool) -> None:
        mirror = self.own.weights[: None if follow else 0]
        vectors = self.shared["weights"], mirror, self._gradient, self.shared["mean"], self.shared["square"]
        fused_step(self._settings, *vectors, scale, rates, count, self.shared["used"])

    def _follow_copies(self) -> None:
        for follower in self._followers.values():
            slow_copy = follower.slow_copy
            shared_number = self.shared[f"{slow_copy.name}_number"]
            due = slow_copy.number(self.counters.steps, self.counters.updates) if follower.leads else 0
            if due > shared_number[0]:
                if follower.writes:
                    follower.writes.share()
                self._mix(slow_copy.name, catch_up_share(slow_copy, shared_number[0], due))
                publish(shared_number, 0, due)
        self._catch_up("target")

    def _catch_up(self, name: str) -> None:
        """Load that slow copy, if the run has one and it has moved."""
        if (follower := self._followers.get(name)) is None:
            return
        number = observe(self.shared[f"{name}_number"], 0)
        if number != follower.number:
            if follower.writes:
                follower.writes.share()
            self._load(follower.engine, name, is_first=follower.number < 0)
            follower.number = number
            if follower.writes:
                follower.writes.forget()


class DeviceLearner(Learner):
    """The only learner of a run whose network is on a GPU. Shared memory gets a copy now and then."""

    _PUBLISH_SECONDS = 1.0

    def __init__(
        self, own: Engine, shared: SharedParameters, counters: Counters, settings: Optimizer, horizon: Horizon
    ) -> None:
        super().__init__(own, shared, counters, settings, horizon)
        shared.use_all()
        self._originals = {name: shared[name] for name in ("weights", "mean", "square", "target", "average")}
        self._originals["pool"] = shared.pool.gradient
        self._weights, self._gradients = own.tensors
        device = self._weights.device
        self._vectors = {name: torch.tensor(array, device=device) for name, array in self._originals.items()}
        self._published_at = time.monotonic()

    def _load(self, engine: Engine, name: str, is_first: bool) -> None:
        engine.load(self._vectors[name])

    def _mix(self, name: str, share: float) -> None:
        self._vectors[name].lerp_(self._vectors["weights"], share)

    def _clear_gradient(self) -> None:
        self._gradients.zero_()

    def publish(self) -> None:
        for name, vector in self._vectors.items():
            torch.from_numpy(self._originals[name]).copy_(vector)
        self._published_at = time.monotonic()

    def _gradient_norm(self) -> float:
        return self._gradients.norm().item()

    def _add_to_pool(self, scale: float) -> None:
        self._vectors["pool"].add_(self._gradients, alpha=scale / self.shared.pool.size)
        self._clear_gradient()

    def _step(self, scale: float, rates: Rates, count: int, follow: bool) -> None:
        weights, mean, square, pooled = (self._vectors[name] for name in ("weights", "mean", "square", "pool"))
        torch_step(
            self._settings, weights, pooled if len(pooled) else self._gradients, mean, square, scale, rates, count
        )
        if follow:
            self._weights.copy_(weights)
        if time.monotonic() - self._published_at > self._PUBLISH_SECONDS:
            self.publish()
