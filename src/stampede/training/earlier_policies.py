"""The stored policies that a run starts from or is guided by."""

import numpy as np

from stampede.config.code import Code
from stampede.config.schema import Config
from stampede.envs.spec import EnvSpec
from stampede.networks.network import Network
from stampede.networks.trunks import ConvolutionalTrunk, SparseTrunk
from stampede.storage.policy import Policy, load_policy, player_of
from stampede.storage.policy_files import read_card, with_plain_padding
from stampede.util.errors import InputError

_SEEING = "observation", "preprocessing", "size", "stack", "skip"
_ACTING = "action_set", "action_subset"


def _fitting(path: str, config: Config, env_spec: EnvSpec, must_act: bool, module: Code | None) -> Policy:
    """Lower layers may come from another game, but whatever picks actions must know this one."""
    policy = load_policy(path, network=module if read_card(path).network.module else None)
    own = policy.card.interface
    if must_act and own.name != env_spec.name:
        is_initial = path == config.transfer.policy and config.transfer.depth == "all"
        way_out = "To copy only its lower layers, add --set transfer.depth=dense" if is_initial else "Use one that does"
        raise InputError(f"'{path}' plays '{own.name}', not '{env_spec.name}'. {way_out}.")
    if own.atari and env_spec.atari:
        for key in _SEEING + _ACTING * must_act:
            stored = getattr(own.atari, key)
            wanted = getattr(env_spec.atari, key)
            if stored != wanted:
                raise InputError(
                    f"'{path}' was made with atari.{key}={stored}, and this run has {wanted}. Add --set "
                    f"atari.{key}={str(stored).replace(' ', '')}, or make one with `pretrain --preset {config.preset}`."
                )
    own.check_matches(
        env_spec if must_act else env_spec.changed(actions=own.actions, action_space=own.action_space), f"'{path}'"
    )
    return policy


def open_guide(path: str, config: Config, env_spec: EnvSpec, module: Code | None) -> Network:
    network = player_of(_fitting(path, config, env_spec, True, module))
    if network.state_size:
        raise InputError(f"'{path}' has an LSTM, and a teacher or adviser must act on one observation alone.")
    return network


def open_initial(
    config: Config, env_spec: EnvSpec, reference: np.ndarray, module: Code | None
) -> tuple[Policy, np.ndarray]:
    """The policy to copy from, and the reference frame that keeps its function the same."""
    policy = _fitting(config.transfer.policy, config, env_spec, config.transfer.depth == "all", module)
    if policy.card.network.normalize != config.network.normalize:
        wanted = str(policy.card.network.normalize).lower()
        raise InputError(f"'{config.transfer.policy}' was made with network.normalize={wanted}. Set the same.")
    keys = ["input", "padding", "still_weight", "threshold"] * isinstance(policy.network.trunk, SparseTrunk)
    keys += ["value_limit"] * bool(policy.card.network.atoms and config.transfer.depth == "all")
    for key in keys:
        stored = getattr(with_plain_padding(policy.card.network, env_spec), key)
        wanted = getattr(config.network, key)
        if stored != wanted:
            raise InputError(
                f"'{config.transfer.policy}' was made with network.{key}={stored}, and this run has {wanted}. "
                f"Use its preset, {policy.card.preset}, or pre-train with --preset {config.preset}."
            )
    is_same_game = policy.card.interface.name == env_spec.name
    if isinstance(policy.network.trunk, ConvolutionalTrunk) and config.network.input == "foreground" and is_same_game:
        offset = policy.network.trunk.offset.numpy()
        reference = (
            np.append(offset, reference[offset.size :]) if env_spec.action_mask else offset[-len(reference) :].copy()
        )
    return policy, reference
