"""Pre-training, and the ways in which a run uses a policy or demonstrations."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import Rig, assert_refused, command, rows, train
from probes import Catch, Counting, Delayed, greedy_score
from recordings import cued_game, write_dataset

import stampede
from stampede import InputError
from stampede.algorithms.adviser import psi
from stampede.algorithms.demonstration import Demonstrator, demonstration_chance
from stampede.config.atari import Atari
from stampede.config.guidance import Advising, Cloning, Demonstrating, Transfer
from stampede.config.network import Network
from stampede.config.schema import Optimizer
from stampede.demos.cloning import Accuracy, Cloner, Decoder, Sampler, accuracy, hold_out
from stampede.demos.keys import hold_keys
from stampede.demos.loading import demo_buffer
from stampede.frames import FrameFormat
from stampede.networks.building import initial_network
from stampede.networks.spec import NetworkSpec
from stampede.networks.transfer import copy_layers
from stampede.ops.cutout import cut_out
from stampede.ops.returns import Bellman
from stampede.storage.policy_files import save_policy
from stampede.training.fitting import Fitting

RAW = {"network.input": "raw", "network.units": 64}  # the cued frames look nothing like the game's background


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("cued") / "demos", [cued_game(seed) for seed in range(5)])


@pytest.fixture(scope="module")
def clone(demos):
    settings = {**RAW, "check_every": 40, "patience": 2, "cutout": 0, "hold_keys": False}
    return stampede.pretrain(demos, demos.parent / "clone", settings=settings, progress=False)


def buffer_of(games):
    return demo_buffer(games, Atari(), FrameFormat((4, 84, 84), 4, False, np.zeros((1, 84, 84), np.uint8)))


def cloner(**settings):
    demos = buffer_of([cued_game(0)])
    network = initial_network(NetworkSpec(Network(units=64), "policy", (4, 84, 84), True, 4), 0)
    tools = Cloning(cutout=0, **settings), Optimizer(), Bellman(0.5), np.random.default_rng(0)
    return Cloner(network, demos, np.arange(60), *tools), network, demos


def test_a_clone_learns_the_cue_stops_early_and_plays(clone, capsys):
    assert (clone.stopped_by, len(clone.held_out_games)) == ("validation", 1)
    assert clone.accuracy > 0.95 > 0.75 > clone.commonest_action_accuracy
    policy = stampede.load_policy(clone)
    assert accuracy(policy.network, buffer_of([cued_game(99)]), np.arange(60)).plain > 0.95
    interface = policy.card.interface.model_copy(update={"atari": Atari(frame_cap=200)})
    save_policy(Path("brief"), policy.card.model_copy(update={"interface": interface}), policy.network.state_arrays())
    assert command("eval", "brief", "--games", 1, "--json") == 0
    assert json.loads(capsys.readouterr().out)["games"] == 1


def test_trials_pick_the_weights_and_the_way_of_acting(demos, monkeypatch):
    seen = []
    cut = []

    def trial(self, candidate, network, config, steps, seeds):
        seen.append((candidate.updates, candidate.selection.actions, steps, candidate.weights))
        # Update 12 is lucky at first, and update 16 is better in the end.
        is_first = not candidate.scores
        candidate.scores.append({12: 9 * is_first, 16: 5}.get(candidate.updates, candidate.updates / 100))

    monkeypatch.setattr(Fitting, "_trial", trial)
    monkeypatch.setattr("stampede.demos.cloning.cut_out", lambda frames, share, random: cut.append(share) or frames)
    settings = {**RAW, "updates": 20, "batch": 4, "play_steps": 2400, "hold_keys": False}
    clone = stampede.pretrain(demos, "clone", settings=settings, progress=False)
    assert [each[:2] for each in seen[:8]] == [*((n, "greedy") for n in range(8, 21, 2)), (20, "sample")]
    assert [each[2] for each in seen] == [100] * 8 + [200] * 4 + [400] * 2
    assert cut == [0.35] * 16
    policy = stampede.load_policy(clone)
    assert (clone.trial_score, clone.stopped_by, policy.card.selection.actions) == (5, "updates", "greedy")
    first_layer = policy.network.trunk.convolutions[0].weight.flatten()
    assert [torch.equal(first_layer, each[3][: len(first_layer)]) for each in seen[:8]] == [n == 4 for n in range(8)]


def test_trials_end_although_the_clone_never_serves(demos):
    never_fires = write_dataset("still", [replace(cued_game(0), actions=np.zeros(60, int))])
    settings = {**RAW, "updates": 20, "play_steps": 240, "validation": 0, "evaluation.actions": "greedy"}
    clone = stampede.pretrain(never_fires, "clone", settings=settings, progress=False)
    assert (clone.trial_score, clone.accuracy) == (0, None)


def test_cutout_shows_the_background_in_the_same_squares_of_every_frame():
    layout = FrameFormat((4, 84, 84), 4, False, np.full((1, 84, 84), 7, np.uint8))
    frames = layout.pack(np.full((200, 4, 84, 84), 99, np.uint8))
    images = cut_out(frames, 0.3, np.random.default_rng(0))
    assert set(np.unique(images)) == {7, 99} and (np.asarray(frames) == 99).all()
    assert np.mean(images == 7) == pytest.approx(0.3, abs=0.02)
    assert (images == images[:, :1]).all() and (images[0] != images[1]).any()


@pytest.mark.parametrize(
    ("game", "expected"), [("ms_pacman", [0, 2, 2, 3, 3, 0, 2, 2]), ("pong", [0, 2, 0, 3, 0, 0, 2, 0])]
)
def test_a_key_is_held_only_where_taps_last_and_never_into_the_next_game(game, expected):
    demos = buffer_of(
        [replace(cued_game(0, len(keys)), actions=np.array(keys)) for keys in ([0, 2, 0, 3, 0], [0, 2, 0])]
    )
    notes = []
    hold_keys(demos, game, Atari(), notes.append)
    assert demos["actions"].tolist() == expected
    assert len(notes) == (game == "ms_pacman")


def test_never_pressing_a_key_does_not_pass_for_accuracy():
    labels = np.repeat([0, 1, 2, 3], [140, 40, 19, 1])
    assert Accuracy.of(np.zeros(200), labels) == pytest.approx((1 / 3, 0.7))


def test_validation_holds_out_whole_games():
    demos = buffer_of([cued_game(seed) for seed in range(8)])
    training, held = hold_out(demos, 0.25, np.random.default_rng(0))
    assert (len(training), len(held)) == (360, 120)
    assert not set(demos["games"][training]) & set(demos["games"][held])
    with pytest.raises(InputError, match="validation=0"):
        hold_out(buffer_of([cued_game(0)]), 0.2, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("balance", "quotas", "weights"),
    [
        ("proportional", [27, 0, 3], [1, 1, 1]),
        ("equal", [15, 0, 15], [1, 1, 1]),
        ("weights", None, [100 / 273, 100 / 3, 100 / 33]),
    ],
)
def test_class_imbalance(balance, quotas, weights):
    labels = np.repeat([0, 2], [90, 10])
    random = np.random.default_rng(0)
    sampler = Sampler(np.arange(100), labels, 3, balance)
    counts = {tuple(np.bincount(labels[sampler.draw(30, random)], minlength=3)) for _ in range(20)}
    assert counts == {tuple(quotas)} if quotas else len(counts) > 1
    assert sampler.weights == pytest.approx(weights)


@pytest.mark.parametrize("by_advantage", [False, True])
def test_the_loss_against_a_transcription(by_advantage):
    trainer, network, demos = cloner(value_weight=0.01, weigh_by_advantage=by_advantage, balance="weights")
    steps = np.arange(20, 40)
    counts = np.bincount(demos["actions"])
    expected = 0
    for step, scores, value in zip(steps, *network.predict(demos.observations(steps))[:2], strict=True):
        action = demos["actions"][step]
        rewards = demos["rewards"][step : 30 if step < 30 else 60]
        error = rewards @ 0.5 ** np.arange(len(rewards)) - value
        weight = 60 / (4 * (counts[action] + 1)) * (max(error, 0) if by_advantage else 1)
        expected += (weight * (np.logaddexp.reduce(scores) - scores[action]) + 0.005 * error**2) / 20
    assert trainer.loss(steps).item() == pytest.approx(expected, rel=1e-4)


def test_l2_shrinks_weights_and_not_biases():
    trainer, network, _ = cloner()
    weight, bias = (parameter.detach().clone() for parameter in network.value.parameters())
    trainer.update()
    assert (network.value.weight.abs().sum() < weight.abs().sum()) and network.value.bias == bias


@pytest.mark.parametrize("settings", [{"trunk": "nips"}, {"trunk": "nature", "padding": "same"}], ids=str)
def test_the_decoder_mirrors_the_trunk(settings):
    trunk = initial_network(NetworkSpec(Network(**settings), "policy", (4, 86, 90), True, 4), 0).trunk
    assert Decoder(trunk)(torch.zeros(2, trunk.features)).shape == (2, 4, 86, 90)


def test_the_autoencoder_can_train_first_and_alone():
    trainer, network, _ = cloner(autoencoder_weight=1, autoencoder_first=20, l2=0, batch=4)
    head = network.scores.weight.clone()
    convolution = network.trunk.convolutions[0].weight.clone()
    losses = [trainer.update() for _ in range(20)]
    assert max(losses[-5:]) < 0.9 * losses[0]
    assert torch.equal(network.scores.weight, head) and not torch.equal(
        network.trunk.convolutions[0].weight, convolution
    )
    trainer.update()
    assert not torch.equal(network.scores.weight, head)


def test_pretrain_overwrites_nothing_and_names_bad_settings(demos, capsys):
    Path("taken").write_text("mine")
    assert_refused(capsys, "already exists", "pretrain", demos, "--out", "taken")
    assert_refused(capsys, "Did you mean 'balance'", "pretrain", demos, "--out", "new", "--set", "balanse=equal")
    assert_refused(capsys, "LSTM", "pretrain", demos, "--out", "new", "--preset", "a3c", "--set", "network.lstm=8")
    assert_refused(capsys, "not a Minari dataset", "pretrain", ".", "--out", "new")


@pytest.mark.parametrize(("depth", "copied"), [("conv1", 1), ("conv2", 2), ("dense", 4), ("all", 8)])
def test_transfer_depth(clone, depth, copied):
    rig = Rig(
        "breakout", "async-ppo", {**RAW, "actors": 1, "seed": 1, "transfer": {"policy": clone.path, "depth": depth}}
    )
    rig.role.learner.pull()
    given = dict(stampede.load_policy(clone).network.named_parameters())
    same = [torch.equal(parameter, given[name]) for name, parameter in rig.network.named_parameters()]
    assert same[:7] == ([True] * copied + [False] * 8)[:7]


@pytest.mark.parametrize(("largest", "expected"), [(0.15, 0.15), (4.0, 1.0)])
def test_a_clones_policy_is_never_made_more_certain(clone, largest, expected):
    source, network = (stampede.load_policy(clone).network for _ in range(2))
    for parameter in source.scores.parameters():
        parameter.data *= largest / parameter.abs().max().item()
    copy_layers(source, network, Transfer(), is_clone=True)
    assert [each.abs().max().item() for each in network.scores.parameters()] == pytest.approx([expected] * 2)


@pytest.mark.slow
def test_frozen_layers_reach_every_worker_and_never_change():
    source = train(Catch, "async-ppo", {"rollout": 8}, runtime="local", steps=64, seed=1)
    run = train(Catch, None, {"rollout": 8, "transfer.frozen": "convolutions"}, init=source, workers=2, steps=300)
    stampede.resume(run, steps=600, env=Catch, progress=False)
    before, after = (stampede.load_policy(each).network.state_dict() for each in (source, run))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {f"{layer}.{kind}" for layer in ("trunk.dense", "scores", "value") for kind in ("weight", "bias")}
    rig = Rig(Catch, "async-ppo", {"workers": 2, "transfer": {"policy": str(source.path), "frozen": "conv1"}})
    for learner in (worker.roles[0].learner for worker in rig.workers):
        learner.pull()
        assert torch.equal(learner.network.trunk.convolutions[0].weight, before["trunk.convolutions.0.weight"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pong", "--init"], "plays 'breakout', not 'pong'"),
        (["breakout", "--set", "network.input=foreground", "--init"], "network.input=raw"),
        (["breakout", "--preset", "a2c", "--init"], "does not fit"),
        (["breakout", "--preset", "lider", "--adviser"], "atari.size=84"),
        (["breakout", "--adviser"], "policy gradient"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(clone, arguments, cause, capsys):
    assert_refused(capsys, cause, "train", *arguments, clone.path, "--runtime", "local", "--steps", 1)


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("returns", [{"rewards": "clip"}, {"compress": "sqrt", "reward_constant": 2}], ids=str)
def test_demonstration_updates_have_the_actors_returns(finished, returns, monkeypatch):
    game = cued_game(0, steps=12, finished=finished)
    rig = Rig(
        "breakout",
        "a3c",
        {"actors": 1, "rollout": 12, "demos.path": str(write_dataset("demos", [game])), "returns": returns},
    )
    rollout = rig.collect()
    demonstrator = rig.find(Demonstrator)
    made = []
    rollout.rewards[:, 0] = game.rewards
    rollout.terminated[:, 0] = (np.arange(12) == 11) & finished
    last_value = rig.network.predict(game.frames[None, -4:])[1]
    monkeypatch.setattr(demonstrator._updater, "update", lambda *arguments: made.append(arguments))
    demonstrator.update(np.arange(12))
    ((observations, actions, given),) = made
    assert given == pytest.approx(rig.algorithm.returns(rollout, np.full((12, 1), last_value), 1.0)[:, 0], rel=1e-5)
    assert (actions == game.actions).all() and (np.asarray(observations)[:, -1] == game.frames[:-1]).all()


def test_the_chance_of_a_demonstration():
    chances = [demonstration_chance(Demonstrating(), steps) for steps in (0, 250_000, 999_999, 1_000_000)]
    assert chances == pytest.approx([1, 0.75, 1 / 30, 0])


@pytest.mark.parametrize(("runtime", "mixed_in"), [("local", True), ("batched", False)])
def test_demonstrations_as_a_warm_up_or_mixed_in(demos, runtime, mixed_in):
    settings = {"actors": 1, "rollout": 32, "demos.warmup": 100 * (not mixed_in), "demos.until": 10**6 * mixed_in}
    run = train("breakout", "async-ppo", settings, demos=demos, runtime=runtime, workers=1, steps=256)
    played = int(rows(run.path / "metrics.csv")[-1]["demo_step_count"])
    assert run.steps == 256 and (played > 0 if mixed_in else played == 100)


def always(env, action):
    """A policy file that is sure of one action."""
    policy = stampede.load_policy(train(env, "a2c", steps=1))
    with torch.no_grad():
        policy.network.scores.weight.zero_()
        policy.network.scores.bias[action] = 20
    save_policy(Path("adviser"), policy.card, policy.network.state_arrays())
    return "adviser"


def test_advice_ends_at_step_69075():
    assert psi(Advising(), 0) == 1 > psi(Advising(), 69_074) > psi(Advising(), 69_075) == 0


@pytest.mark.parametrize(
    ("action", "settings", "is_followed"),
    [(1, {}, True), (0, {}, True), (0, {"noop": False}, False), (1, {"decay": 0}, False)],
)
def test_advice(action, settings, is_followed):
    adviser = {"policy": always(Counting, action), "decay": 1 - 1e-12, **settings}
    rig = Rig(Counting, "a2c", {"actors": 4, "rollout": 10, "adviser": adviser})
    rollout = rig.collect()
    assert (rollout.actions == action).all() == is_followed
    assert rig.counters.metrics.counts()["advice_count"] == 40 * is_followed
    assert rig.counters.metrics.means()["adviser_confidence"] == pytest.approx(1)
    own = rollout.unroll(rig.network).scores.log_softmax(-1).detach().numpy()
    assert rollout.log_probabilities == pytest.approx(
        np.take_along_axis(own, rollout.actions[..., None], 2)[..., 0], abs=1e-5
    )


def test_shaping_carries_across_rollouts_resets_with_the_episode_and_changes_returns():
    adviser = {"policy": always(Delayed, 1), "decay": 1 - 1e-12, "shaping_factor": 1000}
    rig = Rig(Delayed, "a2c", {"actors": 1, "rollout": 4, "adviser": adviser, "returns.gamma": 1})
    first = 1 / 0.85
    later = 1 / 0.85 - 1
    assert rig.collect().bonuses[:, 0] == pytest.approx([first, later, 0, first])
    rollout = rig.collect()
    assert rollout.bonuses[:, 0] == pytest.approx([later, 0, first, later])
    assert rig.algorithm.returns(rollout, np.zeros((4, 1)), 1.0)[0, 0] == pytest.approx(later + rollout.rewards[1, 0])
    assert rig.counters.metrics.counts()["shaping_count"] == 6
    rewarded = Rig(Counting, "a2c", {"adviser.policy": always(Counting, 1)})
    assert not rewarded.collect().bonuses.any()
    unshaped = Rig(Delayed, "a2c", {"adviser.policy": always(Delayed, 1), "adviser.shaping_factor": 0})
    assert not unshaped.collect().bonuses.any()
    assert unshaped.counters.metrics.counts()["shaping_count"] == 0


def test_advice_acts_in_training_and_never_in_evaluation():
    expert = train(Delayed, "ppo", {"rollout": 32, "optimizer.lr": 3e-3, "optimizer.lr_scale": 1}, steps=6000)
    assert greedy_score(stampede.load_policy(expert), Delayed()) == 1
    settings = {"optimizer.lr": 1e-12, "adviser.decay": 1 - 1e-12, "evaluation": {"every": 400, "games": 100}}
    run = train(Delayed, "a2c", settings, adviser=expert, steps=400)
    assert run.score == 1
    assert float(rows(run.path / "evaluations.csv")[-1]["mean"]) < 0.2


def test_the_autoencoder_refuses_iqns_network():
    network = initial_network(NetworkSpec(Network(units=16, cosines=4), "q", (4, 84, 84), True, 4), 0)
    tools = Cloning(autoencoder_weight=1), Optimizer(), Bellman(0.5), np.random.default_rng(0)
    with pytest.raises(stampede.InputError, match="autoencoder_weight=0"):
        Cloner(network, buffer_of([cued_game(0)]), np.arange(60), *tools)
