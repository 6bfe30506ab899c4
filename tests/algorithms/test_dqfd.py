"""Demonstrations in DQN's replay."""

import numpy as np
import pytest
import torch
from harness import Rig, assert_refused, rows, train
from recordings import cued_game, write_dataset

import stampede
from stampede.config.atari import Atari
from stampede.demos.loading import demo_buffer
from stampede.extend import DQN
from stampede.frames import FrameFormat
from stampede.ops.losses import large_margin
from stampede.training.hooks import Hooks
from stampede.training.resolve import inherited_settings, resolve

# The cued frames look nothing like the game's background, and a cue says nothing about the next one.
SMALL = {
    "network": {"input": "raw", "units": 16, "still_weight": 1, "convolutions": [[16, 8, 8]]},
    "algorithm": {"batch": 16, "update_every": 16},
    "actors": 2,
    "rollout": 8,
}


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("cued") / "demos", [cued_game(seed) for seed in range(3)])


def rig_with(demos, preset="dqn-fast", hooks=Hooks(), **settings):  # noqa: B008
    given = {
        "runtime": "local",
        "replay.warmup": 0,
        "demos": {"path": str(demos), "pretraining": 0, "hold_keys": False, **settings},
    }
    return Rig("breakout", preset, {**SMALL, **given}, hooks=hooks)


def test_the_margin_loss_by_hand():
    q = torch.tensor([[1.0, 2, 0]] * 3 + [[1.0, 1.25, 0]])
    assert large_margin(q, torch.tensor([0, 1, 2, 1]), 0.5).tolist() == [1.5, 0, 2.5, 0.25]
    # 2·ln(exp(0) + exp(ln 3)) − 0
    assert large_margin(torch.zeros(1, 2), torch.tensor([0]), 2 * np.log(3), 2).item() == pytest.approx(2 * np.log(4))


def test_windows_stop_at_a_lost_life_and_where_a_recording_stops():
    games = [cued_game(0, finished=False), cued_game(1)]
    layout = FrameFormat((4, 84, 84), 4, False, np.zeros((1, 84, 84), np.uint8))
    batch = demo_buffer(games, Atari(life_loss=True), layout).batch(np.array([10, 28, 59, 118]), 3)
    assert batch.lengths.tolist() == [3, 2, 1, 2]
    assert batch.terminated.tolist() == [False, True, False, True]
    for row, (game, step, length) in enumerate([(0, 10, 3), (0, 28, 2), (0, 59, 1), (1, 58, 2)]):
        assert batch.actions[row] == games[game].actions[step]
        assert batch.rewards[row].tolist() == [*games[game].rewards[step : step + length], *[0] * (3 - length)]
        assert (np.asarray(batch.observations)[row, -1] == games[game].frames[step]).all()
        assert (np.asarray(batch.next_observations)[row, -1] == games[game].frames[step + length]).all()


@pytest.mark.parametrize(("until", "recorded"), [(10**9, 4), (32, 2), (0, 0)])
def test_their_share_of_a_batch_fades(demos, until, recorded):
    rig = rig_with(demos, until=until)
    (batch,) = rig.algorithm._batches(rig.collect())
    is_cued = (np.asarray(batch.observations)[:, -1] == 255).any((1, 2))
    assert is_cued.tolist() == [False] * (16 - recorded) + [True] * recorded
    assert batch.recorded == recorded


def test_they_take_no_priority_from_played_transitions(demos):
    rig = rig_with(demos)
    list(rig.algorithm._batches(rig.collect()))
    before = rig.shared.replay.get_state()["priorities"].copy()
    rig.algorithm.loss(rig.algorithm._demos.draw(16, 5))
    assert (rig.shared.replay.get_state()["priorities"] == before).all()


def test_they_are_left_out_while_the_agent_earns_more_a_step(demos):
    rig = rig_with(demos, until=10**9)
    algorithm = rig.algorithm
    rollout = rig.collect()
    rate = rig.shared.spec.demos["rewards"].mean()
    counts = []
    for share in 0.9, 1.3, 0.6:  # so the mean goes from 0.9 to 1.1 and 0.93
        rollout.rewards[:] = share * rate
        counts += [batch.recorded for batch in algorithm._batches(rollout)]
        state = algorithm.state()
        algorithm = rig_with(demos, until=10**9).algorithm
        algorithm.load_state(state)
    assert counts == [4, 0, 4]


@pytest.mark.parametrize("method", ["updates", "losses"])
@pytest.mark.parametrize("cutout", [0, 0.35])
def test_with_cutout_only_their_actions_are_learned(demos, method, cutout):
    gradients = []
    for reward in 0, 1:
        rig = rig_with(demos, cutout=cutout, pretraining=250)
        rig.shared.spec.demos["rewards"][:] = reward
        for loss in filter(None, getattr(rig.algorithm, method)(rig.collect())):
            loss.backward()
        gradients.append(rig.role.learner.own.tensors[1])
    assert gradients[0].any() and torch.equal(*gradients) == (cutout > 0)


