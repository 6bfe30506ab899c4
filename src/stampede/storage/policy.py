"""A trained agent as users hold it."""

import copy
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from stampede.config.code import Code, named_again, wrappers_again
from stampede.envs.inputs import encode_all
from stampede.envs.task import Factory, choose_task
from stampede.envs.view import AtariView
from stampede.kernels.heads import MASKED
from stampede.networks.building import build_network
from stampede.networks.engines import frozen
from stampede.networks.network import Network
from stampede.networks.trunks import SparseTrunk
from stampede.storage import archive
from stampede.storage.policy_files import PolicyCard, network_spec_for, open_policy, policy_file, save_policy
from stampede.util.errors import InputError, explaining_os_errors, trying_to


def _shapes(network: Network) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in network.state_dict().items()}


class Policy:
    """A trained agent. `network` is an ordinary `torch.nn.Module`."""

    _network: Network
    _player: Network  # the same, or a quicker copy while nobody else holds the module

    def __init__(self, card: PolicyCard, network: Network, seed: int | None = None) -> None:
        self.card = card
        self.network = network
        self._shapes = _shapes(network)
        self._random = np.random.default_rng(seed)
        self.reset()

    @property
    def network(self) -> Network:
        # Whoever holds the module may change it at any time, so from now on every step reads it afresh.
        self._player = self._network
        return self._network

    @network.setter
    def network(self, network: Network) -> None:
        self._network = self._player = network

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_player": self._network}

    def reset(self, rows: Any = None) -> None:
        """Forget the last episode, or that of some `rows` of a batch. Only a policy with an LSTM remembers anything."""
        if rows is None:
            self._state = np.zeros((0, self._network.state_size), np.float32)
        elif len(self._state):
            self._state[rows] = 0

    def act(self, observation: Any, *, greedy: bool = False, action_mask: Any = None, batch: bool | None = None) -> Any:
        """The environment's action, picked as the preset evaluates unless `greedy`. A batch gets an array of them.

        For Atari the observation is the stack of frames as bytes, usually of shape (4, 84, 84), or
        (4, 128) for RAM, and the action is an index in the game's action set. A policy that was trained
        with masks needs `action_mask`. A batch of one passes for one observation unless you say `batch=True`.
        """
        env_spec = self.card.interface
        inputs, is_batch = encode_all(env_spec, observation, action_mask, batch)
        scores, _, self._state = self._player.predict(inputs, self._states_for(inputs))
        epsilons = np.array([0.0 if greedy else self.card.selection.epsilon] * len(inputs))
        is_greedy = greedy or self.card.selection.actions == "greedy"
        drawn, _ = self._network.distribution.sample(scores, is_greedy, epsilons, self._random)
        decode = env_spec.action_space.decoder() if env_spec.action_space else env_spec.actions.__getitem__
        return np.array([decode(action) for action in drawn]) if is_batch else decode(drawn[0])

    def _states_for(self, inputs: np.ndarray) -> np.ndarray | None:
        if self._state.size and len(self._state) != len(inputs):
            raise InputError(
                f"The policy remembers {len(self._state)} episodes, not {len(inputs)}. Call reset() first."
            )
        return self._state if self._state.size else None

    def _scores(self, observation: Any, action_mask: Any, batch: bool | None) -> np.ndarray:
        inputs, is_batch = encode_all(self.card.interface, observation, action_mask, batch)
        scores = self._player.predict(inputs, self._states_for(inputs))[0]
        scores[scores <= MASKED / 2] = -np.inf
        return scores if is_batch else scores[0]

    def q_values(self, observation: Any, *, action_mask: Any = None, batch: bool | None = None) -> np.ndarray:
        """Each action's value, in the units that training used; −∞ where it is masked. An LSTM does not move on."""
        if self.card.head != "q":
            raise InputError(f"A policy of {self.card.preset} has no Q values. Ask for its probabilities.")
        return self._scores(observation, action_mask, batch)

    def probabilities(self, observation: Any, *, action_mask: Any = None, batch: bool | None = None) -> np.ndarray:
        """π of each action. Those of several choices lie side by side. An LSTM does not move on."""
        space = self.card.interface.action_space
        if self.card.head == "q" or (space and not space.sizes):
            other = "q_values" if self.card.head == "q" else "act(observation, greedy=True), which is their mean"
            raise InputError(f"This policy gives no probability for each action. Ask for its {other}.")
        scores = torch.from_numpy(self._scores(observation, action_mask, batch))
        return torch.cat(
            [part.softmax(-1) for part in scores.split_with_sizes(space.sizes if space else [scores.shape[-1]], -1)], -1
        ).numpy()

    def features(self, observation: Any, *, layer: str = "dense", batch: bool | None = None) -> np.ndarray:
        """What a layer puts out: `conv1`, `conv2`, … as [filter, row, column], or `dense`, the trunk's last."""
        env_spec = self.card.interface.changed(action_mask=False)
        inputs, is_batch = encode_all(env_spec, observation, None, batch)
        trunk = self._network.trunk
        convolutions = list(trunk.convolutions) if isinstance(trunk, SparseTrunk) else []
        names = [f"conv{number + 1}" for number in range(len(convolutions))] + ["dense"]
        if layer not in names:
            raise InputError(f"The network has no layer '{str(layer)[:100]}'. It has {', '.join(names)}.")
        with torch.no_grad():
            found = self._network.normalised(self._network.tensor(inputs))
            if layer != "dense" and isinstance(trunk, SparseTrunk):
                found = torch.nn.Sequential(*convolutions[: names.index(layer) + 1])(trunk.scaled(found))
            else:
                found = trunk(found)
        return found.numpy(force=True) if is_batch else found[0].numpy(force=True)

    def to_torch(self) -> Network:
        """A copy that runs every layer as a torch module, so that hooks fire. It takes what `network` takes."""
        network = copy.deepcopy(self._network)
        if isinstance(network.trunk, SparseTrunk):
            network.trunk.path = "dense"
        return network

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, with any changes that you have made to `network`."""
        if _shapes(self._network) != self._shapes:
            raise InputError(f"The network's layers are no longer those of its settings, so '{path}' was not written.")
        with trying_to("write", path):
            save_policy(Path(path), self.card, self._network.state_arrays())

    def make_env(self, env: str | Factory | None = None, *, wrappers: Sequence[Code] | None = None) -> gymnasium.Env:
        """A Gymnasium environment with the rules and preprocessing that the policy trained under.

        `env` and `wrappers` name your own code again, if it used any.
        """
        env_spec = self.card.interface
        task = choose_task(env_spec.name, env_spec.atari, env)
        task = task.varied(env_spec.env_kwargs, wrappers_again(env_spec.wrappers, wrappers))
        if task.factory is None:
            return AtariView(task, env_spec)
        return functools.reduce(lambda made, wrap: wrap(made), task.wrappers, task.factory(**task.env_kwargs))

    def __repr__(self) -> str:
        card = self.card
        return f"<Policy for {card.interface.name}: preset {card.preset}, {card.steps:,} steps>"


@explaining_os_errors()
def load_policy(path: str | os.PathLike[str], *, seed: int | None = None, network: Code | None = None) -> Policy:
    """Open a policy file, or a run folder's latest policy.

    Args:
        path: the file, the folder, or `hf://user/repo` for a policy on the Hugging Face Hub.
        seed: makes the policy's actions repeatable.
        network: your own trunk again, if the policy was trained with one.
    """
    file = policy_file(path)
    card, stored = open_policy(file)
    module = named_again(card.network.module, network, "network")
    with archive.reading(file, "policy"):
        built = build_network(network_spec_for(card.interface, card.network, card.head, module=module))
        weights = {name: torch.from_numpy(array) for name, array in stored["weights"].items()}
        if _shapes(built) != {name: tensor.shape for name, tensor in weights.items()}:
            raise ValueError("its weights do not fit its network")
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ValueError("some weights are not numbers")
    built.load_state_dict(weights)
    policy = Policy(card, built.eval(), seed)
    policy._player = player_of(policy)
    return policy


def player_of(policy: Policy) -> Network:
    """The policy's network as it is now, in its quickest form."""
    is_slow = policy._player is policy._network and isinstance(policy._network.trunk, SparseTrunk)
    return frozen(policy._network) if is_slow else policy._player
