"""How an Atari game is played and seen."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stampede.config.base import Count, Integer, Section, Share

PROTOCOLS: dict[str, dict[str, Any]] = {
    "classic": {"sticky": 0.0, "noops": 30, "action_set": "minimal", "life_loss": True},
    "machado": {"sticky": 0.25, "noops": 0, "action_set": "full", "life_loss": False},
    "atari100k": {"sticky": 0.0, "noops": 30, "action_set": "minimal", "life_loss": True},
    "dopamine": {"sticky": 0.25, "noops": 0, "action_set": "minimal", "life_loss": False},
}
for _rules in PROTOCOLS.values():
    _rules.update(skip=4, skip_spread=0, frame_cap=108_000)
ATARI_100K_STEPS = 100_000
_ATARI_100K_GAMES = 100


def games_to_evaluate(atari: "Atari | None", usual: int) -> int:
    return _ATARI_100K_GAMES if atari and atari.protocol == "atari100k" else usual


def rules_of(label: str) -> frozenset[tuple[str, str]]:
    """What a protocol's label stands for. Scores can be compared if this is the same, whatever the name."""
    name, *changes = label.split("+")
    rules = {key: str(value) for key, value in PROTOCOLS.get(name, {"name": name}).items() if key != "life_loss"}
    return frozenset((rules | dict(change.partition("=")[::2] for change in changes)).items())


def are_unlike(labels: Iterable[str]) -> bool:
    return len(set(map(rules_of, labels))) > 1


class Atari(Section):
    protocol: Literal["classic", "machado", "dopamine", "atari100k"] = "classic"
    """Sets the seven rules below; each can then be changed."""
    sticky: Share = 0.0
    """Chance in each frame that the previous action is repeated."""
    noops: Integer = Field(default=30, ge=0, le=1000)
    """A game starts with 1 to this many no-op frames."""
    action_set: Literal["minimal", "full"] = "minimal"
    """The game's own actions, or all 18."""
    life_loss: bool = True
    """A lost life ends the return, in training only."""
    skip: Integer = Field(default=4, ge=1, le=100)
    """Frames in a step."""
    skip_spread: Integer = Field(default=0, ge=0, le=99)
    """The skip varies uniformly by up to this many frames either way."""
    frame_cap: Count = 108_000
    """A game is truncated after this many frames."""
    mode: Integer | None = Field(default=None, ge=0, le=1000)
    """The game's variation, as ale-py's `getAvailableModes` numbers them; by default the game's first."""
    difficulty: Integer | None = Field(default=None, ge=0, le=3)
    """The position of the console's difficulty switches; by default 0."""
    observation: Literal["screen", "ram"] = "screen"
    """A frame is made from the screen, or is the console's 128 bytes of memory."""
    action_subset: list[Annotated[Integer, Field(ge=0, le=17)]] = Field(default=[], max_length=18)
    """Use only these actions, given as indices in the game's minimal set."""
    fire_reset: bool = False
    """Press FIRE after each reset and lost life."""
    preprocessing: Literal["gray", "crop84", "pong80", "diff80", "tiles"] = "gray"
    """How a screen becomes a frame."""
    size: Integer = Field(default=84, ge=16, le=160)
    """Height and width of a `gray` frame."""
    stack: Integer = Field(default=4, ge=1, le=16)
    """Frames in an observation."""
    zero_fill: bool = False
    """A game's first observation has zeros before its frame, rather than copies."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.skip_spread >= self.skip:
            raise ValueError("atari.skip_spread must be below atari.skip")
        if self.frame_cap <= self.noops:
            raise ValueError("atari.frame_cap must be above atari.noops")
        if self.preprocessing == "diff80" and (self.stack < 2 or self.zero_fill):
            raise ValueError("diff80 needs atari.stack of at least 2, and no atari.zero_fill")
        if self.observation == "ram" and self.preprocessing != "gray":
            raise ValueError(f"{self.preprocessing} needs the screen; with RAM, set atari.preprocessing=gray")
        if len(set(self.action_subset)) < len(self.action_subset):
            raise ValueError("atari.action_subset names an action twice")
        return self

    @property
    def is_tiled(self) -> bool:
        return self.preprocessing == "tiles"

    @property
    def label(self) -> str:
        """The protocol's name, then whatever departs from it in a way that bears on scores."""
        rules = {**PROTOCOLS[self.protocol], "action_subset": [], "fire_reset": False}
        rules |= {"mode": None, "difficulty": None, "observation": "screen"}
        del rules["life_loss"]
        changes = [f"+{key}={getattr(self, key)}" for key, usual in rules.items() if getattr(self, key) != usual]
        return self.protocol + "".join(changes).replace(" ", "").lower()
