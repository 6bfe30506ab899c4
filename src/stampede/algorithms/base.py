"""What an algorithm is: a way to pick actions, and a way to turn experience into losses."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import numpy as np

from stampede.algorithms.checks import checked_array, checked_losses
from stampede.algorithms.rollout import Rollout
from stampede.config.base import Count, Section
from stampede.config.schedule import Position, Schedule
from stampede.config.schema import Config
from stampede.networks.engine import Engine
from stampede.networks.spec import Head
from stampede.ops.actions import select_actions
from stampede.ops.returns import Bellman, lambda_returns
from stampede.replay.buffer import ReplayBuffer
from stampede.replay.demos import DemoBuffer
from stampede.util.errors import TrainingError
from stampede.util.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor, nn

    from stampede.networks.network import Network, Outputs

Reduction = Literal["sum", "mean"]
Choices = tuple[np.ndarray, np.ndarray]
Module = TypeVar("Module", bound="nn.Module")
Rows = Callable[[np.ndarray], "Tensor"]


class TargetSettings(Section):
    """An algorithm whose settings extend these is given a target network."""

    target_every: Count = 10_000
    """Interval between copies of the weights into the target network."""
    target_unit: Literal["steps", "updates"] = "steps"
    """What that interval counts, summed over workers."""
    target_span: Count = 1
    """If above 1, each copy is mixed into a moving average, whose span grows with the run up to this many intervals."""


@dataclass(frozen=True)
class Context:
    config: Config
    engine: Engine
    target_engine: Engine | None
    replay: ReplayBuffer | None
    random: np.random.Generator
    steps: Callable[[], int]  # of the whole run so far
    record: Callable[[str, float], None]  # adds to a column of metrics.csv
    pool_growth: float = (
        1.0  # the gradients that an update takes with this many workers ÷ `optimizer.pool`, unless that is 0
    )
    adopt: Callable[[list[nn.Parameter]], None] = lambda parameters: None  # adds them to the shared weights
    demos: DemoBuffer | None = None
    fresh: Callable[[int], Network] | None = None  # a newly initialised network, from a seed
    reset: Callable[[Tensor, Tensor, float, Tensor], None] | None = None  # of the shared weights
    seconds: Callable[[], float] = lambda: 0.0  # of the whole run so far, if its schedules follow them

    @property
    def network(self) -> Network:
        return self.engine.network

    @property
    def target(self) -> Network | None:
        return None if self.target_engine is None else self.target_engine.network

    def position(self) -> Position:
        """Where schedules stand. They go on from the policy that the run started from."""
        return self.config.full_horizon.position(self.steps(), self.seconds(), self.config.transfer.steps)


class Algorithm(ABC):
    """Each worker has its own instance. The runtime applies every loss before asking for the next."""

    Settings: ClassVar[type[Section]] = Section
    head: ClassVar[Head]
    metrics: ClassVar[tuple[str, ...]] = ()  # the names that `record` takes
    # Whether it reads scores through `network.distribution`, and so handles Box, MultiDiscrete and MultiBinary.
    takes_any_actions: ClassVar[bool] = False
    uses_replay: ClassVar[bool] = False
    replays_demos: ClassVar[bool] = False  # whether it draws from `context.demos` itself
    # Whether each loss sees the updates before it, or all of a rollout's losses see the same weights.
    follows_updates: ClassVar[bool] = True
    # Whether a worker acts with the same weights from one of its own updates to the next.
    keeps_weights: ClassVar[bool] = False
    runs_freely = False  # whether `spare_losses` has work

    settings: Any  # with each schedule's present value

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context
        self._player = context.engine.player
        self.random = context.random
        self.record = context.record
        self.bellman = Bellman.of(context.config.returns, context.config.atari is not None)
        self._schedules = {name: value for name, value in settings if isinstance(value, Schedule)}
        Algorithm.follow_schedules(self)

    @functools.cached_property
    def network(self) -> Network:
        """The torch module. An algorithm that only uses `context.engine` spares its workers torch."""
        return self.context.network

    def follow_schedules(self) -> None:
        """The runtime calls this before each rollout is learned from."""
        gamma = self.context.config.returns.gamma
        if isinstance(gamma, Schedule):
            self.bellman = replace(self.bellman, gamma=gamma.at(self.context.position()))
        if self._schedules:
            position = self.context.position()
            values = {name: schedule.at(position) for name, schedule in self._schedules.items()}
            self.settings = self.settings.model_copy(update=values)

    @classmethod
    def validate(cls, settings: Any, config: Config) -> str | None:
        """Why the algorithm cannot run with this config, if it cannot."""
        return None

    @classmethod
    def validate_runtime(cls, settings: Any, has_trainers: bool) -> str | None:
        """Likewise, for a runtime whose trainers are separate from its actors, or are not."""
        return None

    @classmethod
    def counts_updates(cls) -> bool:
        return cls.after_update is not Algorithm.after_update

    @classmethod
    def choose(cls, scores: np.ndarray, epsilons: np.ndarray, random: np.random.Generator) -> Choices:
        """An action for each actor, and the log of its probability."""
        return select_actions(scores, cls.head == "q", epsilons, random)

    def act(self, scores: np.ndarray, epsilons: np.ndarray) -> Choices:
        """`choose`, for actors that live with this instance: on every runtime but `batched`."""
        if self._player.distribution.shape:
            return self._player.distribution.sample(scores, False, epsilons, self.random)
        return self.choose(scores, epsilons, self.random)

    @abstractmethod
    def losses(self, rollout: Rollout) -> Iterator[Tensor]: ...

    def updates(self, rollout: Rollout | None) -> Iterator[Tensor | None]:
        """What the runtime calls, with None for spare work. It yields None for a gradient already in the engine."""
        return checked_losses(self.spare_losses() if rollout is None else self.losses(rollout))

    def bonus(self, rollout: Rollout) -> np.ndarray | None:
        """[time, actor] rewards to add after clipping. It is called once for each rollout, before `losses`."""
        return None

    def trainable(self, module: Module) -> Module:
        """In `__init__`: have a module shared, optimised and saved with the network. Its losses then train it."""
        self.context.adopt([each for each in module.to(self.network.device).parameters() if each.requires_grad])
        return module

    def after_update(self, number: int) -> None:  # noqa: B027
        """Called once for each of the run's updates, from 1 on. With many workers, one of them gets all the calls."""

    def reset(self, part: nn.Module | Tensor, keep: float = 0.0, where: Any = True, to: Any = None) -> None:
        """Make a layer or a parameter `keep` times itself, plus 1 − `keep` times newly initialised values, or `to`.

        `where` is a mask that broadcasts to it. The target and the average move likewise, and the optimiser's moments
        start afresh.
        """
        if self.context.fresh is None or self.context.reset is None:
            raise TrainingError("reset() is for a run that has begun. Choose first weights with network= or --init.")
        if not 0 <= keep <= 1:
            raise TrainingError(f"reset() keeps a share from 0 to 1, not {keep}.")
        fresh: dict[Tensor, Tensor] = {}
        if to is None:
            network = self.context.fresh(int(self.random.integers(2**62)))
            fresh = dict(zip(self.network.parameters(), network.parameters(), strict=True))
        for parameter in part.parameters() if isinstance(part, torch.nn.Module) else [part]:
            if to is None and parameter not in fresh:
                raise TrainingError("reset() knows first values only for self.network's parameters. Give them as to=.")
            values = torch.as_tensor(fresh.get(parameter, to), dtype=torch.float32).expand_as(parameter)
            self.context.reset(parameter, values, keep, torch.as_tensor(where, dtype=torch.bool).expand_as(parameter))

    @staticmethod
    def _checked(targets: Any, rollout: Rollout) -> np.ndarray:
        return checked_array(targets, "targets(rollout)", rollout.rewards.shape)

    def _overrides(self, kind: type, *steps: str) -> bool:
        """Whether any of these methods is another than `kind` has. Compiled code must then leave it to torch."""
        return any(getattr(getattr(self, step), "__func__", None) is not getattr(kind, step) for step in steps)

    def _suits_kernels(self, kind: type, *steps: str) -> bool:
        """Whether the engine can take gradients without autograd, and these methods are still those of `kind`."""
        return self.context.engine.is_compiled and not self._overrides(kind, *steps)

    def spare_losses(self) -> Iterator[Tensor]:
        """Work for a trainer that has no rollout waiting."""
        return iter(())

    def state(self) -> dict[str, Any]:
        """Whatever the algorithm carries between rollouts, as plain values and arrays."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass

    def value_of(self, observations: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self._player.predict(observations, states)[1]

    def rewards(self, rollout: Rollout) -> np.ndarray:
        return self.bellman.rewards(rollout.rewards) + rollout.bonuses

    def returns(self, rollout: Rollout, next_values: np.ndarray, trace: float) -> np.ndarray:
        """λ-returns in the network's units, under the run's reward transform."""
        rewards = self.rewards(rollout)
        discounts = self.bellman.discounts(rollout.terminated)
        returns = lambda_returns(rewards, discounts, rollout.ended, self.bellman.expand(next_values), trace)
        return self.bellman.squash(returns).astype(np.float32)

    def minibatches(self, rollout: Rollout, epochs: int, count: int) -> Iterator[tuple[Outputs, Rows]]:
        """Shuffled passes: each part's flat outputs, and a function that picks its rows from an array.

        A recurrent network gets whole sequences, so the parts are then groups of actors.
        """
        network = self.network
        observations = rollout.frames[:-1]
        numbers = np.arange(rollout.rewards.size).reshape(rollout.rewards.shape)
        inputs = None if network.state_size else network.inputs(observations.reshape(-1, *observations.shape[2:]))
        for _ in range(epochs):
            order = self.random.permutation(rollout.width if inputs is None else len(inputs))
            for part in np.array_split(order, min(count, len(order))):
                if inputs is None:
                    outputs = rollout.unroll(network, part).flattened()
                    part = numbers[:, part].ravel()
                else:
                    outputs = network(inputs[part])
                yield outputs, functools.partial(self._take, part)

    def _take(self, rows: np.ndarray, array: np.ndarray) -> Tensor:
        return self.network.tensor(array.reshape(-1, *array.shape[2:])[rows])


def reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    return losses.sum() if reduction == "sum" else losses.mean()
