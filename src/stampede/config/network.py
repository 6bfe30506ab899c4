"""The shape of the network."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stampede.config.base import Integer, Positive, Section, Share, Weight

Width = Annotated[Integer, Field(ge=1, le=4096)]
Filter = Annotated[list[Annotated[Integer, Field(ge=1, le=512)]], Field(min_length=3, max_length=3)]

# The only values that these settings can have with the trunk `tiles`.
WITH_TILES = {"layer_norm": False, "padding": "cover", "input": "raw"}


class Network(Section):
    trunk: Literal["nips", "slim", "nature", "mlp", "tiles"] = "nips"
    """The layers for images or tiles. Vectors, and images too small for the convolutions, always get `mlp`."""
    module: str = Field(default="", max_length=300, pattern=r"^$|:")
    """MODULE:NAME of a trunk of your own, in place of those. `--network` sets it."""
    convolutions: list[Filter] = Field(default=[], max_length=8)
    """[filters, kernel, stride] for each layer, in place of the trunk's own."""
    units: Integer = Field(default=0, ge=0, le=4096)
    """Width of the dense layer after the convolutions; 0 keeps the trunk's own."""
    mlp: list[Width] = Field(default=[64, 64], min_length=1, max_length=8)
    """Widths of the `mlp` trunk's layers."""
    padding: Literal["cover", "valid", "same"] = "cover"
    """`cover` adds the fewest zeros that let every pixel be seen, and `valid` none. `same` gives ⌈size/stride⌉."""
    bias: bool = True
    """Whether convolutions have biases."""
    layer_norm: bool = False
    """LayerNorm before every ReLU."""
    input: Literal["raw", "foreground", "unscaled"] = "raw"
    """Byte images enter as frame ÷ 255, as (frame − background) ÷ 64, or as they are, from 0 to 255."""
    still_weight: Share = 1.0
    """On Atari, scales a stack's mean, or the tiles that stand still. Below 1, what moves stands out."""
    threshold: Weight = Field(default=0.0, le=100)
    """`tiles`: a convolution's output up to this counts as 0, and so costs nothing."""
    least_activity: Share = 0.0
    """`tiles`: a channel that is active in less than this share of places has its bias raised, so that none dies.

    The dense layer takes five times this share.
    """
    normalize: bool = False
    """Standardise a vector's inputs, by their means and spreads in 2,000 steps of random play."""
    lstm: Integer = Field(default=0, ge=0, le=2048)
    """LSTM cells after the trunk; 0 for none."""
    dueling: bool = False
    """Q = V + A − mean A, each stream with its own last hidden layer, except with an LSTM or tiles."""
    quantiles: Integer = Field(default=0, ge=0, le=256)
    """If above 0, DQN learns this many quantiles of each action's return, and Q is their mean."""
    atoms: Integer = Field(default=0, ge=0, le=256)
    """`rainbow`: the evenly spaced returns that each get a probability. Q is their mean."""
    value_limit: Positive = Field(default=10.0, ge=1e-3, le=1e9)
    """`rainbow`: the atoms run from minus this to this. Unless rewards are clipped, a value beyond stops the run."""
    noise: Weight = Field(default=0.0, le=100)
    """`rainbow`: σ₀ of the noisy layers, which are the last hidden one and the heads; 0 for plain layers."""
    cosines: Integer = Field(default=0, ge=0, le=256)
    """`iqn`: the cosine features of a quantile level."""
    acting_quantiles: Integer = Field(default=32, ge=1, le=256)
    """`iqn`: K, the quantiles whose mean is Q when an action is picked."""
    init: Literal["fan-in", "orthogonal", "he"] = "fan-in"
    """How weights start."""
    head_gain: Weight = 1.0
    """Scales the initial weights of the action scores."""
    path: Literal["auto", "sparse", "dense"] = "auto"
    """How convolutions are computed. Only rounding differs. `auto` is `sparse` for byte images on a CPU."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.quantiles, self.atoms, self.cosines))) > 1:
            raise ValueError("network.quantiles, atoms and cosines each describe the return; set all but one to 0")
        if self.atoms == 1:
            raise ValueError("A distribution needs network.atoms of at least 2")
        if self.noise and not self.atoms:
            raise ValueError("network.noise needs network.atoms; use --preset rainbow, or set network.noise=0")
        if (self.atoms or self.cosines) and self.lstm:
            raise ValueError("network.atoms and cosines need network.lstm=0")
        if (self.threshold or self.least_activity) and self.trunk != "tiles":
            raise ValueError("network.threshold and least_activity are for network.trunk=tiles")
        for name, needed in WITH_TILES.items() if self.trunk == "tiles" else ():
            value = getattr(self, name)
            if value != needed and (name, value) != ("padding", "valid"):  # as a run stores a `cover` that adds nothing
                raise ValueError(f"network.trunk=tiles needs network.{name}={str(needed).lower()}")
        return self

    @property
    def has_two_streams(self) -> bool:
        return self.dueling and not self.lstm and self.trunk != "tiles"
