"""The complete settings of a run."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from stampede.config.atari import ATARI_100K_STEPS, Atari
from stampede.config.base import Count, Decay, Integer, Positive, Section, Share, Weight, Whole
from stampede.config.exploration import Exploration, Selection
from stampede.config.guidance import Advising, Demonstrating, Imitation, Refreshing, Transfer
from stampede.config.network import Network
from stampede.config.schedule import Horizon, Schedule, ScheduledPositive, ScheduledShare, ScheduledWeight
from stampede.config.variant import Keywords, WrapperNames, protocol_label


class Cluster(Section):
    mode: Literal["combined", "async", "sync"] = "combined"
    """A push holds a machine's Hogwild updates, or gradients that the server applies on arrival or in rounds."""
    interval: Positive = Field(default=0.25, le=60)
    """`combined`: seconds from the answer to one push until the next."""
    max_staleness: Whole | None = None
    """Drop a push if the server has made more than this many updates since the weights that it started from."""
    shards: Integer = Field(default=1, ge=1, le=64)
    """Parts into which the server is split, on different machines where there are enough."""
    host_workers: Integer = Field(default=0, ge=0, le=1024)
    """Treat every this many workers as a machine of their own; 0 keeps each machine whole."""
    timeout: Positive = 60.0
    """Seconds after which a silent machine or server counts as lost."""


CONFIG_FORMAT = 2
MOST_WORKERS = 1024


class Optimizer(Section):
    name: Literal["adam", "radam", "rmsprop"] = "adam"
    """All workers share its statistics."""
    lr: ScheduledPositive = 1e-3
    """The learning rate is this times `lr_scale`. A schedule here replaces the preset's `lr_scale`."""
    lr_scale: ScheduledPositive = 1.0
    """How the rate changes over the run: 1 is constant, and "1 to 0 by 100%" is full decay."""
    clip: Weight = 0.0
    """Largest gradient norm; 0 for no limit."""
    weight_decay: ScheduledWeight = 0.0
    """Each update shrinks the weights by this times the learning rate, as AdamW does."""
    average: Whole = 0
    """If above 0, actors and policy files use a moving average of the weights over about this many updates."""
    pool: Integer = Field(default=1, ge=0, le=4096)
    """Gradients, from any workers, averaged into one update. Any number but 1 is raised to half the workers."""
    epsilon: Positive = 1e-8
    """Keeps the denominator above zero."""
    beta1: Decay = 0.9
    """Adam: decay of the mean."""
    beta2: Decay = 0.999
    """Adam: decay of the mean square."""
    alpha: Decay = 0.99
    """RMSProp: decay of the mean square."""
    epsilon_inside: bool = True
    """RMSProp: add ε inside the root, as the A3C paper does, rather than outside, as torch does."""
    initial_square: Weight = 0.0
    """RMSProp: where the mean square starts."""
    centered: bool = False
    """RMSProp: divide by the standard deviation rather than the root mean square."""

    def stops_at(self, horizon: int) -> int | None:
        """The step from which the learning rate stays 0, if there is one."""
        lasts = [each.legs[-1] for each in (self.lr, self.lr_scale) if isinstance(each, Schedule)]
        return min((math.ceil(leg.last_step(horizon)) for leg in lasts if not leg.value), default=None)


class Returns(Section):
    gamma: ScheduledShare = 0.99
    """Discount per step."""
    rewards: Literal["auto", "clip", "log", "root", "raw"] = "auto"
    """r held within ±1, sign(r)·ln(1+|r|), sign(r)·√(|r| ÷ the smallest so far) for DQN, or r.

    `auto` clips on Atari unless `compress` is on, and is otherwise raw.
    """
    compress: Literal["none", "sqrt", "log"] = "none"
    """The transformed Bellman operator: values are learned in compressed units."""
    reward_constant: Weight = 0.0
    """k in r + k·clip(r), with `compress` only."""


class Replay(Section):
    capacity: Integer = Field(default=1_000_000, ge=100, le=10**9)
    """Transitions kept, over all actors."""
    warmup: Whole = 1000
    """Steps before learning and the exploration schedule start."""
    max_bytes: Whole = 0
    """The most memory for frames; the oldest go early once it is full. What is free limits it too, and alone with 0."""
    priority_exponent: Share = 0.0
    """Transitions are drawn in proportion to |error| to this power; 0 is uniform."""
    importance_exponent: ScheduledShare = Schedule.parse("0.4 to 1 by 100%")
    """β of the importance weights; 0 for no weights."""


class Batched(Section):
    predictors: Integer = Field(default=2, ge=1, le=64)
    """Roles that run the network for actors, at most one to a process."""
    trainers: Integer = Field(default=2, ge=1, le=64)
    """Roles that learn from rollouts, at most one to a process."""
    queue: Integer = Field(default=100, ge=1, le=10_000)
    """Actors' rollouts that may wait for a trainer before actors block; at least one for each actor."""
    gather: Integer = Field(default=1, ge=1, le=4096)
    """Actors' rollouts that a trainer joins before learning from them."""
    gpu_memory_share: Positive = Field(default=1.0, le=1)
    """The most of the GPU's memory that the run may take."""


class Evaluating(Selection):
    every: Whole = 0
    """Steps between evaluations beside training; 0 for none."""
    games: Integer = Field(default=10, ge=1, le=100_000)
    """Games in an evaluation."""
    steps: Whole = 0
    """If above 0, an evaluation plays this many steps instead, and at least one whole game."""
    clip: Literal["none", "gif", "mp4"] = "none"
    """Save the start of a game in `clips/` at each evaluation."""


class Log(Section):
    every: Count = 10_000
    """Steps between rows of metrics.csv."""
    epoch: Whole = 0
    """If above 0, also write train.csv and eval.csv, with epochs of this many steps."""


