"""How machines train together."""

from typing import Literal

from pydantic import Field

from stampede.settings.base import Decay, Integer, Positive, Section, Whole


class Cluster(Section):
    mode: Literal["combined", "async", "sync"] = "combined"
    """A push holds a machine's Hogwild updates, or gradients that the server applies on arrival or in rounds."""
    interval: Positive = Field(default=0.25, le=60)
    """`combined`: seconds from the answer to one push until the next."""
    gain: Positive = 1.5
    """`combined`: the server scales a push by this ÷ the number of machines, and at most by 1."""
    beta1: Decay = 0.5
    """`combined`: the most that Adam's β₁ may be, because stale updates act as momentum of their own."""
    max_staleness: Whole | None = None
    """Drop a push if the server has made more than this many updates since the weights that it started from."""
    shards: Integer = Field(default=1, ge=1, le=64)
    """Parts into which the server is split, on different machines where there are enough."""
    host_workers: Integer = Field(default=0, ge=0, le=1024)
    """Treat every this many workers as a machine of their own; 0 keeps each machine whole."""
    timeout: Positive = 60.0
    """Seconds after which a silent machine or server counts as lost."""
