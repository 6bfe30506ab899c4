"""Whole updates of A3C and n-step Q on Pong's frames, against the papers' formulas in plain torch and float64."""

import pytest
import torch
from harness import Rig
from torch.nn import functional

UPDATES = 10


def linear(weights, layer, inputs):
    return inputs @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]


def features_of(weights, rollout, is_padded):
    maps = torch.tensor(rollout.observations[:, 0]).double() / 255
    for layer, (stride, padding) in enumerate([(4, (2, 2, 2, 2)), (2, (1, 2, 1, 2))]):
        kernel = weights[f"trunk.convolutions.{layer}.weight"].permute(3, 2, 0, 1)
        maps = functional.pad(maps, padding) if is_padded else maps
        maps = functional.conv2d(maps, kernel, weights[f"trunk.convolutions.{layer}.bias"], stride).relu()
    return linear(weights, "trunk.dense", maps.permute(0, 2, 3, 1).flatten(1)).relu()


def step_losses(weights, rollout, value_weight, is_padded):
    features = features_of(weights, rollout, is_padded)
    logs = linear(weights, "scores", features).log_softmax(1)
    values = linear(weights, "value", features)[:, 0]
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


def shared_rmsprop(weights, loss_of):
    squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}

    def update(rollout):
        loss_of(rollout).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 40)
        for name, weight in weights.items():
            squares[name] = 0.99 * squares[name] + 0.01 * weight.grad**2
            weight.data -= 7e-4 * weight.grad / (squares[name] + 0.1).sqrt()
            weight.grad = None

    return update


def a3c(weights):
    return shared_rmsprop(weights, lambda rollout: step_losses(weights, rollout, 0.5, is_padded=False).sum())


def nstep_q(weights):
    target = {name: weight.detach().clone() for name, weight in weights.items()}

    def loss_of(rollout):
        q, target_q = (
            linear(each, "scores", features_of(each, rollout, is_padded=False)) for each in (weights, target)
        )
        future = target_q[-1].max()
        loss = 0
        for t in reversed(range(len(rollout.actions))):
            future = rollout.rewards[t, 0].item() + 0.99 * future
            loss += (future - q[t, rollout.actions[t, 0]]) ** 2
        return loss

    return shared_rmsprop(weights, loss_of)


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


@pytest.mark.parametrize(
    ("preset", "transcription"), [("a3c", a3c), ("a3c-adam", a3c_adam), ("async-nstep-q", nstep_q)]
)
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
