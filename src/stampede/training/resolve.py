"""From layers of settings to the one frozen config of a run.

`resolve` needs no torch, so that workers can start first. `with_algorithm` then fills in the algorithm's defaults.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stampede.config.atari import ATARI_100K_STEPS
from stampede.config.exploration import parse_mixture
from stampede.config.files import check_format
from stampede.config.games import find_game
from stampede.config.layers import BUDGET, merge_layers
from stampede.config.schedule import Horizon, Leg, Schedule, final_value, is_schedule
from stampede.config.schema import CONFIG_FORMAT, Config, Replay
from stampede.runtimes import RUNTIMES
from stampede.storage import migrations
from stampede.util.errors import InputError

_LONGEST_WARMUP = 100_000  # of the learning rate, in a run that starts from a policy


def resolve(
    layers: Sequence[Mapping[str, Any]], parent: str | None = None, inherited: Mapping[str, Any] | None = None
) -> Config:
    values = merge_layers(layers, parent, inherited)
    check_format(values.get("format", CONFIG_FORMAT), CONFIG_FORMAT, "The config")
    config = Config.read(values)
    if config.preset == "fast" and config.demos.path and not _can_give_tiles(config.demos.path):
        config = Config.read(values := merge_layers(layers, parent, inherited, needs_gray=True))
    if config.retired:
        raise InputError(f"The config's run used {', '.join(config.retired)}, and a new run cannot. See the changelog.")
    workers = config.workers if "workers" in values else RUNTIMES[config.runtime].usual_workers()
    horizon = config.horizon if config.follow_budget else max(config.horizon, config.steps or 0)
    actors = max(config.actors, config.min_actors_per_worker * workers)
    config = config.changed(format=CONFIG_FORMAT, workers=workers, horizon=horizon, actors=actors, code=[])
    return _checked(config, has_new_budget=True)


def _can_give_tiles(demos: str) -> bool:
    from stampede.demos.dataset import Dataset

    return Dataset(Path(demos)).can_be_replayed


def resolve_resumed(stored: Mapping[str, Any], given: Mapping[str, Any], elapsed: float) -> Config:
    """A budget that is `given` replaces the stored one, and its seconds come on top of those `elapsed`."""
    migrations.check_is_whole(stored)
    kept = {key: value for key, value in stored.items() if key not in BUDGET or given.keys().isdisjoint(BUDGET)}
    before = RUNTIMES[Config.read(kept).runtime]
    config = Config.read({**kept, **given})
    runtime = RUNTIMES[config.runtime]
    if runtime.has_trainers != before.has_trainers:
        raise InputError("A run cannot move to or from the batched runtime. Start a new one from it with --init.")
    workers = config.workers if runtime is before or "workers" in given else runtime.usual_workers()
    seconds = elapsed + (config.seconds or 0) if "seconds" in given else config.seconds
    return _checked(config.changed(workers=workers, seconds=seconds), not given.keys().isdisjoint(BUDGET))


def _checked(config: Config, has_new_budget: bool) -> Config:
    RUNTIMES[config.runtime].check(config)
    if has_new_budget and config.atari and config.atari.protocol == "atari100k":
        config = config.changed(steps=config.steps or ATARI_100K_STEPS)
        if not config.has_exact_budget:
            raise InputError(
                f"The protocol atari100k allows {ATARI_100K_STEPS:,} steps at most, on one machine and without LiDER's "
                "refresher. The protocol classic has the same rules of play, and no such limit."
            )
    # A run whose learning rate falls to zero would otherwise wait for ever for its score.
    return config.changed(steps=config.steps or config.optimizer.stops_at(config.horizon))


def with_device(config: Config) -> Config:
    """Look for the device on this machine."""
    if config.device == "cpu" or not RUNTIMES[config.runtime].can_use_gpu:
        return config.changed(device="cpu")
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if config.device != "auto" and not present[config.device]:
        raise InputError(f"PyTorch {torch.__version__} finds no '{config.device}' device here. Use --device cpu.")
    found = next((device for device in present if present[device]), "cpu")
    return config.changed(device=found) if config.device == "auto" else config


def with_algorithm(config: Config, own: Any = None) -> tuple[Config, Any, Any]:
    """Check the algorithm's settings, and fill in their defaults."""
    from stampede.algorithms import checked, find_algorithm

    given = dict(config.algorithm)
    name = str(given.pop("name", "")).strip()
    name = name if own else name.lower()
    algorithm = checked(own, name) if own else find_algorithm(name)
    settings = algorithm.Settings.read(given, "algorithm.")
    if config.replay is not None and not algorithm.uses_replay:
        raise InputError(f"The algorithm '{name}' uses no replay, so it takes no replay settings.")
    if config.optimizer.average and not algorithm.uses_replay:
        raise InputError(f"The algorithm '{name}' learns from what its own weights play; set optimizer.average=0.")
    if config.network.quantiles and not (algorithm.uses_replay and algorithm.head == "q"):
        raise InputError(f"The algorithm '{name}' learns no quantiles; set network.quantiles=0.")
    if (config.network.atoms or config.network.cosines) and not algorithm.uses_replay:
        raise InputError(f"network.atoms is for the preset rainbow, and network.cosines for iqn; '{name}' has neither.")
    if algorithm.counts_updates() and RUNTIMES[config.runtime].is_remote:
        raise InputError(f"The algorithm '{name}' has after_update, which needs one machine. Use --runtime hogwild.")
    if config.returns.rewards == "root" and not algorithm.replays_demos:
        raise InputError(f"returns.rewards=root is for DQN's family, and '{name}' is not of it; set it to clip.")
    _check_companions(config, name, algorithm)
    has_trainers = RUNTIMES[config.runtime].has_trainers
    if reason := algorithm.validate(settings, config) or algorithm.validate_runtime(settings, has_trainers):
        raise InputError(f"The algorithm '{name}' cannot run like this on the {config.runtime} runtime: {reason}.")
    if algorithm.head == "q" and not config.exploration.mixture:
        raise InputError(f"The algorithm '{name}' needs exploration, such as exploration.mixture=1:1:0.01:10%.")
    if config.exploration.longest_hold > 1 and (
        not algorithm.uses_replay or algorithm.head != "q" or config.action_mask is True
    ):
        raise InputError(
            "Only Q-learning from replay, without masks, can hold actions; set exploration.longest_hold=1."
        )
    replay = config.replay or (Replay() if algorithm.uses_replay else None)
    table = {"name": name, **settings.model_dump()}
    return config.changed(algorithm=table, replay=replay), algorithm, settings


