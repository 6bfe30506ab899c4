"""The mirror image of a convolutional trunk, for pre-training it as an autoencoder."""

from torch import Tensor, nn

from stampede.networks.layers import Convolution
from stampede.networks.trunks import ConvolutionalTrunk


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
            maps, (left, _, above, _) = layer(maps.relu()), geometry.padding
            # Cut off what was padding, and add the rim that the convolution never reached.
            right, below = geometry.width + left - maps.shape[3], geometry.height + above - maps.shape[2]
            maps = nn.functional.pad(maps, (-left, right, -above, below))
        return maps
