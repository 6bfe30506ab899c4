"""The hooks for today's ideas, against values worked by hand, and the examples that use them."""

import numpy as np
import pytest
import torch
from harness import ROOT, Rig, rows, train
from probes import Catch, Counting, Delayed

import stampede
from stampede import InputError, TrainingError
from stampede.algorithms.iqn import IQN
from stampede.algorithms.rainbow import Rainbow
from stampede.extend import DQN, random_shift
from stampede.frames import FrameFormat
from stampede.networks.building import initial_network
from stampede.storage.checkpoints import Checkpoints
from stampede.training.hooks import Hooks

SMALL = {"actors": 2, "replay.warmup": 16, "replay.capacity": 1000, "algorithm.batch": 8, "algorithm.update_every": 8}
EXAMPLES = {
    "resets": ("Resets", {"algorithm.reset_every": 5}),
    "recent_first": ("RecentFirst", {}),
    "shifts": ("Shifts", {}),
    "auxiliary_loss": ("RewardPrediction", {}),
}


def rig_of(kind, env=Delayed, preset="dqn-fast", **settings):
    return Rig(env, preset, {**SMALL, "runtime": "local", **settings}, hooks=Hooks(algorithm=kind))


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return {name: getattr(__import__(name), kind) for name, (kind, _) in EXAMPLES.items()}


def weights(run):
    checkpoints = Checkpoints(run.path)
    return {name: array.tolist() for name, array in checkpoints.load(checkpoints.find(None))["parameters"].items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_short_changes_the_run_and_resumes_exactly(name, examples):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) <= 30
    small = {**SMALL, "network.units": 16, "network.trunk": "slim"}
    options = {"algorithm": examples[name], "runtime": "local"}
    whole, half = (train(Catch, "dqn-fast", small | EXAMPLES[name][1], steps=steps, **options) for steps in (128, 64))
    resumed = stampede.resume(half, steps=128, env=Catch, algorithm=examples[name], progress=False)
    plain = weights(train(Catch, "dqn-fast", small, steps=128, runtime="local"))["weights"]
    assert weights(resumed) == weights(whole)
    assert weights(whole)["weights"][: len(plain)] != plain


@pytest.mark.slow
def test_the_examples_work_together_on_tiles_with_two_workers(examples):
    class All(*examples.values()):
        class Settings(*(kind.Settings for kind in examples.values() if kind.Settings is not DQN.Settings)):
            pass

    settings = {**SMALL, "algorithm.reset_every": 20, "log.every": 200}
    run = train("pong", "fast", settings, algorithm=All, workers=2, steps=600)
    assert run.updates > 40
    assert 0 < float(rows(run.path / "metrics.csv")[-1]["reward_loss"]) < 2


def test_each_update_is_announced_once_whichever_worker_makes_it():
    numbers = []
    kind = type("Told", (DQN,), {"after_update": lambda self, number: numbers.append(number)})
    rig = rig_of(kind, runtime="hogwild", workers=2)
    for worker in rig.workers * 4:
        worker.round()
    rig.role.get_state()
    assert numbers == list(range(1, rig.counters.updates + 1))
    assert len(numbers) > 4
    with pytest.raises(InputError, match="needs one machine"):
        rig_of(kind, runtime="cluster")


def test_a_reset_reaches_the_copies_the_optimiser_and_the_other_worker():
    rig = rig_of(type("Own", (DQN,), {}), runtime="hogwild", workers=2, **{"algorithm.target_every": 1000})
    for worker in rig.workers * 6:
        worker.round()
    before = {name: vector.copy() for name, vector in rig.parameters.get_state().items()}
    bias = rig.network.scores.bias
    place = (bias.data_ptr() - rig.role.learner.own.tensors[0].data_ptr()) // 4 + 1
    rig.algorithm.reset(bias, keep=0.25, where=[False, True, False], to=4.0)
    for name in "weights", "target", "average", "mean", "square":
        assert np.flatnonzero(rig.parameters[name] != before[name]).tolist() == [place]
        expected = 0 if name in ("mean", "square") else before[name][place] / 4 + 3
        assert rig.parameters[name][place] == pytest.approx(expected)
    for learner in (worker.roles[0].learner for worker in rig.workers):
        learner.pull()
        for network in learner.network, learner.target.network, learner.acting:
            assert network.scores.bias[1].item() == pytest.approx(3, abs=0.1)


