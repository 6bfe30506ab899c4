"""Opens the policies and demonstrations that a config names, and checks that they fit the run."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from stampede.demos.lessons import load_lessons
from stampede.envs.task import Interface
from stampede.errors import InputError
from stampede.networks.network import Network
from stampede.networks.trunks import ConvolutionalTrunk
from stampede.roles.casting import Guides
from stampede.runs.policy import Policy, load_policy, read_card
from stampede.settings.code import Code
from stampede.settings.config import Config

_SEEING = "preprocessing", "size", "stack", "skip"
_ACTING = "action_set", "action_subset"


def _fitting(path: str, interface: Interface, must_act: bool, module: Code | None) -> Policy:
    """Lower layers may come from another game, but whatever picks actions must know this one."""
    policy = load_policy(path, network=module if read_card(path).network.module else None)
    own = policy.card.interface
    if must_act and own.name != interface.name:
        raise InputError(f"'{path}' plays '{own.name}', not '{interface.name}'.")
    if own.atari and interface.atari:
        for key in _SEEING + _ACTING * must_act:
            stored, wanted = getattr(own.atari, key), getattr(interface.atari, key)
            if stored != wanted:
                raise InputError(f"'{path}' was made with atari.{key}={stored}, and this run has {wanted}.")
    own.check_matches(interface if must_act else interface.model_copy(update={"actions": own.actions}))
    return policy


def _guide(path: str, interface: Interface, module: Code | None) -> Network | None:
    if not path:
        return None
    network = _fitting(path, interface, True, module).network
    if network.state_size:
        raise InputError(f"'{path}' has an LSTM, and a teacher or adviser must act on one observation alone.")
    return network


def open_guides(config: Config, interface: Interface, module: Code | None, note: Callable[[str], None]) -> Guides:
    return Guides(
        teacher=_guide(config.refresher.teacher if config.refresher else "", interface, module),
        adviser=_guide(config.adviser.policy, interface, module),
        lessons=load_lessons(Path(config.demos.path), interface, note) if config.demos.path else None,
    )


def open_initial(
    config: Config, interface: Interface, reference: np.ndarray, module: Code | None
) -> tuple[Network, np.ndarray]:
    """The network to copy from, and the reference frame that keeps its function the same."""
    policy = _fitting(config.transfer.policy, interface, config.transfer.depth == "all", module)
    trunk = policy.network.trunk
    for key in "input", "padding", "still_weight":
        stored, wanted = getattr(policy.card.network, key), getattr(config.network, key)
        if stored != wanted and isinstance(trunk, ConvolutionalTrunk):
            raise InputError(
                f"'{config.transfer.policy}' was made with network.{key}={stored}, and this run has {wanted}. "
                f"Use its preset, {policy.card.preset}, or pre-train with --preset {config.preset}."
            )
    is_same_game = policy.card.interface.name == interface.name
    if isinstance(trunk, ConvolutionalTrunk) and config.network.input == "foreground" and is_same_game:
        reference = trunk.offset.numpy()[-len(reference) :].copy()
    return policy.network, reference
