"""The settings that a run takes from the policy that it starts from. They lie beneath the user's own."""

from typing import Any

from stampede.config.exploration import parse_mixture
from stampede.config.games import find_game
from stampede.config.schema import Config
from stampede.optim.step import learning_rate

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
    steps = card.steps + card.earlier_steps  # 0 for a clone, which has no values and no schedule to go on from
    return layer | _going_on(config, steps) if steps and config.transfer.depth == "all" else layer


def _going_on(config: Config, steps: int) -> dict[str, Any]:
    """Random play would fill the replay with poor games, and a full rate would fit the network to the first few."""
    optimizer = config.optimizer
    rates: dict[str, Any] = {"warmup": min(steps, _LONGEST_WARMUP)}
    if optimizer.final_lr_share:  # a rate that falls to zero starts afresh, or nothing more could be learned
        rates["lr"] = learning_rate(optimizer.changed(warmup=0), min(steps, config.horizon), config.horizon)
        rates["final_lr_share"] = min(optimizer.lr * optimizer.final_lr_share / rates["lr"], 1)
        rates["late_lr_share"] = min(optimizer.lr * optimizer.late_lr_share / rates["lr"], 1)
    schedules = parse_mixture(config.exploration.mixture)
    mixture = "-".join(f"{each.probability}:{each.final}:{each.final}:1" for each in schedules)
    return {
        "optimizer": rates,
        "exploration": {"mixture": mixture},
        "transfer": {"steps": steps, "rescale_head": False},
    }