def test_a_reset_draws_new_first_weights_for_that_layer_alone():
    rig = rig_of(type("Own", (DQN,), {}))
    rig.role.learner.pull()
    first, second = rig.network.trunk.layers[0], rig.network.trunk.layers[2]
    old_first, old_second = first.weight.clone(), second.weight.clone()
    rig.algorithm.reset(second)
    assert torch.equal(first.weight, old_first)
    assert second.weight.std().item() == pytest.approx((2 / 64) ** 0.5, rel=0.05)  # He's, for 64 inputs
    assert abs(np.corrcoef(second.weight.detach().ravel(), old_second.detach().ravel())[0, 1]) < 0.05
    with pytest.raises(TrainingError, match=r"parameter of self\.network"):
        rig.algorithm.reset(rig.algorithm.context.target.scores, to=0)


def test_the_newest_transitions_can_be_drawn_alone():
    rig = rig_of(DQN, actors=1, rollout=300, **{"replay.warmup": 1000})
    rig.role.turn()
    recent, usual = (rig.algorithm.sample(2000, newest).places[:, 1].copy() for newest in (100, 0))
    count = rig.shared.replay.spans[0, 1]
    assert (recent.min(), usual.min(), recent.max()) == (count - 100, 0, usual.max())


def test_own_priorities_decide_what_is_drawn():
    kind = type("ByAction", (DQN,), {"priorities": lambda self, batch, errors: 1.0 + 8 * batch.actions})
    settings = {"replay.priority_exponent": 0.5, "algorithm.batch": 512, "algorithm.update_every": 64}
    rig = rig_of(kind, Counting, rollout=64, **settings)
    rig.role.turn()
    played = np.bincount(rig.shared.replay.sample(8000, 5, 0.0, rig.algorithm.random, uniformly=True).actions)
    drawn = np.bincount(rig.algorithm.sample(8000).actions)
    assert drawn[1] / drawn[0] == pytest.approx(3 * played[1] / played[0], rel=0.15)
    with pytest.raises(InputError, match="this replay is uniform"):
        rig_of(kind, **{"replay.priority_exponent": 0, "replay.importance_exponent": 0})


