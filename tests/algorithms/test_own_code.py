"""An algorithm of the user's keeps what the built-in one does around it, or is stopped."""

import numpy as np
import pytest
import torch
from harness import FIXTURES, Rig
from toys import SMALL, Toy, quick

import stampede
from stampede import InputError, TrainingError
from stampede.extend import DQN, PPO, ActorCritic
from stampede.ops import losses, returns
from stampede.training.hooks import Hooks


def errors_of(algorithm, batch):
    q = algorithm.network.q_values(batch.observations)[np.arange(len(batch.actions)), batch.actions, 0]
    return (q - torch.from_numpy(algorithm.targets(batch))).square() / 2


class Whole(DQN):
    def loss(self, batch):
        return (errors_of(self, batch) * torch.from_numpy(batch.weights)).mean()


class ByTransition(DQN):
    def loss(self, batch):
        return errors_of(self, batch)


class Step(DQN):
    def transition_losses(self, predictions, targets):
        return (predictions - targets).square() / 2


class Wrapping(DQN):
    def loss(self, batch):
        return super().loss(batch)


def after_training(kind, env=Toy, **settings):
    """With an action gap, priorities and importance weights."""
    settings |= {**SMALL, "algorithm.loss": "squared", "replay.importance_exponent": 0.5, "runtime": "local"}
    preset = "fast-gray" if isinstance(env, str) else "fast-gym"
    rig = Rig(env, preset, {**settings, "algorithm.name": "dqn"}, hooks=Hooks(algorithm=kind))
    for _ in range(3):
        rig.role.turn()
    assert rig.counters.updates > 2
    return rig.parameters["weights"], rig.shared.replay.get_state()["priorities"]


@pytest.mark.parametrize("kind", [Whole, ByTransition, Step, Wrapping])
def test_an_own_loss_keeps_the_gap_and_the_priorities(kind):
    for found, expected in zip(after_training(kind), after_training(DQN), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("kind", [Whole, Step])
def test_an_own_loss_keeps_the_demonstrations_margin(kind):
    settings = {"demos.path": str(FIXTURES / "format-1-runs/dataset"), "demos.pretraining": 0, "actors": 4}
    settings |= {"demos.hold_keys": False, "algorithm.update_every": 8}
    expected = after_training(DQN, "breakout", **settings)[0]
    np.testing.assert_allclose(after_training(kind, "breakout", **settings)[0], expected, atol=1e-5)
    assert np.abs(after_training(DQN, "breakout", **settings, **{"demos.margin_weight": 0})[0] - expected).max() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "preset"), [(DQN, "fast"), (PPO, "async-ppo"), (ActorCritic, "a3c")])
@pytest.mark.parametrize(
    ("step", "change", "cause"),
    [
        ("loss", lambda loss: None, "lack a `return`"),
        ("loss", lambda loss: loss.detach(), "no gradient"),
        ("loss", lambda loss: loss.repeat(2, 2), "one number"),
        ("losses", lambda each: None, "must `yield`"),
        ("targets", lambda targets: targets[:1], r"targets\(\w+\) returned shape"),
        ("targets", lambda targets: None, "returned NoneType"),
        ("choose", lambda choices: (choices[0] + 3, choices[1]), "not whole numbers below 3"),
        ("choose", lambda choices: choices[0], "actions and their log-probabilities"),
    ],
)
def test_a_step_that_returns_the_wrong_thing_stops_the_run(kind, preset, step, change, cause):
    wrong = type("Wrong", (kind,), {step: lambda self, *given: change(getattr(super(wrong, self), step)(*given))})
    with pytest.raises(TrainingError, match=cause):
        quick(algorithm=wrong, preset=preset, steps=200, settings={"rollout": 4, **(SMALL if kind is DQN else {})})


@pytest.mark.parametrize(
    "call",
    [
        lambda flat, column: losses.huber(flat, column),
        lambda flat, column: losses.clipped_surrogate(flat, column, 0.1),
        lambda flat, column: losses.clipped_value_error(flat, column, flat, 0.1),
        lambda flat, column: losses.chosen(column, flat[:2].long()),
        lambda flat, column: returns.lambda_returns(*[flat.numpy()] * 3, column.numpy(), 1),
    ],
)
def test_the_maths_does_not_broadcast(call):
    with pytest.raises(TrainingError, match="differ in shape"):
        call(torch.zeros(4), torch.zeros(4, 1))


@pytest.mark.parametrize(("runtime", "workers"), [("local", 1), ("batched", 2)])
@pytest.mark.parametrize("step", ["targets", "bonus"])
def test_weights_that_an_algorithm_writes_stay_written(step, runtime, workers):
    def writing(self, data):
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls == 2:
            self.network.scores.bias.data.fill_(7)
        return getattr(DQN, step)(self, data)

    settings = {**SMALL, "optimizer.average": 0, "optimizer.lr": 1e-4}
    kind = type("Writing", (DQN,), {step: writing})
    run = quick(algorithm=kind, steps=256, settings=settings, runtime=runtime, workers=workers)
    assert stampede.load_policy(run).network.scores.bias.tolist() == pytest.approx([7] * 3, abs=0.01)


def test_a_target_network_that_is_written_to_stays_written():
    biases = []

    class Writing(DQN):
        def targets(self, batch):
            bias = self.context.target.scores.bias.data
            biases.append(float(bias[0]))
            if len(biases) == 2:
                bias.fill_(8)
            return super().targets(batch)

    quick(algorithm=Writing, steps=256, settings={**SMALL, "algorithm.target_every": 128, "algorithm.target_span": 2})
    assert biases[-1] == pytest.approx(4, abs=0.1)  # one mix with the trained network


def test_writes_that_cannot_be_kept_are_refused():
    class Early(DQN):
        def __init__(self, settings, context):
            super().__init__(settings, context)
            self.network.scores.weight.data.mul_(0.5)

    class Replacing(DQN):
        def bonus(self, rollout):
            self.network.scores.bias = torch.nn.Parameter(torch.zeros(3))

    with pytest.raises(InputError, match="__init__ changes the network"):
        quick(algorithm=Early)
    with pytest.raises(TrainingError, match="replaced a layer"):
        quick(algorithm=Replacing)


class Choosy(DQN):
    @classmethod
    def validate(cls, settings, config):
        return "it needs two actors"


class Outdated(DQN):
    objection = Choosy.validate


@pytest.mark.parametrize(("kind", "cause"), [(Choosy, "it needs two actors"), (Outdated, "objection to validate")])
def test_an_algorithms_own_check_of_the_config_is_never_passed_over(kind, cause):
    with pytest.raises(stampede.InputError, match=cause):
        stampede.train("CartPole-v1", algorithm=kind, runtime="local", steps=8)
