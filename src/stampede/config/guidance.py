"""Ways for a run to use a stored policy or recorded games. Each is off until it names a file."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from stampede.config.base import Count, Decay, Integer, Positive, Section, Share, Weight, Whole


class Transfer(Section):
    policy: str = ""
    """A policy file whose weights start the run."""
    depth: Literal["conv1", "conv2", "conv3", "dense", "all"] = "all"
    """The highest layer that is copied."""
    frozen: Literal["none", "conv1", "conv2", "conv3", "convolutions", "dense"] = "none"
    """The highest layer that never changes."""
    steps: Whole = 0
    """Steps that the policy has behind it. The schedules of γ and of the algorithm go on from there."""


class Demonstrating(Section):
    FOR_DQN: ClassVar = "pretraining", "margin", "temperature", "margin_weight", "cutout", "hold_keys"

    path: str = ""
    """A dataset whose games are trained on as if the agent had played them."""
    warmup: Whole = 0
    """Recorded steps to train on before acting, with a policy gradient."""
    until: Whole = 1_000_000
    """Up to this step T, a demonstration follows an episode with chance max(1 − T/until, 1/30); 0 for never."""
    pretraining: Whole = 500
    """DQN: batches of recorded transitions alone, spread over the run's first 2,000 steps."""
    margin: Weight = 0.1
    """DQN: how far the recorded action's Q should lie above every other."""
    temperature: Weight = 0.1
    """DQN: softens the maximum over those others; 0 is the paper's hard one."""
    margin_weight: Weight = 0.3
    """DQN: the weight of the loss for falling short of that."""
    cutout: Decay = 0.0
    """DQN: share of each recorded screen that is hidden. Above 0, recorded transitions have the margin loss alone."""
    hold_keys: bool = True
    """DQN: in a game where a tap does what holding the key does, a no-op counts as the key before it."""


class Advising(Section):
    policy: str = ""
    """A frozen policy file that advises the actors."""
    confidence: Share = 0.8
    """The probability from which the adviser's choice of an action is followed, or earns a bonus."""
    noop: bool = True
    """Whether the no-op action can be advised or earn a bonus."""
    decay: Decay = 0.9999
    """Actors take advice with chance ψ: this to the power of the run's steps, until that is 0.001. 0 for no advice."""
    shaping_factor: Weight = 1.0
    """Scales the look-back bonus for actions that the adviser is confident of; 0 for no shaping."""


class Cloning(Section):
    updates: Whole = 0
    """The most updates; 0 for as many as draw each recorded step 40 times, and at least 300."""
    seconds: Positive = 160.0
    """The most time spent training."""
    batch: Integer = Field(default=64, ge=1, le=4096)
    """Samples in an update."""
    cutout: Decay = 0.35
    """Share of each recorded screen that is replaced by the background, in squares."""
    hold_keys: bool = True
    """In a game where a tap does what holding the key does, a no-op counts as the key before it."""
    l2: Weight = 1e-3
    """Weight of ½‖weights‖²."""
    balance: Literal["none", "proportional", "equal", "weights"] = "none"
    """Against rare actions: quotas in each batch, by frequency or equal, or loss weights."""
    value_weight: Weight = 0.0
    """Weight of ½(G − V)²; the paper's is 0.01."""
    returns: Literal["tb", "preset"] = "tb"
    """G comes from the transformed Bellman operator with k = 1.89, or from the preset's `returns`."""
    weigh_by_advantage: bool = False
    """Weigh each sample's cross-entropy by max(G − V, 0)."""
    autoencoder_weight: Weight = 0.0
    """Weight of half the mean squared error of a mirrored decoder."""
    autoencoder_first: Whole = 0
    """If above 0, the autoencoder trains alone for this many updates, and is then left out."""
    validation: Decay = 0.2
    """Share of the games that are held out to measure accuracy, at least one; 0 for none."""
    play_steps: Whole = 48_000
    """Steps of trial games, which pick the weights that are kept; with 0, accuracy picks them."""
    check_every: Count = 150
    """Updates between reports, and without trials between validations."""
    patience: Whole = 10
    """Without trials, stop after this many validations without a better balanced accuracy; 0 never stops early."""

    @model_validator(mode="before")
    @classmethod
    def _patience_asks_for_validation(cls, given: Any) -> Any:
        return {"play_steps": 0, **given} if isinstance(given, dict) and "patience" in given else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weigh_by_advantage and not self.value_weight:
            raise ValueError("weigh_by_advantage needs a value; add --set value_weight=0.01")
        if self.autoencoder_first and (not self.autoencoder_weight or 0 < self.updates <= self.autoencoder_first):
            raise ValueError("autoencoder_first needs an autoencoder_weight above 0, and must be below updates")
        return self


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
    value_weight: Weight = 0.05
    """b, the weight of ½(A⁺)²."""
    entropy_weight: Weight = 0.0
    """e, the weight of the entropy bonus."""
    advantage_cap: Weight = 0.0
    """A⁺ counts as at most this, and the value term is linear beyond it; 0 for no cap."""
    importance_exponent: Share = 0.0
    """β of the importance weights; 0 weighs all samples alike."""


class Refreshing(Section):
    share: float = Field(default=1 / 16, gt=0, le=0.5)
    """The refresher's share of the run's steps."""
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
    teacher_steps: Whole = 100_000
    """How many actions a teacher picks (`nstep_bc` in the paper's code); by default all."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.one_buffer and self.sample_r:
            raise ValueError("refresher.sample_r needs the second buffer that refresher.one_buffer removes")
        if self.teacher and not self.teacher_steps:
            raise ValueError("The teacher would pick no action. Set refresher.teacher_steps above 0")
        return self
