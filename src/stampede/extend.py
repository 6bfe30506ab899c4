"""What an algorithm of your own is made of. `stampede.train(..., algorithm=MyAlgorithm)` runs it."""

from stampede.algorithms.base import Algorithm, TargetSettings
from stampede.algorithms.rollout import Rollout
from stampede.networks.network import Outputs
from stampede.settings.base import Section as Settings

__all__ = ["Algorithm", "Outputs", "Rollout", "Settings", "TargetSettings"]
