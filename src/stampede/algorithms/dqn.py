"""Deep Q-learning from replay (Mnih et al. 2013, 2015), with n-step, prioritised and quantile options.

y = Σ_{k<n} γ^k·r_{t+k} + γ^n·max Q(s_{t+n}, ·; θ⁻)        δ = y − Q(s_t, a_t)

An update is `sample`, `augment`, `targets`, and one `_step` from the network's outputs to losses and errors. Weights,
priorities, the demonstrations' margin and logging happen around that step, so that an override cannot drop them.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stampede.algorithms.base import Algorithm, Context, reduce
from stampede.algorithms.checks import checked_array, checked_loss
from stampede.algorithms.dqfd import DemoReplay
from stampede.algorithms.dqn_settings import DQNSettings
from stampede.algorithms.reward_units import RewardUnits
from stampede.algorithms.rollout import Rollout
from stampede.config.schedule import value_at
from stampede.config.schema import Config
from stampede.kernels.losses import temporal_difference, thin_out
from stampede.ops.losses import huber, quantile_huber, squared_error
from stampede.ops.returns import lambda_returns
from stampede.ops.shifts import random_shift
from stampede.replay.buffer import Batch
from stampede.replay.demos import mixed
from stampede.util.errors import ShapeError, TrainingError

if TYPE_CHECKING:
    from torch import Tensor, nn

_BUSIEST = 4
# So that every new step is replayed soon, an actor's error gains a share of its rollout's mean, and counts for more.
_NEW_FLOOR = 0.3
_NEW_WEIGHT = 1.8


def _mean(quantiles: np.ndarray) -> np.ndarray:
    count = quantiles.shape[-1]
    return quantiles[..., 0] if count == 1 else np.einsum("...q->...", quantiles) / np.float32(count)


def _lowered(targets: np.ndarray, q: np.ndarray, actions: np.ndarray, alpha: float) -> np.ndarray:
    """The action gap: y − α·(max Q(s, ·) − Q(s, a))."""
    gaps = q[np.arange(len(q)), actions] - q.max(1)
    return targets + alpha * (gaps if targets.ndim == 1 else gaps[:, None])


@contextlib.contextmanager
def _outputs_of(module: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        yield outputs


def _checked_batch(batch: Any, step: str) -> Batch:
    if not isinstance(batch, Batch):
        raise TrainingError(f"{step} returned {type(batch).__name__}, not a Batch.")
    return batch


class Step(NamedTuple):
    losses: Tensor  # [batch]
    errors: np.ndarray  # [batch]: |δ|
    q: Tensor  # [batch, action]
    priorities: np.ndarray | None = None  # where they are not the errors


class DQN(Algorithm):
    Settings = DQNSettings
    head = "q"
    metrics = ("td_error",)
    uses_replay = True
    replays_demos = True

    def __init__(self, settings: DQNSettings, context: Context) -> None:
        super().__init__(settings, context)
        assert context.replay is not None
        self.replay = context.replay
        self.runs_freely = not settings.update_every
        self._unspent_steps = 0.0
        self._has_stepped = False  # whether the last loss went through the built-in one
        self._target_quantiles = context.config.network.quantiles  # in each transition's target; 0 for a plain number
        # Replay then holds finished rewards, since a bonus cannot be told from a reward later.
        self._has_bonus = self._overrides(DQN, "bonus", "rewards")
        self._has_own_priorities = self._overrides(DQN, "priorities")
        finish = self.bellman.rewards if self._has_bonus else np.asarray
        self._demos = None if context.demos is None else DemoReplay(context.demos, context, finish)
        self._reward_units = RewardUnits(self.replay, not self._has_bonus, settings.standardize_values)

    @property
    def _batch(self) -> int:
        """With many workers an update accumulates more gradients.

        Taking more, smaller ones keeps the updates a step the same, while an update's batch grows by the square root.
        """
        return math.ceil(self.settings.batch / math.sqrt(self.context.pool_growth))

    @classmethod
    def validate(cls, settings: Any, config: Config) -> str | None:
        if config.network.lstm:
            return "replay holds no recurrent state; set network.lstm=0"
        if cls.priorities is not DQN.priorities and not (config.replay and config.replay.priority_exponent):
            return "it sets priorities, and this replay is uniform; set replay.priority_exponent above 0"
        return cls._validate_network(settings, config)

    @classmethod
    def _validate_network(cls, settings: Any, config: Config) -> str | None:
        if config.network.atoms or config.network.cosines:
            return "network.atoms is for the algorithm rainbow, and network.cosines for iqn; use another preset"
        if config.network.quantiles and settings.loss != "huber":
            return "quantiles take Huber's loss; set algorithm.loss=huber"
        return None

    @classmethod
    def validate_runtime(cls, settings: Any, has_trainers: bool) -> str | None:
        if not settings.update_every and not has_trainers:
            return (
                "free-running updates need the separate trainer of the batched runtime; "
                "fix the ratio with --set algorithm.update_every=4"
            )
        return None

    def losses(self, rollout: Rollout) -> Iterator[Tensor]:
        return map(self._whole_loss, self._batches(rollout))

    def spare_losses(self) -> Iterator[Tensor]:
        return map(self._whole_loss, self._batches(None))

    def updates(self, rollout: Rollout | None) -> Iterator[Tensor | None]:
        steps = "losses", "spare_losses", "loss", "transition_losses", "auxiliary_loss", "_step"
        if not self._suits_kernels(DQN, *steps):
            return super().updates(rollout)
        return map(self._add_gradient, self._batches(rollout))

    def _batches(self, rollout: Rollout | None) -> Iterator[Batch]:
        """Store a rollout, and draw the batches that it pays for. Without one, draw one."""
        due = 1 if rollout is None else self._store(rollout)
        demos = self._demos
        n_step = round(self.settings.n_step)
        if demos is not None and rollout is not None:
            demos.observe(rollout.rewards)
            for _ in range(demos.pretraining_due(self.replay.added - rollout.actions.size, self.replay.added)):
                yield _checked_batch(self.augment(demos.draw(self._batch, n_step)), "augment(batch)")
        for _ in range(due if self._is_warm() else 0):
            recorded = demos.count_in(self._batch) if demos else 0
            if (batch := self.sample(self._batch - recorded)) is not None:
                batch = _checked_batch(batch, "sample(count)")
                batch = mixed(batch, demos.draw(recorded, n_step)) if demos and recorded else batch
                yield _checked_batch(self.augment(batch), "augment(batch)")

    def sample(self, count: int, newest: int = 0) -> Batch | None:
        """From the whole replay, or from its `newest` transitions. None while there are too few."""
        beta = value_at(self.replay.settings.importance_exponent, self.context.position())
        return self.replay.sample(count, round(self.settings.n_step), beta, self.random, newest=newest)

    def augment(self, batch: Batch) -> Batch:
        """The batch as the networks are to see it."""
        if not (most := self.settings.shift):
            return batch
        is_raw = self.context.config.network.input != "foreground"  # or else the network never sees the background
        return batch._replace(
            observations=random_shift(batch.observations, most, self.random, is_raw),
            next_observations=random_shift(batch.next_observations, most, self.random, is_raw),
        )

    def _store(self, rollout: Rollout) -> int:
        stored = rollout.rewards
        if self._has_bonus:
            stored = checked_array(self.rewards(rollout), "rewards(rollout)", stored.shape)
        rewards = self._reward_units.observe(rollout, stored, self.bellman)
        uses_errors = self.settings.actor_priorities and not self._has_own_priorities
        self.replay.add(
            rollout.actors[0], rollout.frames, rollout.firsts, rollout.actions, stored, rollout.terminated,
            rollout.truncated, rollout.final_frames, self._actors_errors(rollout, rewards) if uses_errors else None,
        )  # fmt: skip
        if not (self.settings.update_every and self._is_warm()):
            return 0
        steps = self._unspent_steps + rollout.actions.size * self.context.pool_growth / self._cost(rollout)
        due, self._unspent_steps = divmod(steps, self.settings.update_every)
        return int(due)

    def _actors_errors(self, rollout: Rollout, rewards: np.ndarray) -> np.ndarray:
        """From the values that the actors saw. The last step has none after it, so its error counts as the largest."""
        bellman = self.bellman
        errors = np.full(rewards.shape, np.inf)
        if len(errors) > 1:
            discounts = bellman.discounts(rollout.terminated[:-1])
            rewards = self._reward_units.standardized(rewards[:-1], discounts)
            following = bellman.expand(rollout.values[1:])
            returns = lambda_returns(rewards, discounts, rollout.ended[:-1], following, 1 - 1 / self.settings.n_step)
            sizes = np.abs(bellman.squash(returns) - rollout.values[:-1])
            errors[:-1] = _NEW_WEIGHT * (sizes + _NEW_FLOOR * sizes.mean())
        return errors

    def _cost(self, rollout: Rollout) -> float:
        """Roughly what an update costs on such frames, relative to empty ones. No clock, so that runs repeat."""
        if not self.settings.busy_share:
            return 1.0
        return min(1 + self.replay.format.pack(rollout.frames[0]).changed_share() / self.settings.busy_share, _BUSIEST)

    def _is_warm(self) -> bool:
        return self.replay.added > self.context.config.warmup

    def n_step(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each transition's discounted sum of rewards, and the discount of what follows them."""
        rewards = self._reward_units.transformed(batch.rewards, self.bellman)
        sums = rewards @ self.bellman.gamma ** np.arange(batch.rewards.shape[1])
        discounts = self.bellman.discounts(batch.terminated) ** batch.lengths
        return self._reward_units.standardized(sums, discounts), discounts

    def targets(self, batch: Batch) -> np.ndarray:
        """y for each transition, before any action gap: [batch], or [batch, quantile] if the network has quantiles."""
        outputs, q = self._next_values(batch)
        values = outputs[np.arange(len(q)), q.argmax(1)]
        rewards, discounts = self.n_step(batch)
        targets = self.bellman.squash(rewards[:, None] + discounts[:, None] * self.bellman.expand(values))
        if batch.action_gap:
            targets = _lowered(targets, self._player.predict(batch.observations)[0], batch.actions, batch.action_gap)
        return (targets if self._target_quantiles else targets[:, 0]).astype(np.float32)

    def _next_values(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The next observations' [batch, action, quantile] values, and the Q values that pick among their actions."""
        outputs = (self.context.target_engine or self.context.engine).quantiles(batch.next_observations)
        return outputs, self._player.predict(batch.next_observations)[0] if self.settings.double else _mean(outputs)

    def transition_losses(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """[batch] losses, from the taken actions' values and their targets: [batch], or [batch, quantile]."""
        if self.network.quantiles:
            return quantile_huber(predictions, targets)
        return huber(predictions, targets) if self.settings.loss == "huber" else squared_error(predictions, targets) / 2

    def auxiliary_loss(self, features: Tensor, q: Tensor, batch: Batch) -> Tensor | None:
        """One number to add to the loss, from the trunk's [batch, feature] outputs and the [batch, action] Q values."""
        return None

    def priorities(self, batch: Batch, errors: np.ndarray) -> np.ndarray:
        """Replay draws a transition in proportion to this, to the power of `replay.priority_exponent`."""
        return errors

    def _step(self, batch: Batch, targets: Any) -> Step:
        network = self.network
        outputs = network.q_values(batch.observations)
        predictions = outputs[np.arange(len(outputs)), network.tensor(batch.actions)]
        goals, errors = self._goals_and_errors(batch, targets, outputs.numpy(force=True))
        column = slice(None) if network.quantiles else 0
        losses = self.transition_losses(predictions[:, column], network.tensor(goals)[:, column])
        if getattr(losses, "shape", None) != batch.actions.shape:
            raise ShapeError(f"transition_losses() must return a tensor of shape {batch.actions.shape}.")
        return Step(losses, errors, outputs.mean(2))

    def loss(self, batch: Batch) -> Tensor:
        self._has_stepped = True
        return self._around_step(batch._replace(action_gap=0.0), with_losses=True)

    def _around_step(self, batch: Batch, with_losses: bool) -> Tensor:
        """The kernels run the trunk, forwards and backwards, and torch only what comes after it."""
        targets = self.targets(batch)
        with _outputs_of(self.network.trunk) as features:
            step = self._step(batch, targets)
        self._renew(batch, step.errors, step.priorities)
        if self.settings.skip_below and features[0].requires_grad:
            features[0].register_hook(self._thinned)
        loss = self._weighed(step.losses if with_losses else step.losses.new_zeros(step.losses.shape), batch)
        if self._demos and batch.recorded:
            loss = loss + reduce(self._demos.losses(step.q, batch), self.settings.reduction)
        if self._overrides(DQN, "auxiliary_loss"):
            loss = loss + checked_loss(self.auxiliary_loss(features[0], step.q, batch))
        return loss

    def _thin_out(self, gradients: np.ndarray) -> None:
        thin_out(gradients.reshape(len(gradients), -1), self.settings.skip_below, self.random.random(len(gradients)))

    def _thinned(self, gradients: Tensor) -> Tensor:
        rows = gradients.numpy(force=True).copy()
        self._thin_out(rows)
        return self.network.tensor(rows)

    def _whole_loss(self, batch: Batch) -> Tensor:
        """`loss`. One that replaces the step finds the action gap in `targets`, and gets the rest added here."""
        self._has_stepped = False
        loss = checked_loss(self.loss(batch._replace(action_gap=self.settings.action_gap)), batch.actions.shape)
        if loss.shape == batch.actions.shape and not self._has_stepped:
            loss = self._weighed(loss, batch)
        return loss if self._has_stepped else loss + self._around_step(batch, with_losses=False)

    def _weighed(self, losses: Tensor, batch: Batch) -> Tensor:
        if batch.weights is not None:
            losses = losses * self.network.tensor(batch.weights)
        return reduce(losses, self.settings.reduction)

    def _add_gradient(self, batch: Batch) -> None:
        """The gradient of `loss`, by kernels."""
        engine = self.context.engine
        targets = self.targets(batch)
        outputs = engine.quantiles(batch.observations, record=True)
        scale = 1 / len(outputs) if self.settings.reduction == "mean" else 1
        weights = np.full(len(outputs), scale, np.float32)
        if batch.weights is not None:
            weights *= batch.weights
        goals, errors = self._goals_and_errors(batch, targets, outputs)
        self._renew(batch, errors)
        limit = 1.0 if self.settings.loss == "huber" else math.inf
        gradients = np.zeros_like(outputs)
        temporal_difference(outputs, batch.actions, goals, weights, limit, self._target_quantiles > 0, gradients)
        if self._demos and batch.recorded:
            self._demos.add_gradients(_mean(outputs), batch, scale, gradients)
        if self.settings.skip_below:
            self._thin_out(gradients)
        engine.backward(gradients)

    def _goals_and_errors(self, batch: Batch, targets: Any, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The [batch, quantile] targets less the action gap, and how far Q is from their mean."""
        rows = len(outputs)
        goals = checked_array(targets, "targets(batch)", (rows,), (rows, self._target_quantiles or 1)).reshape(rows, -1)
        q = _mean(outputs)
        if self.settings.action_gap:
            goals = _lowered(goals, q, batch.actions, self.settings.action_gap)
        return goals, np.abs(_mean(goals) - q[np.arange(rows), batch.actions])

    def _renew(self, batch: Batch, errors: np.ndarray, priorities: np.ndarray | None = None) -> None:
        self.record("td_error", float(errors.sum()) / len(errors))
        priorities = errors if priorities is None else priorities
        if self._has_own_priorities:
            priorities = checked_array(self.priorities(batch, priorities), "priorities(batch, errors)", errors.shape)
            if (priorities < 0).any():
                raise TrainingError(f"priorities(batch, errors) returned {priorities.min():g}, which is below 0.")
        self.replay.prioritise(batch, priorities)

    def state(self) -> dict[str, Any]:
        demos = {"demos": self._demos.get_state()} if self._demos else {}
        return {"unspent_steps": self._unspent_steps, **self._reward_units.get_state(), **demos}

    def load_state(self, state: dict[str, Any]) -> None:
        self._unspent_steps = state["unspent_steps"]
        self._reward_units.set_state(state)
        if self._demos and "demos" in state:  # an older checkpoint starts the average afresh
            self._demos.set_state(state["demos"])
