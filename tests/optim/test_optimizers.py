import numpy as np
import pytest
import torch
from harness import Rig
from probes import Delayed

from stampede import InputError, TrainingError
from stampede.config.schedule import Horizon
from stampede.config.schema import Optimizer
from stampede.kernels.optimizers import mix
from stampede.optim.parameters import SharedParameters
from stampede.optim.step import Rates, fused_step, rates_at, torch_step


def fused_everywhere(settings, weights, *rest):
    fused_step(settings, weights, *rest, np.ones(len(weights) // 64, bool))


def run(step, settings, gradients, scale=1.0):
    weights, mirror, gradient, mean, square = np.zeros((5, gradients.shape[1]), np.float32)
    mean = mean[: 0 if settings.name == "rmsprop" and not settings.centered else None]
    rates = rates_at(settings, Horizon(1).position(0))
    for count, row in enumerate(gradients, 1):
        gradient += row
        if step is fused_everywhere:
            fused_everywhere(settings, weights, mirror, gradient, mean, square, scale, rates, count)
            assert (mirror == weights).all()
        else:
            torch_step(settings, *map(torch.from_numpy, (weights, gradient, mean, square)), scale, rates, count)
        assert not gradient.any()
    return weights, mean, square


@pytest.mark.parametrize("step", [fused_everywhere, torch_step])
@pytest.mark.parametrize(
    ("settings", "oracle"),
    [
        ({"beta1": 0.5, "epsilon": 1e-2}, lambda p: torch.optim.Adam(p, 0.1, (0.5, 0.999), 1e-2)),
        ({"weight_decay": 0.3, "epsilon": 1e-2}, lambda p: torch.optim.AdamW(p, 0.1, eps=1e-2, weight_decay=0.3)),
        ({"name": "radam", "epsilon": 1e-2}, lambda p: torch.optim.RAdam(p, 0.1, eps=1e-2)),
        (
            {"name": "rmsprop", "epsilon": 0.01, "epsilon_inside": False},
            lambda p: torch.optim.RMSprop(p, 0.1, eps=0.01),
        ),
        (
            {"name": "rmsprop", "epsilon_inside": False, "centered": True, "alpha": 0.95},
            lambda p: torch.optim.RMSprop(p, 0.1, 0.95, centered=True),
        ),
    ],
)
def test_steps_equal_torchs(step, settings, oracle):
    gradients = np.random.default_rng(0).normal(size=(20, 128)).astype(np.float32)
    gradients[5:15, :32] = 0  # idle rows take a shortcut
    parameter = torch.zeros(128, requires_grad=True)
    optimizer = oracle([parameter])
    for row in gradients:
        parameter.grad = torch.from_numpy(row) * 0.5
        optimizer.step()
    weights, _, _ = run(step, Optimizer(lr=0.1, **settings), gradients, scale=0.5)
    assert weights == pytest.approx(parameter.detach().numpy(), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("step", [fused_everywhere, torch_step])
def test_rmsprop_puts_epsilon_inside_the_root(step):
    ones = np.ones((1, 64), np.float32)
    assert run(step, Optimizer(name="rmsprop", lr=1, epsilon=0.1), ones)[0][0] == pytest.approx(-3.0151, abs=1e-4)
    centered = Optimizer(name="rmsprop", lr=1, epsilon=0.01, alpha=0.95, centered=True)
    assert run(step, centered, ones)[0][0] == pytest.approx(-1 / np.sqrt(0.05 - 0.05**2 + 0.01))


def test_a_gradient_that_a_race_lost_from_the_square_gives_no_huge_step():
    weights, gradient, square = np.zeros((3, 64), np.float32)
    mean = np.full(64, 0.1, np.float32)
    fused_everywhere(
        Optimizer(name="adam", epsilon=1e-8), weights, weights[:0], gradient, mean, square, 1.0, Rates(1.0), 10**6
    )
    assert weights == pytest.approx(-7.27 / 0.99, rel=1e-3)  # (1 − β₁) ÷ √((1 − β₂)(1 − β₁² ÷ β₂))


def test_the_gradients_that_give_adams_largest_step_need_no_mending():
    gradients = np.ones((60, 64), np.float32) * ((0.999 / 0.9) ** np.arange(60, dtype=np.float32))[:, None]
    fused, plain = (run(step, Optimizer(name="adam"), gradients)[2] for step in (fused_everywhere, torch_step))
    assert fused == pytest.approx(plain, rel=1e-4)


def test_idle_moments_reach_zero_without_denormals():
    gradients = np.zeros((135, 64), np.float32)
    gradients[0] = 1
    _, mean, square = run(fused_everywhere, Optimizer(beta1=0.5, beta2=0.5), gradients)
    assert not mean.any()
    assert not square.any()


@pytest.mark.parametrize("step", [fused_everywhere, torch_step])
@pytest.mark.parametrize(("decay", "kept"), [(0.4, 0.9), ("0.4 to 0 by 100%", 0.975)])
def test_weight_decay_is_in_proportion_to_the_scheduled_rate(step, decay, kept):
    weights = np.ones(64, np.float32)
    vectors = weights, *np.zeros((3, 64), np.float32)
    vectors = (weights, weights[:0], *vectors[1:]) if step is fused_everywhere else map(torch.from_numpy, vectors)
    settings = Optimizer(lr=1, lr_scale="1 to 0 by 100%", weight_decay=decay)
    step(settings, *vectors, 1.0, rates_at(settings, Horizon(100).position(75)), 1)
    assert weights == pytest.approx(kept)


def test_every_workers_first_and_second_updates_move_the_shared_weights_as_calculated():
    rig = Rig(Delayed, "a3c", {"workers": 2, "optimizer.clip": 2, "optimizer.lr": 0.1})
    learners = [worker.roles[0].learner for worker in rig.workers]
    weights = rig.parameters["weights"].astype(float)
    square = np.zeros(len(rig.parameters["weights"]))
    for size, learner in zip([1, 3, -0.5, 4], learners * 2, strict=True):
        learner.pull()
        assert learner.own.weights == pytest.approx(weights, abs=1e-6)
        learner.apply(size * learner.network.value.bias.sum(), follow=False)
        gradient = np.zeros(len(weights))
        at = (learner.network.value.bias.data_ptr() - learner.own.tensors[0].data_ptr()) // 4
        gradient[at] = np.clip(size, -2, 2)
        square = 0.99 * square + 0.01 * gradient**2
        weights -= 0.1 * gradient / np.sqrt(square + 0.1)
        assert rig.parameters["square"] == pytest.approx(square, abs=1e-6)
        assert rig.parameters["weights"] == pytest.approx(weights, abs=1e-6)
    assert rig.counters.updates == 4


def test_a_pool_averages_any_workers_clipped_gradients_into_one_update():
    rig = Rig(Delayed, "a3c", {"workers": 2, "optimizer.clip": 2, "optimizer.lr": 0.1, "optimizer.pool": 3})
    first, second = (worker.roles[0].learner for worker in rig.workers)
    at = (first.network.value.bias.data_ptr() - first.own.tensors[0].data_ptr()) // 4
    weight = float(rig.parameters["weights"][at])
    square = 0.0
    for sizes, mean in ([1, 5, -1.5], 0.5), ([-1, -1, -1], -1):
        for size, learner in zip(sizes, [first, second, second], strict=True):
            assert rig.parameters["weights"][at] == pytest.approx(weight)
            learner.apply(size * learner.network.value.bias.sum(), follow=True)
            assert learner.network.value.bias.item() == rig.parameters["weights"][at]
        square = 0.99 * square + 0.01 * mean**2
        weight -= 0.1 * mean / np.sqrt(square + 0.1)
    assert rig.parameters["weights"][at] == pytest.approx(weight)
    assert rig.counters.updates == 2


@pytest.mark.parametrize(("setting", "workers", "size"), [(1, 64, 1), (8, 2, 8), (8, 16, 8), (8, 64, 32)])
def test_a_pool_grows_with_the_workers(setting, workers, size):
    assert SharedParameters(np.zeros(64, np.float32), Optimizer(pool=setting), False, workers).pool.size == size


def test_a_gradient_that_is_not_a_number_is_never_applied():
    rig = Rig(Delayed, "a3c")
    before = rig.parameters["weights"].copy()
    with pytest.raises(TrainingError, match="nan"):
        rig.role.learner.apply(rig.network.value.bias.sum() * float("nan"), follow=True)
    assert (rig.parameters["weights"] == before).all()


def test_actors_play_a_moving_average_of_the_weights():
    rig = Rig(Delayed, "fast", {"workers": 2, "optimizer.average": 2, "optimizer.pool": 1})
    leader, other = (worker.roles[0].learner for worker in rig.workers)
    average = rig.parameters["weights"].astype(float)
    for update in range(1, 12):
        leader.apply(leader.network.value.bias.sum(), follow=True)
        average += (rig.parameters["weights"] - average) / min(2, 1 + update / 8)
    other.pull()
    at = (leader.network.value.bias.data_ptr() - leader.own.tensors[0].data_ptr()) // 4
    assert rig.parameters.acting == pytest.approx(average, abs=1e-6)
    assert other.network.value.bias.item() < other.acting.value.bias.item() == pytest.approx(average[at])
    assert leader.acting.value.bias.item() == pytest.approx(average[at])


def test_a_target_with_a_span_moves_less_as_the_run_goes_on_and_makes_up_for_missed_moves():
    rig = Rig(Delayed, "async-q", {"actors": 1, "algorithm": {"target_every": 10, "target_span": 4}})
    learner = rig.workers[0].roles[0].learner
    rig.parameters["weights"][:] = 1
    # Spans of 2 + number/200, up to 4. The last move stands for two: 1 − (¾)².
    for before, number, share in (0, 1, 1 / 2.005), (199, 200, 1 / 3), (999, 1000, 1 / 4), (1000, 1002, 7 / 16):
        rig.parameters["target"][:] = 0
        rig.parameters["target_number"][0] = before
        rig.counters.add_steps(10 * number - rig.counters.steps)
        learner.pull()
        assert learner.target.network.scores.bias.tolist() == pytest.approx([share] * learner.target.network.actions)


@pytest.mark.parametrize("pool", [1, 3])
def test_skipping_the_weights_of_colours_that_a_game_lacks_changes_nothing(pool):
    settings = {"workers": 2, "actors": 4, "min_actors_per_worker": 2, "optimizer.pool": pool, "replay.warmup": 100}
    skipping, plain = rigs = [Rig("pong", "fast", settings | {"replay.capacity": 5000}) for _ in range(2)]
    plain.parameters.use_all()
    at_first = skipping.parameters["used"].mean()
    found = []
    for rig in rigs:
        for worker in rig.workers * 12:
            worker.round()
        learners = [worker.roles[0].learner for worker in rig.workers]
        engines = [engine for each in learners for engine in (each.own, each.target, each.acting)]
        found.append([rig.parameters.get_state(), [engine.weights for engine in engines]])
    np.testing.assert_equal(*found)
    assert at_first < skipping.parameters["used"].mean() < 0.7


def test_restored_weights_and_moments_count_as_used():
    parameters = SharedParameters(np.zeros(192, np.float32), Optimizer(name="adam"), has_target=False)
    state = {name: vector.copy() for name, vector in parameters.get_state().items()}
    state["weights"][63] = state["mean"][128] = -1
    parameters.set_state(state)
    assert parameters["used"].tolist() == [True, False, True]


def test_an_on_policy_algorithm_refuses_an_average():
    with pytest.raises(InputError, match=r"optimizer\.average=0"):
        Rig(Delayed, "a3c", {"optimizer.average": 10})


@pytest.mark.parametrize("share", [0.0, 0.25, 0.75, 1.0])
def test_mixing_moves_a_copy_part_of_the_way_and_is_exact_at_either_end(share):
    slow, weights = np.random.default_rng(0).standard_normal((2, 64), np.float32)
    expected = (1 - share) * slow + share * weights
    mix(slow, weights, share, np.ones(1, bool))
    assert slow == pytest.approx(expected, rel=0, abs=1e-6 if 0 < share < 1 else 0)