@pytest.mark.parametrize(
    ("step", "wrong", "cause"),
    [
        ("augment", lambda self, batch: None, "not a Batch"),
        ("sample", lambda self, count: (), "not a Batch"),
        ("priorities", lambda self, batch, errors: -1 - errors, "below 0"),
        ("priorities", lambda self, batch, errors: errors.mean(), "returned shape"),
        ("auxiliary_loss", lambda self, features, q, batch: features.detach().sum(), "no gradient"),
        ("auxiliary_loss", lambda self, features, q, batch: features.sum(1), "one number"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(step, wrong, cause):
    rig = rig_of(type("Wrong", (DQN,), {step: wrong}), rollout=32)
    with pytest.raises(TrainingError, match=cause):
        rig.role.turn()


class Shrinking(DQN):
    def auxiliary_loss(self, features, q, batch):
        return features.square().mean()


def gradient(kind, **settings):
    rig = rig_of(kind, Catch, rollout=16, **{"algorithm.update_every": 32, "algorithm.batch": 64}, **settings)
    (loss,) = rig.algorithm.updates(rig.collect())
    if loss is not None:
        loss.backward()
    return rig, rig.network.trunk.convolutions[0].weight.grad.clone()


def test_an_auxiliary_gradient_reaches_the_first_layer_through_the_kernels():
    rig, found = gradient(Shrinking)
    assert set(rig.network.trunk.samples_by_path) == {"sparse"}
    plain_rig, plain = gradient(DQN)
    dense = initial_network(plain_rig.shared.spec.network_spec, 0)
    (batch,) = plain_rig.shared.replay._batches.values()
    dense.trunk(torch.from_numpy(np.asarray(batch.observations)).float()).square().mean().backward()
    expected = dense.trunk.convolutions[0].weight.grad
    assert (found - plain - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(("preset", "kind"), [("der", Rainbow), ("iqn", IQN)])
def test_the_distributional_methods_take_an_auxiliary_loss(preset, kind):
    gradients = []
    for members in {}, {"auxiliary_loss": Shrinking.auxiliary_loss}:
        settings = {"rollout": 16, "algorithm.update_every": 32, "network.mlp": [8], "algorithm.n_step": 1}
        rig = rig_of(type("Own", (kind,), members), Delayed, preset, **settings)
        next(rig.algorithm.updates(rig.collect())).backward()
        gradients.append([next(part.parameters()).grad for part in (rig.network.trunk, rig.network.scores)])
    (trunk, head), (own_trunk, own_head) = gradients
    assert torch.equal(head, own_head)
    assert not torch.allclose(trunk, own_trunk)


def test_small_gradients_are_skipped_under_an_own_loss_too():
    whole, thinned = (gradient(Shrinking, **{"algorithm.skip_below": below})[1] for below in (0, 1.5))
    assert 0.01 < (whole - thinned).norm() / whole.norm() < 1


class Fixed:
    """In place of a random generator."""

    def integers(self, low, high, shape):
        assert (low, high) == (-2, 3)
        return np.array([[1, -2], [0, 2]])


@pytest.mark.parametrize("changed_share", [0.1, 0.9])  # packed as changes, and as a plain copy
def test_the_foreground_moves_and_the_background_stays(changed_share):
    random = np.random.default_rng(0)
    background = random.integers(100, 150, (1, 9, 12)).astype(np.uint8)
    foreground = random.integers(-90, 90, (2, 3, 9, 12)) * (random.random((2, 3, 9, 12)) < changed_share)
    frames = FrameFormat((3, 9, 12), 3, False, background).pack((background + foreground).astype(np.uint8))
    expected = np.zeros_like(foreground)
    expected[0, :, 1:, :-2] = foreground[0, :, :-1, 2:]
    expected[1, :, :, 2:] = foreground[1, :, :, :-2]
    np.testing.assert_array_equal(np.asarray(random_shift(frames, 2, Fixed())), background + expected)


def test_a_whole_image_moves_and_its_edges_repeat():
    image = np.arange(12, dtype=np.uint8).reshape(1, 3, 4)
    frames = FrameFormat((1, 3, 4), 1, False, 0 * image).pack(np.stack([image, image]))
    first, second = random_shift(frames, 2, Fixed(), with_background=True)[:, 0].tolist()
    assert first == [[2, 3, 3, 3], [2, 3, 3, 3], [6, 7, 7, 7]]
    assert second == [[0, 0, 0, 1], [4, 4, 4, 5], [8, 8, 8, 9]]


def test_tiles_move_by_cells_and_leave_at_the_edge():
    features = np.zeros((2, 1, 8, 4), np.uint8)
    features[:, 0, :3] = [[5, 1, 7, 3], [39, 20, 8, 4], [6, 38, 9, 130]]
    frames = FrameFormat((1, 8, 4), 1, False, np.zeros((1, 8, 4), np.uint8), is_list=True).pack(features)
    first, second = np.asarray(random_shift(frames, 2, Fixed()))[:, 0, :3].tolist()
    assert first == [[7, 36, 9, 130], [0] * 4, [0] * 4]
    assert second == [[5, 3, 7, 3], [39, 22, 8, 4], [0] * 4]


def test_drq_shifts_both_observations_apart():
    rig = rig_of(DQN, Catch, "drq", rollout=32, **{"replay.warmup": 100, "network.trunk": "slim"})
    rig.role.turn()
    batch = rig.algorithm.sample(16)
    shifted = rig.algorithm.augment(batch._replace(next_observations=batch.observations))
    assert (shifted.observations != np.asarray(batch.observations)).any()
    assert (shifted.observations != shifted.next_observations).any()
