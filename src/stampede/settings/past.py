"""Learning from the agent's own past: self-imitation, and LiDER's refresher."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stampede.settings.base import Count, Integer, Section, Share, Weight, Whole


class Imitation(Section):
    capacity: Integer = Field(default=100_000, ge=100, le=10**9)
    """Steps kept in each buffer, over all actors."""
    episodes: Literal["all", "rewarded"] = "all"
    """Store every episode, or only those with a positive reward."""
    warmup: Whole = 128
    """Steps that the buffer must hold before updates start."""
    every: Count = 640
    """A worker's steps for each round of updates."""
    updates: Integer = Field(default=4, ge=1, le=1000)
    """Updates in a round."""
    batch: Integer = Field(default=32, ge=1, le=4096)
    """Samples in an update."""
    least_useful: Count = 1
    """K_min: the loss is divided by the number of samples with G > V, or by this if it is larger."""
    weight: Weight = 1.0
    """Scales the whole loss."""
    value_weight: Weight = 0.05
    """b, the weight of ½(A⁺)²."""
    entropy_weight: Weight = 0.0
    """e, the weight of the entropy bonus."""
    advantage_cap: Weight = 0.0
    """A⁺ counts as at most this, and the value term is linear beyond it; 0 for no cap."""
    priority_exponent: Share = 0.6
    """Samples are drawn in proportion to A⁺ to this power."""
    importance_exponent: Share = 0.0
    """β of the importance weights; 0 weighs all samples alike."""


class Refreshing(Section):
    share: float = Field(default=1 / 16, gt=0, le=0.5)
    """The refresher's share of the run's steps."""
    longest: Integer = Field(default=10_000, ge=2, le=100_000)
    """A rollout that reaches this many steps is discarded."""
    add_all: bool = False
    """Keep every rollout, not only those that beat the stored return."""
    update_in_rollout: bool = True
    """Make one actor-critic update on each kept rollout."""
    one_buffer: bool = False
    """Kept rollouts go into the actors' buffer, D, rather than their own, R."""
    sample_r: bool = False
    """Self-imitation draws from R alone."""
    second_draw: Literal["prioritised", "uniform"] = "prioritised"
    """How a batch is drawn from the pooled batches of D and R."""
    teacher: str = ""
    """A policy file whose best actions begin each rollout."""
    teacher_steps: Whole = 0
    """How many actions the teacher picks (`nstep_bc` in the paper's code)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.one_buffer and self.sample_r:
            raise ValueError("refresher.sample_r needs the second buffer that refresher.one_buffer removes")
        if self.teacher_steps and not self.teacher:
            raise ValueError("refresher.teacher_steps is above 0, so a teacher is needed. Add --teacher POLICY")
        if self.teacher and not self.teacher_steps:
            raise ValueError(
                "The teacher would pick no action. Use the preset lider-ta, or set refresher.teacher_steps"
            )
        return self
