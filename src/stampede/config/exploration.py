"""How actions are picked from a network's scores."""

import re
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from stampede.config.base import Integer, Section, Share, Whole
from stampede.config.schedule import Leg, Schedule


class Component(NamedTuple):
    probability: float
    epsilon: Schedule

    def ended(self) -> "Component":
        final = self.epsilon.values[-1]
        return Component(self.probability, Schedule(final, (Leg(final, 1, False),)))

    def __str__(self) -> str:
        (leg,) = self.epsilon.legs
        return f"{self.probability}:{self.epsilon.start}:{leg.value}:{leg.end:.15g}{'%' * leg.is_percentage}"


def parse_mixture(text: str) -> list[Component]:
    """Read `probability:initial:final:steps` entries joined by `-`. Steps may be a percentage."""
    components = []
    for entry in re.split(r"(?<![eE:])-", text) if text.strip() else []:
        try:
            *shares, length = (part.strip() for part in entry.split(":"))
            probability, initial, final = map(float, shares)
            leg = Leg.read(final, length)
        except ValueError:
            raise ValueError(f"'{entry}' should read probability:initial:final:steps") from None
        if not all(0 <= share <= 1 for share in (probability, initial, final)):
            raise ValueError(f"in '{entry}', the probability and both ε values must lie between 0 and 1")
        if not leg.end > 0:
            raise ValueError(f"in '{entry}', the steps must be above 0")
        components.append(Component(probability, Schedule(initial, (leg,))))
    total = sum(component.probability for component in components)
    if components and abs(total - 1) > 1e-6:
        raise ValueError(f"the probabilities sum to {total:g}, not 1")
    return components


class Exploration(Section):
    mixture: str = ""
    """Schedules for ε, the chance of a uniform action: `probability:initial:final:steps`, joined by `-`."""
    redraw: bool = True
    """Each actor draws its schedule anew for every episode, rather than once."""
    steps_per_reward: Whole = 0
    """Above 0, schedules move at most this many steps for each reward seen, down to a tenth of their pace."""
    low_value_epsilon: Share = 0.0
    """At each step, ε is at least this for the fifth of a worker's actors whose states have the lowest values."""
    longest_hold: Integer = Field(default=1, ge=1, le=10_000)
    """Above 1, a uniform action is held for n steps, with chance 1 ÷ n of at least n, up to this (εz-greedy)."""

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
