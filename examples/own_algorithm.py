"""Advantage-weighted regression (Peng et al. 2019) on fresh rollouts. It runs on every runtime.

From a shell: stampede train pong --algorithm own_algorithm:WeightedRegression --set algorithm.temperature=0.5
"""

from collections.abc import Iterator

from torch import Tensor
from torch.nn import functional

import stampede
from stampede import extend


class WeightedRegression(extend.Algorithm):
    """Imitate your own actions, the more so the better they turned out: L = −exp(A/τ)·log π(a|s) + (G − V)²"""

    class Settings(extend.Settings):
        temperature: float = 1.0
        epochs: int = 4

    head = "policy"  # or "q"
    metrics = ("value_error",)  # columns of metrics.csv

    def losses(self, rollout: extend.Rollout) -> Iterator[Tensor]:
        """The runtime applies each loss before it asks for the next."""
        returns = self.returns(rollout, rollout.next_values(rollout.values, self.value_of), trace=0.95)
        for outputs, rows_of in self.minibatches(rollout, self.settings.epochs, count=4):
            advantages = rows_of(returns - rollout.values)
            advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
            weights = (advantages / self.settings.temperature).exp().clamp(max=20)
            surprise = functional.cross_entropy(outputs.scores, rows_of(rollout.actions), reduction="none")
            error = functional.mse_loss(outputs.values, rows_of(returns))
            self.record("value_error", error.item())
            yield (weights * surprise).mean() + 0.25 * error


if __name__ == "__main__":
    # The preset, `async-ppo` unless you name one, supplies the actors, the network and the optimiser.
    print(stampede.train("CartPole-v1", algorithm=WeightedRegression, settings={"returns.gamma": 0.9}, steps="30k"))
