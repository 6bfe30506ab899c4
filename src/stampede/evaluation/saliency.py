"""Grad-CAM (Selvaraju et al. 2017): where in a frame the evidence for an action lies.

With M_k the last convolution's maps and w_k the spatial mean of ∂score/∂M_k, the heat is Σ ReLU(w_k)·M_k, as
de la Cruz has it. The paper's ReLU(Σ w_k·M_k) is blank in half of a Q network's frames.
"""

import numpy as np
import torch
from PIL import Image

from stampede.networks.network import Network
from stampede.networks.trunks import SparseTrunk
from stampede.util.errors import InputError


def convolutional_trunk(network: Network) -> SparseTrunk:
    if not isinstance(network.trunk, SparseTrunk):
        raise InputError("Saliency reads the last of the built-in convolutions, and this network has none.")
    return network.trunk


def grad_cam(network: Network, observation: np.ndarray, state: np.ndarray, action: int) -> np.ndarray:
    """From 0 to 1, for each cell of the last convolution."""
    trunk = convolutional_trunk(network)
    with torch.enable_grad():
        maps = trunk.maps(torch.tensor(observation[None])).detach().requires_grad_()
        scores = network.outputs(trunk.features_from(maps), torch.tensor(state)).scores[0]
        # A Q value is mostly the state's worth, which says nothing about this action.
        score = scores[action] - scores.mean() if network.head == "q" else scores[action]
        (gradient,) = torch.autograd.grad(score, maps)
    heat = (gradient.mean((2, 3), keepdim=True).relu() * maps.detach()).sum(1)[0].numpy()
    return heat / (heat.max() or 1)


def over_frame(heat: np.ndarray, network: Network) -> Image.Image:
    """A gray picture of the frame's size, with each cell at the centre of what it sees."""
    layers = convolutional_trunk(network).geometries
    pitch = 1  # of the first cell, in the frame's pixels
    centre = np.array([0.5, 0.5])
    for layer in layers:
        left, _, top, _ = layer.padding
        centre += pitch * ((layer.kernel - 1) / 2 - np.array([left, top]))
        pitch *= layer.stride
    margin = int(centre.max() // pitch) + 2
    cells = Image.fromarray(np.pad((255 * heat).astype(np.uint8), margin))
    first = margin + 0.5 - centre / pitch
    frame = np.array([layers[0].width, layers[0].height])
    (left, top) = first.tolist()
    (right, bottom) = (first + frame / pitch).tolist()
    return cells.resize((layers[0].width, layers[0].height), Image.Resampling.BILINEAR, (left, top, right, bottom))