def test_cutout_hides_recorded_screens_and_leaves_the_recordings_whole(demos):
    replay = rig_with(demos, cutout=0.9).algorithm._demos
    cue = 12 * 12
    assert np.count_nonzero(np.asarray(replay.draw(200, 1).observations)[:, -1] == 255) < 0.2 * cue * 200
    assert np.count_nonzero(np.asarray(replay.draw(200, 1).next_observations)[:, -1] == 255) == cue * 200


@pytest.mark.parametrize(
    ("given", "mixture"),
    [
        ({"demos": {"path": "demos"}}, "0.92:0.002:0.002:1-0.08:0.5:0.002:200000"),
        ({"demos": {"path": "demos"}, "exploration": {"mixture": "1:1:0:9"}}, "1:1:0:9"),
        ({"demos": {"path": "demos", "pretraining": 0}}, "0.92:1:0.002:40k-0.08:0.5:0.002:200k"),
        ({}, "0.92:1:0.002:40k-0.08:0.5:0.002:200k"),
    ],
)
def test_most_actors_of_a_pretrained_fast_start_at_the_final_epsilon(given, mixture, monkeypatch):
    monkeypatch.setattr("stampede.training.resolve._can_give_tiles", lambda path: True)
    layers = [{"env": "pong", **given}]
    assert resolve(layers, inherited=inherited_settings(resolve(layers))).exploration.mixture == mixture


@pytest.mark.parametrize(("temperature", "cutout"), [(0, 0), (0.1, 0), (0.3, 0.35)])
def test_the_compiled_gradient_equals_that_of_the_loss_and_holds_the_margin(demos, temperature, cutout):
    gradients = []
    for method, weight in ("updates", 2), ("losses", 2), ("updates", 0):
        rig = rig_with(demos, margin_weight=weight, temperature=temperature, cutout=cutout)
        for loss in filter(None, getattr(rig.algorithm, method)(rig.collect())):
            loss.backward()
        gradients.append(rig.role.learner.own.tensors[1])
    compiled, expected, without = gradients
    assert (compiled - expected).norm() < 1e-5 * expected.norm() < 1e-4 * (without - expected).norm()


def test_recorded_rewards_are_clipped_beside_a_bonus(demos):
    class Bonus(DQN):
        def bonus(self, rollout):
            return np.zeros(rollout.rewards.shape)

    sums = []
    for hooks in Hooks(), Hooks(algorithm=Bonus):
        algorithm = rig_with(demos, hooks=hooks).algorithm
        sums.append(algorithm.n_step(algorithm._demos.draw(16, 5))[0])
    assert sums[0].any() and sums[1] == pytest.approx(sums[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "runtime", "network"),
    [
        ("fast-gray", "hogwild", {}),
        ("rainbow", "batched", {"atoms": 5}),
        ("iqn", "local", {"cosines": 4, "acting_quantiles": 4}),
    ],
)
def test_pretraining_teaches_the_recorded_actions(demos, preset, runtime, network):
    settings = {**SMALL, "network": SMALL["network"] | network, "rollout": 16, "replay.capacity": 1000}
    settings["algorithm"] = SMALL["algorithm"] | ({"samples": 4, "target_samples": 4} if preset == "iqn" else {})
    settings |= {"optimizer": {"name": "adam", "lr": 3e-3, "average": 0, "pool": 1}}
    settings |= {"demos": {"pretraining": 2500, "margin_weight": 1, "hold_keys": False}}
    run = train("breakout", preset, settings, demos=demos, runtime=runtime, workers=1, steps=128)
    unseen = cued_game(99)
    stacks = unseen.frames[np.arange(57)[:, None] + np.arange(4)]
    assert np.mean(stampede.load_policy(run).act(stacks, greedy=True) == unseen.actions[3:]) > 0.9
    assert int(rows(run.path / "metrics.csv")[-1]["demo_step_count"]) == 160 * 16


def test_demonstrations_that_cannot_be_used_are_refused(demos, capsys):
    slow = write_dataset("slow", [cued_game(0)], skip=3)
    assert_refused(capsys, "holds games of 'breakout', not of 'pong'", "train", "pong", "--demos", demos)
    assert_refused(capsys, "atari.skip=3", "train", "breakout", "--demos", slow)
    assert_refused(capsys, "Try --preset fast", "train", "breakout", "--preset", "pqn", "--demos", demos)


def test_a_fading_share_leaves_no_buffer_behind_for_each_batch_size(demos, monkeypatch):
    monkeypatch.setattr("stampede.algorithms.dqfd._SHARE", 0.9)
    rig = rig_with(demos, until=160)
    shares = {batch.recorded for _ in range(8) for batch in rig.algorithm._batches(rig.collect())}
    assert len(shares) == 8
    assert len(rig.shared.replay._batches) == 2


@pytest.mark.parametrize(
    ("preset", "settings", "ignored"),
    [("dqn-fast", SMALL, "demos.warmup"), ("a3c-tb", {"actors": 2}, "demos.margin")],
)
def test_the_other_kind_of_algorithms_demos_settings_are_refused(demos, preset, settings, ignored):
    settings = {**settings, "demos": {"warmup": 7, "margin": 0.5, "pretraining": 500}}
    with pytest.raises(stampede.InputError, match=f"'{ignored}' would have no effect"):
        stampede.train("breakout", preset=preset, settings=settings, demos=demos, runtime="local", steps=16)
