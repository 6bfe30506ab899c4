"""Whole updates on Atari's frames, against the papers' formulas in plain torch and float64."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from harness import Rig
from torch.nn import functional

from stampede.algorithms.self_imitation import Imitator

pytestmark = pytest.mark.slow

UPDATES = 10
ONE_ACTOR = {"runtime": "local", "actors": 1, "seed": 0}


def linear(weights, layer, inputs):
    return inputs @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]


def features_of(weights, observations, is_padded):
    maps = torch.tensor(np.asarray(observations)).double() / 255
    for layer, stride in enumerate([4, 2, 1]):
        if f"trunk.convolutions.{layer}.weight" in weights:
            kernel = weights[f"trunk.convolutions.{layer}.weight"].permute(3, 2, 0, 1)
            extra = kernel.shape[-1] - (maps.shape[-1] % stride or stride) if is_padded else 0
            maps = functional.pad(maps, (extra // 2, extra - extra // 2) * 2)
            maps = functional.conv2d(maps, kernel, weights[f"trunk.convolutions.{layer}.bias"], stride).relu()
    return linear(weights, "trunk.dense", maps.permute(0, 2, 3, 1).flatten(1)).relu()


def remembered(weights, features, state):
    hidden, cell = torch.tensor(state).double().chunk(2)
    hiddens = []
    for row in features:
        sums = linear(weights, "memory.from_input", row) + linear(weights, "memory.from_hidden", hidden)
        admit, keep, show, candidate = sums.chunk(4)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = show.sigmoid() * cell.tanh()
        hiddens.append(hidden)
    return torch.stack(hiddens)


def logs_and_values(weights, observations, is_padded, state=()):
    features = features_of(weights, observations, is_padded)
    if len(state):
        features = remembered(weights, features, state)
    return linear(weights, "scores", features).log_softmax(1), linear(weights, "value", features)[:, 0]


def plain_backup(reward, future):
    return reward + 0.99 * future


def transformed_backup(reward, future, constant):
    expanded = future.sign() * ((((1 + 0.04 * (future.abs() + 1.01)).sqrt() - 1) / 0.02) ** 2 - 1)
    z = plain_backup(reward + constant * np.sign(reward), expanded)
    return z.sign() * ((z.abs() + 1).sqrt() - 1) + 0.01 * z


def step_losses(weights, rollout, value_weight, is_padded, backup=plain_backup):
    logs, values = logs_and_values(weights, rollout.observations[:, 0], is_padded, rollout.states[0, 0])
    future = values[-1].detach()
    losses = []
    for t in reversed(range(len(rollout.actions))):
        future = backup(rollout.rewards[t, 0].item(), future)
        advantage = future - values[t]
        entropy = -logs[t].exp() @ logs[t]
        losses.append(
            -advantage.detach() * logs[t, rollout.actions[t, 0]] + value_weight * advantage**2 - 0.01 * entropy
        )
    return torch.stack(losses)


def shared_rmsprop(weights, loss_of, clip=40, epsilon=0.1, initial_square=0):
    squares = {name: torch.full_like(weight, initial_square) for name, weight in weights.items()}

    def update(steps):
        loss_of(steps).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), clip)
        for name, weight in weights.items():
            squares[name] = 0.99 * squares[name] + 0.01 * weight.grad**2
            weight.data -= 7e-4 * weight.grad / (squares[name] + epsilon).sqrt()
            weight.grad = None

    return update


delacruz_rmsprop = partial(shared_rmsprop, clip=0.5, epsilon=1e-5, initial_square=1)


def a3c(weights):
    return shared_rmsprop(weights, lambda rollout: step_losses(weights, rollout, 0.5, is_padded=False).sum())


def a3c_tb(weights, is_padded=False, constant=0):
    backup = partial(transformed_backup, constant=constant)
    return delacruz_rmsprop(weights, lambda rollout: step_losses(weights, rollout, 0.25, is_padded, backup).mean())


def imitation(weights):
    def loss_of(batch):
        logs, values = logs_and_values(weights, batch.observations, is_padded=True)
        gains = (torch.tensor(batch.rewards[:, 0]) - values).relu()
        chosen = logs[range(len(logs)), batch.actions.tolist()]
        return (-gains.detach() * chosen + 0.025 * gains**2).sum() / gains.count_nonzero()

    return delacruz_rmsprop(weights, loss_of)


def nstep_q(weights):
    target = {name: weight.detach().clone() for name, weight in weights.items()}

    def loss_of(rollout):
        frames = rollout.observations[:, 0]
        q, target_q = (linear(each, "scores", features_of(each, frames, is_padded=False)) for each in (weights, target))
        future = target_q[-1].max()
        loss = 0
        for t in reversed(range(len(rollout.actions))):
            future = rollout.rewards[t, 0].item() + 0.99 * future
            loss += (future - q[t, rollout.actions[t, 0]]) ** 2
        return loss

    return shared_rmsprop(weights, loss_of)


def a3c_adam(weights):
    adam = torch.optim.Adam(weights.values(), 1e-4, (0.5, 0.999))

    def update(rollout):
        adam.zero_grad()
        step_losses(weights, rollout, 1.0, is_padded=True).mean().backward()
        adam.step()

    return update


def weights_of(rig):
    rig.role.learner.pull()
    return {name: weight.detach().double().clone() for name, weight in rig.network.named_parameters()}


@contextmanager
def moving_alike(rig):
    """Give a copy of the weights, and check afterwards that both went the same way."""
    start = weights_of(rig)
    theirs = {name: weight.requires_grad_() for name, weight in weights_of(rig).items()}
    yield theirs
    for name, ours in weights_of(rig).items():
        assert (ours - theirs[name]).norm() < 0.01 * (theirs[name] - start[name]).norm(), name


@pytest.mark.parametrize(
    ("preset", "settings", "transcription"),
    [
        ("a3c", {}, a3c),
        ("a3c", {"network.lstm": 256}, a3c),
        ("a3c-adam", {}, a3c_adam),
        ("a3c-tb", {}, a3c_tb),
        ("a3c-tb-sil", {}, partial(a3c_tb, is_padded=True, constant=2)),
        ("async-q", {"algorithm.n_step": True}, nstep_q),
    ],
)
def test_the_same_rollouts_move_every_layer_alike(preset, settings, transcription):
    rig = Rig("pong", preset, {**ONE_ACTOR, **settings, "network.input": "raw"})
    with moving_alike(rig) as theirs:
        update = transcription(theirs)
        for number in range(UPDATES):
            rollout = rig.collect()
            rollout.rewards[2] = (-1) ** number  # Pong's own first reward comes later
            rig.role.learn(rollout)
            update(rollout)


def test_the_same_past_steps_move_every_layer_alike(monkeypatch):
    rig = Rig("freeway", "a3c-tb-sil", ONE_ACTOR | {"rollout": 128, "network.input": "raw"})
    rollout = rig.collect()
    rollout.rewards[60] = 1
    rollout.rewards[-1] = -1  # so that the later steps are not worth imitating
    rollout.terminated[-1] = True
    imitator = rig.find(Imitator)
    imitator.observe(rollout)
    entries = rig.shared.past.d.entries
    batches = [entries.sample(32, 1, 0.0, np.random.default_rng(seed)) for seed in range(4)]
    monkeypatch.setattr(entries, "sample", Mock(side_effect=batches))
    with moving_alike(rig) as theirs:
        for _ in range(4):  # a round takes 640 steps
            imitator.observe(rollout)
        imitator.turn()
        update = imitation(theirs)
        for batch in batches:
            update(batch)
    assert 0 < rig.counters.metrics.means()["useful_share"] < 1