def _check_companions(config: Config, name: str, algorithm: Any) -> None:
    if config.demos.path and algorithm.head == "q" and not algorithm.replays_demos:
        raise InputError(
            f"--demos needs DQN's replay or a policy gradient, and '{name}' has neither. Try --preset fast."
        )
    demos = config.demos.path and not algorithm.replays_demos
    used = {"Self-imitation": config.imitation, "--demos": demos, "--adviser": config.adviser.policy}
    for what in (what for what, is_used in used.items() if is_used):
        if algorithm.head != "policy":
            raise InputError(f"{what} needs a policy gradient, and '{name}' learns Q values. Try --preset async-ppo.")
        if config.network.lstm and what != "--adviser":
            raise InputError(f"{what} learns from steps without their recurrent state; set network.lstm=0.")


def inherited_settings(config: Config) -> dict[str, Any]:
    """What a run takes from its initial policy or its recordings. That lies beneath the user's own settings."""
    demos = config.demos
    layer = _from_demos(config) if demos.path and demos.pretraining and demos.cutout else {}
    return layer | _from_initial_policy(config) if config.transfer.policy else layer


def _from_demos(config: Config) -> dict[str, Any]:
    """Pre-training with cutout makes a clone that can play, so the likeliest schedule of ε starts at its end."""
    components = parse_mixture(config.exploration.mixture)
    likeliest = max(components, key=lambda each: each.probability, default=None)
    mixture = "-".join(str(each.ended() if each is likeliest else each) for each in components)
    return {"exploration": {"mixture": mixture}}


def _from_initial_policy(config: Config) -> dict[str, Any]:
    from stampede.storage.policy_files import read_card

    card = read_card(config.transfer.policy)
    trained_on = card.interface
    layer: dict[str, Any] = {}
    if config.preset == card.preset:
        layer["network"] = card.network.model_dump(exclude={"module", "path"})
    game = find_game(config.env)
    if game and trained_on.atari:
        kept = {"observation", "mode", "difficulty"} if game.rom == trained_on.name else {"observation"}
        layer["atari"] = trained_on.atari.model_dump(include=kept, exclude_defaults=True)
    elif game is None and config.env.lower() == trained_on.name.lower():
        layer["env_kwargs"] = trained_on.env_kwargs
    steps = card.all_steps  # a clone has no values and no schedule to go on from
    return layer | _going_on(config, steps) if steps and config.transfer.depth == "all" else layer


def _going_on(config: Config, steps: int) -> dict[str, Any]:
    """Random play would fill the replay with poor games, and a full rate would fit the network to the first few."""
    optimizer = config.optimizer
    # Schedules that follow a budget have ended with it, however small it was.
    position = Horizon(config.horizon).position(config.horizon if config.follow_budget else min(steps, config.horizon))
    rates: dict[str, Any] = {}
    share = 1.0
    scale = optimizer.lr_scale
    if isinstance(scale, Schedule) and min(scale.values):  # a rate that falls to zero starts afresh
        share = scale.at(position)
        rates["lr_scale"] = Schedule(1, tuple(leg._replace(value=min(leg.value / share, 1)) for leg in scale.legs))
    if isinstance(decay := optimizer.weight_decay, Schedule):
        rates["weight_decay"] = Schedule(decay.at(position), decay.legs[-1:])
    if not isinstance(optimizer.lr, Schedule):
        rates["lr"] = Schedule(0, (Leg(optimizer.lr * share, min(steps, _LONGEST_WARMUP), False),))
    mixture = "-".join(str(each.ended()) for each in parse_mixture(config.exploration.mixture))
    return {
        **(_ended_schedules(config) if config.follow_budget else {}),
        "optimizer": rates,
        "exploration": {"mixture": mixture},
        "transfer": {"steps": steps},
    }


def _ended_schedules(config: Config) -> dict[str, Any]:
    """These two set the scale of the policy's values."""
    layer: dict[str, Any] = {"returns": {"gamma": final_value(config.returns.gamma)}}
    if is_schedule(gap := config.algorithm.get("action_gap")):
        layer["algorithm"] = {"action_gap": final_value(Schedule.parse(str(gap)))}
    return layer
