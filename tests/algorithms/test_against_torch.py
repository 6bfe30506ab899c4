"""Whole updates of the A3C presets on Pong's frames, against the papers' formulas in plain torch and float64."""

import pytest
import torch
from harness import Rig
from torch.nn import functional

UPDATES = 10


def forward(weights, images, is_padded):
    maps = images / 255
    for layer, (stride, padding) in enumerate([(4, (2, 2, 2, 2)), (2, (1, 2, 1, 2))]):
        kernel = weights[f"trunk.convolutions.{layer}.weight"].permute(3, 2, 0, 1)
        maps = functional.pad(maps, padding) if is_padded else maps
        maps = functional.conv2d(maps, kernel, weights[f"trunk.convolutions.{layer}.bias"], stride).relu()
    features = (
        maps.permute(0, 2, 3, 1).flatten(1) @ weights["trunk.dense.weight"] + weights["trunk.dense.bias"]
    ).relu()
    scores = features @ weights["scores.weight"] + weights["scores.bias"]
    return scores, (features @ weights["value.weight"] + weights["value.bias"])[:, 0]


def step_losses(weights, rollout, value_weight, is_padded):
    scores, values = forward(weights, torch.tensor(rollout.observations[:, 0]).double(), is_padded)
    logs = scores.log_softmax(1)
    future = values[-1].detach()
    losses = []
    for t in reversed(range(len(rollout.actions))):
        future = rollout.rewards[t, 0].item() + 0.99 * future
        advantage = future - values[t]
        entropy = -logs[t].exp() @ logs[t]
        losses.append(
            -advantage.detach() * logs[t, rollout.actions[t, 0]] + value_weight * advantage**2 - 0.01 * entropy
        )
    return torch.stack(losses)


def a3c(weights):
    squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}

    def update(rollout):
        step_losses(weights, rollout, 0.5, is_padded=False).sum().backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 40)
        for name, weight in weights.items():
            squares[name] = 0.99 * squares[name] + 0.01 * weight.grad**2
            weight.data -= 7e-4 * weight.grad / (squares[name] + 0.1).sqrt()
            weight.grad = None

    return update


def a3c_adam(weights):
    adam = torch.optim.Adam(weights.values(), 1e-3, (0.5, 0.999))

    def update(rollout):
        adam.zero_grad()
        step_losses(weights, rollout, 1.0, is_padded=True).mean().backward()
        adam.step()

    return update


def weights_of(rig):
    rig.role.learner.pull()
    return {name: weight.detach().double().clone() for name, weight in rig.network.named_parameters()}


@pytest.mark.parametrize(("preset", "transcription"), [("a3c", a3c), ("a3c-adam", a3c_adam)])
def test_the_same_rollouts_move_every_layer_alike(preset, transcription):
    rig = Rig("pong", preset, {"runtime": "local", "actors": 1, "seed": 0})
    start = weights_of(rig)
    theirs = {name: weight.requires_grad_() for name, weight in weights_of(rig).items()}
    update = transcription(theirs)
    for number in range(UPDATES):
        rollout = rig.collect()
        rollout.rewards[2] = (-1) ** number  # Pong's own first reward comes later
        rig.role.learn(rollout)
        update(rollout)
    for name, ours in weights_of(rig).items():
        assert (ours - theirs[name]).norm() < 0.01 * (theirs[name] - start[name]).norm(), name
