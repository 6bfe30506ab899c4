"""How actions are picked from a network's scores."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, field_validator

from stampede.config.base import Integer, Section, Share, parse_count


class Schedule(NamedTuple):
    probability: float
    initial: float
    final: float
    length: float
    of_horizon: bool  # whether `length` is a share of the horizon rather than steps


def parse_mixture(text: str) -> list[Schedule]:
    """Read `probability:initial:final:steps` entries joined by `-`. Steps may be a percentage."""
    schedules = []
    for entry in re.split(r"(?<![eE:])-", text) if text.strip() else []:
        try:
            *shares, length = (part.strip() for part in entry.split(":"))
            probability, initial, final = map(float, shares)
            of_horizon = length.endswith("%")
            steps = float(length[:-1]) / 100 if of_horizon else parse_count(length)
        except ValueError:
            raise ValueError(f"'{entry}' should read probability:initial:final:steps") from None
        if not all(0 <= share <= 1 for share in (probability, initial, final)):
            raise ValueError(f"in '{entry}', the probability and both ε values must lie between 0 and 1")
        if not steps > 0:
            raise ValueError(f"in '{entry}', the steps must be above 0")
        schedules.append(Schedule(probability, initial, final, steps, of_horizon))
    total = sum(schedule.probability for schedule in schedules)
    if schedules and abs(total - 1) > 1e-6:
        raise ValueError(f"the probabilities sum to {total:g}, not 1")
    return schedules


class Exploration(Section):
    mixture: str = ""
    """Schedules for ε, the chance of a uniform action: `probability:initial:final:steps`, joined by `-`."""
    redraw: bool = True
    """Each actor draws its schedule anew for every episode, rather than once."""
    per_actor: list[Annotated[float, Field(gt=0, le=1)]] = Field(default=[], max_length=2)
    """[first, last]: the final ε of the first and the last actor. The others lie between, in equal ratios."""
    longest_hold: Integer = Field(default=1, ge=1, le=10_000)
    """Above 1, a uniform action is held for n steps, with chance 1 ÷ n of at least n, up to this (εz-greedy)."""

    @field_validator("per_actor")
    @classmethod
    def _check_pair(cls, ends: list[float]) -> list[float]:
        if len(ends) == 1:
            raise ValueError("should be two numbers, such as [0.4, 0.01]")
        return ends

    @field_validator("mixture")
    @classmethod
    def _check(cls, text: str) -> str:
        parse_mixture(text)
        return text


class Selection(Section):
    """How a finished policy picks actions."""

    actions: Literal["sample", "greedy"] = "sample"
    """Sample from the policy, or take the highest score."""
    epsilon: Share = 0.0
    """Chance of a uniform action instead."""

    @property
    def label(self) -> str:
        return self.actions + (f", ε={self.epsilon:g}" if self.epsilon else "")
