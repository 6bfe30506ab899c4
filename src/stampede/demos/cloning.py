"""Behaviour cloning, with the value and autoencoder terms of de la Cruz et al. (2019)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stampede.config.guidance import Cloning
from stampede.config.schedule import Horizon
from stampede.config.schema import Optimizer
from stampede.frames import Frames
from stampede.networks.engines import engine_for
from stampede.networks.implicit import ImplicitNetwork
from stampede.networks.layers import Convolution
from stampede.networks.network import Network
from stampede.networks.trunks import ConvolutionalTrunk
from stampede.ops.cutout import cut_out
from stampede.ops.returns import Bellman
from stampede.optim.learner import Learner
from stampede.optim.parameters import SharedParameters
from stampede.replay.demos import DemoBuffer
from stampede.util.counters import Counters
from stampede.util.errors import InputError


class Decoder(nn.Module):
    """From the trunk's features back to its input."""

    def __init__(self, trunk: ConvolutionalTrunk) -> None:
        super().__init__()
        self._geometries = [layer.geometry for layer in trunk.convolutions if isinstance(layer, Convolution)][::-1]
        self.dense = nn.Linear(trunk.features, len(trunk.dense.weight))
        self.layers = nn.ModuleList(
            nn.ConvTranspose2d(each.filters, each.channels, each.kernel, each.stride) for each in self._geometries
        )

    def forward(self, features: Tensor) -> Tensor:
        top = self._geometries[0]
        maps = self.dense(features).view(len(features), top.filters, *top.output_size)
        for geometry, layer in zip(self._geometries, self.layers, strict=True):
            maps = layer(maps.relu())
            (left, _, above, _) = geometry.padding
            # Cut off what was padding, and add the rim that the convolution never reached.
            right = geometry.width + left - maps.shape[3]
            below = geometry.height + above - maps.shape[2]
            maps = nn.functional.pad(maps, (-left, right, -above, below))
        return maps


_RARE = 0.01
_PASSES = 40
_FEWEST_UPDATES = 300


