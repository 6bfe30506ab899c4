"""The result of an evaluation."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from stampede.envs.task import Interface
from stampede.reports import baselines
from stampede.reports.statistics import bootstrap_interval
from stampede.settings.exploration import Selection


@dataclass(frozen=True)
class Evaluation:
    """Raw scores of whole games, with everything needed to cite them."""

    env: str
    scores: list[float]
    mean: float
    ci95: tuple[float, float] | None  # of the mean, by percentile bootstrap; None for one game
    games: int
    truncated: int  # games that hit the cap
    protocol: str
    rules: dict[str, Any]  # the protocol's settings
    actions: str  # how actions were picked
    training_frames: int | None = None
    human_normalised: float | None = None  # of the mean: 0 is random play, and 1 is a human tester
    warning: str | None = None  # why that comparison is not like for like

    @classmethod
    def of(
        cls, scores: list[float], truncated: int, interface: Interface, selection: Selection, frames: int | None
    ) -> Self:
        atari, mean = interface.atari, float(np.mean(scores))
        normalised = baselines.human_normalised(interface.name, mean) if atari else None
        is_unlike = normalised is not None and interface.protocol != baselines.PROTOCOL
        return cls(
            env=interface.name,
            scores=scores,
            mean=mean,
            ci95=bootstrap_interval(scores),
            games=len(scores),
            truncated=truncated,
            protocol=interface.protocol,
            rules=atari.model_dump(exclude={"protocol", "life_loss"}) if atari else {},
            actions=selection.label,
            training_frames=frames,
            human_normalised=normalised,
            warning=f"The human and random scores are under protocol {baselines.PROTOCOL}." if is_unlike else None,
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        interval = f" (95% interval {self.ci95[0]:.2f} to {self.ci95[1]:.2f})" if self.ci95 else ""
        trained = "" if self.training_frames is None else f"; trained on {self.training_frames:,} frames"
        normalised = "" if self.human_normalised is None else f"\nhuman-normalised score {self.human_normalised:.1%}"
        return (
            f"{self.env}: mean score {self.mean:.2f}{interval} over {self.games} game{'s' * (self.games != 1)}, "
            f"{self.truncated} truncated\nprotocol {self.protocol}; actions: {self.actions}{trained}{normalised}"
            + (f". Warning: {self.warning}" if self.warning else "")
        )