class Checkpoints(Section):
    seconds: Positive = 300.0
    """Time between checkpoints. The first comes after 30 seconds at most."""
    steps: Whole = 0
    """If above 0, also save every this many steps."""
    keep: Integer = Field(default=3, ge=1, le=100_000)
    """How many of the newest checkpoints are kept."""


class Config(Section):
    format: Integer = CONFIG_FORMAT
    """Version of this file's format."""
    env: str = Field(min_length=1, max_length=300)
    """An Atari game, a Gymnasium id, or module:factory."""
    action_mask: bool | Literal["auto"] = "auto"
    """Whether only the actions that the environment's mask allows are played. `auto` obeys any mask that it offers."""
    env_kwargs: Keywords = Field(default={})
    """Keyword arguments of the environment, as in env_kwargs.map_name=8x8."""
    wrappers: WrapperNames = Field(default=[])
    """MODULE:NAME of each Gymnasium wrapper, innermost first. A file never causes an import: name them again."""
    preset: str = "fast"
    """Supplies every setting that is not given."""
    runtime: Literal["local", "hogwild", "batched", "cluster"] = "hogwild"
    """Where acting and learning run."""
    workers: Integer = Field(default=1, ge=0, le=MOST_WORKERS)
    """Processes; by default one for each usable core. On a cluster, 0 takes all that are there or join."""
    device: Literal["cpu", "cuda", "mps", "auto"] = "cpu"
    """Where the `local` and `batched` runtimes keep the network."""
    seed: Integer = Field(default=0, ge=0, lt=2**63)
    """Seeds the weights, the games and the actions."""
    steps: Count | None = None
    """Stop after this many steps, summed over actors."""
    seconds: Positive | None = None
    """Stop after training for this long."""
    until_score: float | None = None
    """Stop when the mean raw score of recent games reaches this."""
    horizon: Count = 10_000_000
    """The steps that 100% stands for in a schedule. Without `follow_budget`, larger `steps` raise it to match."""
    follow_budget: bool = False
    """Whether schedules also reach 100% when a budget of `steps` or `seconds` is spent before the horizon."""
    actors: Integer = Field(default=16, ge=1, le=4096)
    """Environments played at once, over all workers."""
    min_actors_per_worker: Integer = Field(default=0, ge=0, le=256)
    """If above 0, actors are added until every worker has this many."""
    rollout: Integer = Field(default=5, ge=1, le=10_000)
    """Steps that each actor takes between rounds of learning."""
    patience: Positive = 300.0
    """Seconds after which a silent worker counts as hung."""
    code: list[str] = Field(default=[])
    """Written by the run: what your own code was. To resume under changed code, delete it."""
    retired: list[str] = Field(default=[])
    """Written for a run of an earlier release: the settings that it used, and that are gone."""
    algorithm: dict[str, Any]
    """`name`, and the settings of that algorithm."""
    atari: Atari | None = None
    network: Network = Network()
    optimizer: Optimizer = Optimizer()
    returns: Returns = Returns()
    exploration: Exploration = Exploration()
    replay: Replay | None = None
    imitation: Imitation | None = None
    refresher: Refreshing | None = None
    transfer: Transfer = Transfer()
    demos: Demonstrating = Demonstrating()
    adviser: Advising = Advising()
    batched: Batched = Batched()
    cluster: Cluster = Cluster()
    evaluation: Evaluating = Evaluating()
    log: Log = Log()
    checkpoints: Checkpoints = Checkpoints()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.action_mask is True and self.atari:
            raise ValueError("An Atari game has no action mask; set action_mask=false")
        is_tiled = self.atari is not None and self.atari.is_tiled
        if self.network.trunk == "tiles" and not is_tiled:
            raise ValueError("network.trunk=tiles needs an Atari game, with atari.preprocessing=tiles")
        if is_tiled and self.network.trunk != "tiles" and not self.network.module:
            raise ValueError("atari.preprocessing=tiles needs network.trunk=tiles")
        if self.returns.compress != "none" and self.returns.rewards not in ("auto", "raw"):
            raise ValueError("returns.compress works on raw rewards; set returns.rewards=raw, or returns.compress=none")
        if self.refresher and not self.imitation:
            raise ValueError("The refresher feeds self-imitation. Use a preset such as lider or async-ppo-lider")
        if self.transfer.frozen != "none" and not self.transfer.policy:
            raise ValueError("transfer.frozen would freeze random weights. Add --init POLICY")
        if self.transfer.frozen != "none" and self.optimizer.weight_decay:
            raise ValueError("Weight decay would move the frozen layers; set optimizer.weight_decay=0")
        return self

    @property
    def protocol(self) -> str:
        return protocol_label(self.atari, self.env_kwargs, self.wrappers)

    @property
    def has_exact_budget(self) -> bool:
        """Whether rollouts stop short of `steps`. Otherwise each is played to its end."""
        is_limited = self.atari is not None and self.atari.protocol == "atari100k"
        can_stop = self.runtime != "cluster" and not self.refresher
        return is_limited and can_stop and 0 < (self.steps or 0) <= ATARI_100K_STEPS

    def has_spent(self, steps: int, seconds: float) -> bool:
        """Whether a run that stands here has used up its steps or its time."""
        spare = self.actors * (self.rollout if self.runtime == "batched" else 1) - 1 if self.has_exact_budget else 0
        return steps + spare >= (self.steps or math.inf) or seconds >= (self.seconds or math.inf)

    @property
    def full_horizon(self) -> Horizon:
        if not self.follow_budget:
            return Horizon(self.horizon)
        return Horizon(self.horizon, self.steps or math.inf, self.seconds or math.inf)

    @property
    def warmup(self) -> int:
        return self.replay.warmup if self.replay else 0
