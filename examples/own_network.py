"""Train a trunk of your own. From a shell: stampede train CartPole-v1 --network own_network:Residual"""

from torch import Tensor, nn

import stampede


class Residual(nn.Module):
    """From a batch of observations to [batch, features]. Stampede adds the heads, and any LSTM."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.entry = nn.Linear(shape[0], 64)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))

    def forward(self, observations: Tensor) -> Tensor:
        features = self.entry(observations)
        return (features + self.block(features)).relu()


if __name__ == "__main__":
    run = stampede.train("CartPole-v1", runtime="local", network=Residual, steps="20k")
    # A file never causes an import, so the class is named again.
    print(stampede.evaluate(stampede.load_policy(run, network=Residual), games=10))
