"""What Rainbow's and IQN's networks share: a pass through them can depend on a random draw.

Without a draw they are plain functions, and that is how a stored policy plays, is evaluated and is exported.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stampede.frames import Observations
from stampede.networks.engine import Prediction
from stampede.networks.layers import Dense
from stampede.networks.network import Network, Trunk
from stampede.networks.trunks import PerceptronTrunk, SparseTrunk


class DrawingNetwork(Network):
    def __init__(self, trunk: Trunk, spec: Any) -> None:
        super().__init__(trunk, spec)
        # For acting. An algorithm puts its own generator here, which checkpoints hold. A process that only predicts
        # keeps this one, whose seed is that process's own.
        self.random = np.random.default_rng(torch.initial_seed())

    def acting_draw(self, actors: int) -> AbstractContextManager[Any]:
        """Within it, passes use a fresh draw for each actor."""
        raise NotImplementedError

    def predict(self, observations: Observations, states: np.ndarray | None = None) -> Prediction:
        """A network that is being trained explores. Any other makes no draw."""
        if not (self.training and self.engine is not None and self.engine.is_trained):
            return super().predict(observations, states)
        with self.acting_draw(len(observations)):
            return super().predict(observations, states)

    def _replace_last_layer(self, make: Callable[[int, int], Dense]) -> None:
        """Put another layer of the same size in place of the last dense one, unless the trunk is the user's."""
        trunk = self.trunk
        if isinstance(trunk, SparseTrunk):
            trunk.dense = make(*trunk.dense.weight.shape)
        elif isinstance(trunk, PerceptronTrunk):
            index, last = [each for each in enumerate(trunk.layers) if isinstance(each[1], Dense)][-1]
            trunk.layers[index] = make(*last.get_parameter("weight").shape)

    def _streams(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The features for the scores, and those for the value."""
        for_scores, for_value = features.chunk(2, -1) if self._split_streams else (features, features)
        return for_scores, for_value
