"""The settings that DQN, Rainbow and IQN share."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from stampede.algorithms.base import Reduction, TargetSettings
from stampede.config.base import Integer, Share, Weight, Whole
from stampede.config.schedule import Schedule, ScheduledDecay, ScheduledSteps, Within


class DQNSettings(TargetSettings):
    target_every: Whole = 10_000
    """Interval between copies of the weights into the target network; 0 for no target network."""
    batch: Annotated[int | Schedule, Within(Annotated[Integer, Field(ge=1, le=4096)])] = 32
    """Transitions in an update."""
    update_every: Annotated[int | Schedule, Within(Whole)] = 4
    """Steps for each update; 0 trains as fast as the hardware allows, on the `batched` runtime."""
    busy_share: Share = 0.0
    """If above 0, each such share of a frame that is not background adds `update_every` again, up to 4 times it."""
    loss: Literal["squared", "huber"] = "huber"
    """½δ², or Huber's loss."""
    reduction: Reduction = "mean"
    """How the transitions of an update combine."""
    n_step: ScheduledSteps = 1
    """Rewards in a target."""
    double: bool = False
    """The network picks the next action and the target network values it."""
    action_gap: ScheduledDecay = 0.0
    """α of advantage learning (Bellemare et al. 2016): y falls by α·(max Q(s, ·) − Q(s, a))."""
    shift: Integer = Field(default=0, ge=0, le=32)
    """Each observation of a batch moves at random by up to this many pixels, or cells of tiles (DrQ)."""
    skip_below: Weight = 0.0
    """A gradient below this many times its batch's mean is taken only now and then, and counts for more when it is."""
    actor_priorities: bool = False
    """A new transition's priority is the error that its actor saw (Ape-X), rather than the largest so far."""
    standardize_values: bool = False
    """Values are learned less the running mean of the returns, and divided by their running spread."""

    @field_validator("update_every")
    @classmethod
    def _check(cls, steps: int | Schedule) -> int | Schedule:
        if isinstance(steps, Schedule) and not min(steps.values):
            raise ValueError("a schedule must stay above 0")
        return steps
