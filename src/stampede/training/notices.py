"""What a run says before it starts: how it reads its observations, and why it may learn nothing."""

from stampede.algorithms.shuffled import ShuffledSettings
from stampede.config.variant import short_name
from stampede.envs.spaces import Encoding
from stampede.networks.geometry import Geometry, visible_size
from stampede.runtimes.state import RunSpec
from stampede.storage.policy_files import read_card


def _holds_image(encoding: Encoding) -> bool:
    return len(encoding.shape) == 3 or any(_holds_image(part) for _, part in encoding.parts)


def _network_chosen(spec: RunSpec) -> str:
    encoding = spec.env_spec.encoding
    settings = spec.config.network
    is_image = len(encoding.shape) == 3
    seen = f"a vector of {encoding.shape[0]:,}"
    if is_image:
        seen = "{1} x {2} pixels in {0} channel".format(*encoding.shape) + "s" * (encoding.shape[0] > 1)
    if encoding.bound and encoding.bound > 1:
        seen += f", scaled by its bound of {encoding.bound:g}"
    chosen = f"the mlp, with layers of {', '.join(map(str, settings.mlp))}"
    if settings.module:
        chosen = short_name(settings.module)
    elif layers := spec.network_spec.geometries():
        chosen = f"{len(layers)} convolutions"
    elif is_image and settings.trunk != "mlp":
        chosen += ", because it is too small for the convolutions (see network.convolutions)"
    elif _holds_image(encoding) and not is_image:
        chosen += ", because images inside a Dict or Tuple are flattened"
    return f"An observation is read as {seen}, and goes to {chosen}."


def _unseen_margins(layers: list[Geometry]) -> list[str]:
    if not layers:
        return []
    height = layers[0].height
    width = layers[0].width
    rows, columns = visible_size(layers)
    if (rows, columns) == (height, width):
        return []
    return [
        f"The network sees only the top left {rows} x {columns} of {height} x {width} pixels, because the strides of "
        "its convolutions do not fit. Set network.padding=cover to see them all."
    ]


def about_inputs(spec: RunSpec) -> list[str]:
    config = spec.config
    found = [] if config.atari and config.atari.observation == "screen" else [_network_chosen(spec)]
    found += _unseen_margins(spec.network_spec.geometries())
    if config.transfer.policy:
        before = read_card(config.transfer.policy).interface
        if before.wrappers and not config.wrappers:
            found.append(
                f"'{config.transfer.policy}' was trained under {before.protocol}, and this run has no wrappers."
            )
    return found


def about_learning(spec: RunSpec, learners: int) -> list[str]:
    config = spec.config
    settings = spec.algorithm_settings
    round_steps = config.actors * config.rollout
    budget = -(-(config.steps or 0) // round_steps) * round_steps  # rollouts are played to their end
    found = []
    if budget and config.warmup >= budget:
        found.append(
            f"This run cannot learn: its warm-up of {config.warmup:,} steps fills the budget of {config.steps:,}. "
            "Raise --steps, or lower replay.warmup."
        )
    if budget and isinstance(settings, ShuffledSettings) and settings.pool * max(learners, 1) > budget:
        found.append(
            f"This run cannot learn: each of its learners gathers a pool of {settings.pool:,} steps first, and the "
            f"budget is {config.steps:,} for {learners} of them. Raise --steps, or lower algorithm.pool."
        )
    if config.imitation and config.imitation.warmup > min(
        config.imitation.capacity, budget or config.imitation.capacity
    ):
        found.append(
            f"Self-imitation cannot start: it waits for {config.imitation.warmup:,} steps, which is more than "
            "the budget or imitation.capacity. Lower imitation.warmup."
        )
    return found
