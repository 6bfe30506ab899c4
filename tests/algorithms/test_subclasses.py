"""Changing one step of a built-in method."""

import tomllib

import numpy as np
import pytest
import torch
from harness import Rig, rows, train
from probes import Catch, Counting, Delayed

import stampede
from stampede.extend import DQN, PPO, ActorCritic
from stampede.training.hooks import Hooks

QUICK = {"actors": 2, "replay.warmup": 20, "algorithm.batch": 8, "algorithm.update_every": 4}
METHODS = [(DQN, "dqn-fast", QUICK), (ActorCritic, "a3c", {"actors": 2}), (PPO, "ppo", {"actors": 2, "rollout": 8})]


def weights(preset, settings, algorithm=None):
    run = train(Catch, preset, {**settings, "network.trunk": "slim"}, algorithm=algorithm, runtime="local", steps=64)
    return torch.cat([each.flatten() for each in stampede.load_policy(run).network.parameters()])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "preset", "settings"), METHODS)
def test_a_subclass_is_its_preset_until_it_overrides_a_step(kind, preset, settings):
    class Same(kind):
        pass

    class Targets(kind):
        def targets(self, data):
            return super().targets(data) + 1

    class Loss(kind):
        def loss(self, *arguments):
            return -super().loss(*arguments)

    class Bonus(kind):
        def bonus(self, rollout):
            return rollout.actions / 2

    expected = weights(preset, settings)
    assert torch.equal(weights(preset, settings, Same), expected)
    for changed in Targets, Loss, Bonus:
        assert not torch.allclose(weights(preset, settings, changed), expected, atol=1e-5)


@pytest.mark.parametrize("name", [" DQN", "dqn"])
def test_naming_the_presets_own_algorithm_keeps_its_settings(name):
    run = train(Delayed, "dqn-fast", {"algorithm.name": name}, runtime="local", steps=8)
    assert tomllib.loads((run.path / "config.toml").read_text())["algorithm"]["n_step"] == 5


def rig_of(kind, settings):
    settings = {**settings, "algorithm.name": "tests:Own", "runtime": "local"}
    return Rig(Counting, "dqn-fast", settings, hooks=Hooks(algorithm=kind))


def test_a_bonus_is_added_after_clipping_and_is_not_clipped_itself():
    class Bonus(DQN):
        def bonus(self, rollout):
            return np.full(rollout.rewards.shape, 2.5)

    rig = rig_of(Bonus, {"returns.rewards": "clip"})
    rig.role.turn()
    assert set(rig.algorithm.n_step(rig.shared.replay.sample(20, 1, 0.0, np.random.default_rng(0)))[0]) == {3.5}


@pytest.mark.parametrize("step", ["targets", "bonus"])
def test_a_step_that_returns_the_wrong_shape_is_named(step):
    rig = rig_of(type("Wrong", (DQN,), {step: lambda self, data: np.zeros((1, 1))}), QUICK)
    with pytest.raises(stampede.TrainingError, match=rf"{step}\("):
        for _ in range(4):
            rig.role.turn()


class Copying(ActorCritic):
    """Its own module learns to copy a random one that is never trained."""

    metrics = (*ActorCritic.metrics, "copy_error")

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.fixed = torch.nn.Linear(7, 2).requires_grad_(False)
        self.copy = self.trainable(torch.nn.Linear(7, 2))

    def loss(self, *arguments):
        error = (self.copy(torch.eye(7)) - self.fixed(torch.eye(7))).square().sum()
        self.record("copy_error", error.item())
        return super().loss(*arguments) + error


@pytest.mark.slow
@pytest.mark.parametrize(("runtime", "workers"), [("local", 1), ("hogwild", 2), ("batched", 2)])
def test_a_trainable_module_is_shared_optimised_and_saved(runtime, workers):
    settings = {"actors": 2, "optimizer": {"name": "adam", "lr": 0.01, "epsilon": 1e-8}, "log.every": 100}
    run = train(Delayed, "a3c", settings, algorithm=Copying, runtime=runtime, workers=workers, steps=1500)
    stampede.resume(run, steps=run.steps + 20, algorithm=Copying, env=Delayed, progress=False)
    errors = [float(row["copy_error"]) for row in rows(run.path / "metrics.csv") if row["copy_error"]]
    assert errors[0] > 0.1 > 1e-3 > errors[-1]
    assert stampede.load_policy(run).act(np.eye(7)[0]) in range(3)
