"""The settings that a run takes from the policy that it starts from. They lie beneath the user's own."""

from typing import Any

from stampede.config.exploration import parse_mixture
from stampede.config.games import find_game
from stampede.config.schedule import Horizon, Leg, Schedule, final_value, is_schedule
from stampede.config.schema import Config

_LONGEST_WARMUP = 100_000


def inherited(config: Config) -> dict[str, Any]:
    from stampede.storage.policy import read_card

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
        rates["weight_decay"] = Schedule(decay.at(position), decay.legs)
    if not isinstance(optimizer.lr, Schedule):
        rates["lr"] = Schedule(0, (Leg(optimizer.lr * share, min(steps, _LONGEST_WARMUP), False),))
    finals = [(each.probability, final_value(each.epsilon)) for each in parse_mixture(config.exploration.mixture)]
    mixture = "-".join(f"{probability}:{final}:{final}:1" for probability, final in finals)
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