def hold_out(demos: DemoBuffer, share: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The steps for training and for validation. Neighbouring steps are near copies, so games stay whole."""
    games = int(demos["games"][-1]) + 1
    if share and games < 2:
        raise InputError("Validation holds out whole games, so it needs two. Record more, or --set validation=0.")
    count = min(max(round(share * games), 1), games - 1) if share else 0
    is_held = np.isin(demos["games"], random.permutation(games)[:count])
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def monte_carlo_returns(demos: DemoBuffer, bellman: Bellman) -> np.ndarray:
    episodes = np.split(demos["rewards"], np.flatnonzero(demos["ended"])[:-1] + 1)
    return np.concatenate([bellman.episode_returns(rewards) for rewards in episodes])


class Accuracy(NamedTuple):
    """`balanced` is the mean over actions of each one's own accuracy, leaving out any that is very rare.

    People press no key on most steps, so a network that never presses one scores well by `plain`.
    """

    balanced: float
    plain: float

    @classmethod
    def of(cls, guesses: np.ndarray, labels: np.ndarray) -> "Accuracy":
        counts = np.bincount(labels)
        hits = np.bincount(labels, guesses == labels)
        counted = counts >= _RARE * len(labels)
        return cls(float(np.mean(hits[counted] / counts[counted])), float(np.mean(guesses == labels)))


def accuracy(network: Network, demos: DemoBuffer, steps: np.ndarray) -> Accuracy:
    parts = np.split(steps, range(256, len(steps), 256))
    guesses = np.concatenate([network.predict(demos.observations(part))[0].argmax(1) for part in parts])
    return Accuracy.of(guesses, demos["actions"][steps])


class Sampler:
    """Draws batches of steps, and weighs actions, by one of the remedies for rare actions."""

    def __init__(self, steps: np.ndarray, labels: np.ndarray, actions: int, balance: str) -> None:
        self._steps = steps
        self._balance = balance
        self._by_action = [steps[labels == action] for action in range(actions)]
        counts = np.bincount(labels, minlength=actions)
        shares = counts > 0 if balance == "equal" else counts
        self._edges = np.cumsum([0, *shares]) / shares.sum()
        self.weights = len(labels) / (actions * (counts + 1)) if balance == "weights" else np.ones(actions)

    def draw(self, size: int, random: np.random.Generator) -> np.ndarray:
        if self._balance in ("none", "weights"):
            return random.choice(self._steps, size)
        # One random offset rounds each quota up or down, so that a rare action still gets its share.
        quotas = np.diff(np.floor(self._edges * size + random.random())).astype(int)
        return np.concatenate([random.choice(*pair) for pair in zip(self._by_action, quotas, strict=True) if pair[1]])


class Cloner:
    def __init__(
        self,
        network: Network,
        demos: DemoBuffer,
        steps: np.ndarray,
        settings: Cloning,
        optimizer: Optimizer,
        bellman: Bellman,
        random: np.random.Generator,
    ) -> None:
        self._network = network
        self._demos = demos
        self._settings = settings
        self._random = random
        self.cutout = settings.cutout
        self.draw_from(steps)
        usual = max(_PASSES * len(demos) // settings.batch, _FEWEST_UPDATES)
        self.most_updates = settings.updates or settings.autoencoder_first + usual
        self._returns = monte_carlo_returns(demos, bellman)
        module: nn.Module = network
        if settings.autoencoder_weight:
            if not isinstance(network.trunk, ConvolutionalTrunk):
                raise InputError("The autoencoder mirrors convolutions, and this network has none.")
            if isinstance(network, ImplicitNetwork):
                raise InputError("The autoencoder cannot mirror IQN's network; set cloning.autoencoder_weight=0.")
            with torch.random.fork_rng([]):
                torch.manual_seed(int(random.integers(2**63)))
                self._decoder = Decoder(network.trunk)
            module = nn.ModuleList([network, self._decoder])
        self.flat = engine_for(module, trained=True)
        for parameter in module.parameters():
            assert parameter.grad is not None
            parameter.grad.fill_(settings.l2 * (parameter.ndim > 1))
        self.weights, self._gradients = self.flat.tensors
        self._l2 = self._gradients.clone()  # zero for biases
        self._counters = Counters(1, ["gradient_norm"], None)
        shared = SharedParameters(self.flat.weights, optimizer, has_target=False)
        self._learner = Learner(self.flat, shared, self._counters, optimizer, Horizon(self.most_updates))
        self._learner.warm_up()

    def draw_from(self, steps: np.ndarray) -> None:
        self._sampler = Sampler(steps, self._demos["actions"][steps], self._network.actions, self._settings.balance)

    @property
    def updates(self) -> int:
        return self._counters.updates

    def update(self) -> float:
        """Return the batch's loss, without the L2 term."""
        loss = self.loss(self._sampler.draw(self._settings.batch, self._random))
        self._gradients.addcmul_(self.weights, self._l2)
        self._learner.apply(loss, follow=True)
        self._counters.add_steps(1)  # what a falling learning rate goes by
        return loss.item()

    def loss(self, steps: np.ndarray) -> Tensor:
        settings = self._settings
        network = self._network
        observations = self._demos.observations(steps)
        labels = self._demos["actions"][steps]
        seen = cut_out(observations, self.cutout, self._random) if self.cutout else observations
        features = network.trunk(network.inputs(seen))
        if self.updates < settings.autoencoder_first:
            return self._reconstruction_loss(features, observations)
        scores, values = network.heads(features)
        losses = functional.cross_entropy(scores, network.tensor(labels), reduction="none")
        losses = losses * network.tensor(self._sampler.weights[labels].astype(np.float32))
        errors = network.tensor(self._returns[steps]) - values
        if settings.weigh_by_advantage:
            losses = losses * errors.detach().relu()
        if settings.value_weight:
            losses = losses + settings.value_weight * errors.square() / 2
        if settings.autoencoder_weight and not settings.autoencoder_first:
            return losses.mean() + self._reconstruction_loss(features, observations)
        return losses.mean()

    def _reconstruction_loss(self, features: Tensor, observations: Frames) -> Tensor:
        assert isinstance(self._network.trunk, ConvolutionalTrunk)
        inputs = self._network.trunk.scaled(torch.from_numpy(np.asarray(observations)))
        return self._settings.autoencoder_weight * functional.mse_loss(self._decoder(features), inputs) / 2
