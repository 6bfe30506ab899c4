"""The run folder, its logs, and evaluation."""

import shutil
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from harness import FIXTURES, Rig, random_frames, rows, train
from probes import Counting, Delayed, greedy_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stampede
from stampede import InputError
from stampede.storage.folder import RunFolder, read_config
from stampede.storage.policy_files import save_policy
from stampede.training.resolve import resolve


def test_the_folder(pong_run):
    names = {path.name for path in pong_run.path.iterdir()}
    assert names >= {"config.toml", "metrics.csv", "games.csv", "policy.safetensors", "best.safetensors", "checkpoints"}
    last = rows(pong_run.path / "metrics.csv")[-1]
    assert (int(last["steps"]), int(last["frames"])) == (pong_run.steps, pong_run.frames) == (200, 800)


def test_the_config_repeats_the_run(pong_run):
    again = stampede.train(config=pong_run.path / "config.toml", progress=False)
    weights = [stampede.load_policy(run).network.state_dict() for run in (pong_run, again)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (again.path / "config.toml").read_text() == (pong_run.path / "config.toml").read_text()


def test_tensorboard_events_match_the_table():
    run = train(Counting, "a2c", {"log.every": 160, "checkpoints.steps": 160}, steps=480)
    stampede.resume(run, checkpoint="160", env=Counting, progress=False)
    scores = [(event.step, event.value) for event in EventAccumulator(str(run.path)).Reload().Scalars("score")]
    assert scores == [(int(row["steps"]), float(row["score"])) for row in rows(run.path / "metrics.csv")]
    assert scores == [(160, 6), (320, 6), (480, 6)]


def test_scores_are_whole_games_and_unclipped(monkeypatch):
    rig = Rig("space_invaders", "a2c", {"actors": 1, "rollout": 100})
    rewards = []
    terminals = 0
    while len(rig.messages) < 2:
        rollout = rig.collect()
        rewards += rollout.rewards[:, 0].tolist()
        terminals += rollout.terminated.sum()
    (game,) = rig.messages[1].games
    assert terminals == 3
    assert game.score == sum(rewards[: game.length]) > np.count_nonzero(rewards)


def test_workers_play_different_games():
    rig = Rig(Delayed, "a3c", {"workers": 2, "actors": 4, "rollout": 60})
    rollouts = [rig.collect(worker) for worker in (0, 1)]
    assert len({rollout.observations[::3, actor].tobytes() for rollout in rollouts for actor in (0, 1)}) == 4
    assert (rollouts[0].actions != rollouts[1].actions).mean() > 0.5


@pytest.mark.parametrize(("actors", "games"), [(2, 10), (16, 16)])
def test_until_score_waits_for_a_full_window(actors, games):
    run = train(Counting, "a2c", {"actors": actors, "rollout": 3}, until_score=6)
    assert (run.stopped_by, run.games, run.score) == ("score", games, 6)


def test_an_unreachable_score_ends_with_the_learning_rate():
    assert train(Counting, "a2c", {"horizon": 800}, until_score=7).stopped_by == "steps"


@pytest.mark.slow
def test_evaluation_beside_training_changes_nothing_and_keeps_the_best():
    settings = {"replay.warmup": 100, "exploration.mixture": "1:1:0.1:500", "algorithm.target_every": 100}
    plain = train(Delayed, "fast", settings, runtime="local", steps=4500)
    run = train(Delayed, "fast", {**settings, "evaluation.every": 1100}, runtime="local", steps=4500)
    weights = [stampede.load_policy(each).network.state_dict() for each in (plain, run)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (run.steps, run.games) == (plain.steps, plain.games)
    evaluations = rows(run.path / "evaluations.csv")
    best = stampede.load_policy(run.path / "best.safetensors")
    assert int(evaluations[-1]["steps"]) == run.steps
    assert best.card.score == max(float(row["mean"]) for row in evaluations) == 1
    assert greedy_score(best, Delayed()) == 1


def test_dqn_writes_its_two_logs_across_a_resume():
    settings = {"log.epoch": 400, "log.every": 200, "evaluation.every": 400, "evaluation.steps": 30}
    run = train(Counting, "dqn-nips", {**settings, "replay.capacity": 1000, "batched.queue": 1}, workers=2, steps=500)
    run = stampede.resume(run, steps=900, env=Counting, progress=False)
    training = rows(run.path / "train.csv")
    evaluation = rows(run.path / "eval.csv")
    for log in training, evaluation:
        assert list(log[0]) == ["step", "epoch", "train_cnt", "avg_reward", "avg_q", "epsilon", "time"]
        assert all(int(row["epoch"]) == int(row["step"]) // 400 and float(row["avg_q"]) for row in log)
        assert {row["avg_reward"] for row in log} <= {"6", ""}
    assert [(row["step"], row["epsilon"]) for row in evaluation] == [("400", "0.05"), ("800", "0.05")]
    assert training[-1]["step"] == "800"
    assert 0 < int(training[-1]["train_cnt"]) <= run.updates


def test_evaluate(pong_run):
    result = stampede.evaluate(pong_run, games=2, protocol="machado", epsilon=1)
    assert (result.games, result.truncated, result.mean) == (2, 0, sum(result.scores) / 2)
    assert all(-21 <= score <= -17 for score in result.scores)
    assert (result.protocol, result.rules["sticky"]) == ("machado+action_set=minimal", 0.25)
    assert "greedy, ε=1; trained on 800 frames" in str(result)
    assert result.human_normalised == pytest.approx((result.mean + 20.7) / 35.3)
    assert "Warning: The human and random scores are under protocol classic" in str(result)


def test_the_number_of_processes_changes_no_score(probe_run):
    alone, together = (stampede.evaluate(probe_run, 30, env=Delayed, workers=workers) for workers in (1, 2))
    assert alone == together
    assert len({tuple(alone.scores[begin : begin + 4]) for begin in range(0, 28, 4)}) > 1


def test_a_step_budget_counts_whole_games_and_at_least_one(probe_run):
    assert [stampede.evaluate(probe_run, steps=steps, env=Delayed).games for steps in (1, 30, "32")] == [1, 10, 10]


def test_evaluation_is_seeded_and_has_an_interval(probe_run):
    first, same, other = (stampede.evaluate(probe_run, 200, env=Delayed, seed=seed) for seed in (1, 1, 2))
    assert first.scores == same.scores != other.scores
    half_width = 1.96 * np.std(first.scores) / 200**0.5
    assert first.ci95 == pytest.approx((first.mean - half_width, first.mean + half_width), abs=0.03)


def test_a_breakout_policy_that_never_fires_is_truncated():
    run = train("breakout", "a2c", {"actors": 1, "atari.frame_cap": 400, "network.trunk": "nips"}, steps=5)
    policy = stampede.load_policy(run)
    policy.network.scores.bias.data[0] = 100
    result = stampede.evaluate(policy, games=2)
    assert (result.scores, result.truncated) == ([0, 0], 2)


def test_a_loaded_policy_heeds_changes_to_its_network(pong_run):
    policy = stampede.load_policy(pong_run)
    frames = random_frames("pong", 40)
    actions = [policy.act(frame, greedy=True) for frame in frames]
    assert actions == policy.network(torch.from_numpy(frames)).scores.argmax(1).tolist()
    policy.network.scores.bias.data[(actions[0] + 1) % 6] = 100
    assert policy.act(frames[0], greedy=True) == (actions[0] + 1) % 6


def test_a_policy_file_stands_alone_and_plays_in_gymnasium(pong_run, monkeypatch):
    shutil.copy(pong_run.path / "policy.safetensors", "alone.safetensors")
    monkeypatch.setattr(torch, "load", None)
    policy = stampede.load_policy("alone.safetensors")
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4"))
    observation, _ = gymnasium.wrappers.FrameStackObservation(env, 4).reset(seed=0)
    expected = policy.network(torch.from_numpy(observation[None])).scores.argmax().item()
    assert policy.act(observation, greedy=True) == expected
    with pytest.raises(InputError, match=r"\(4, 84, 84\)"):
        policy.act(np.zeros((210, 160, 3), np.uint8))
    with pytest.raises(InputError, match="trained on 'pong', not on 'breakout'"):
        stampede.evaluate(policy, env="breakout")


def test_a_file_never_causes_an_import(probe_run):
    Path("trap.py").write_text("open('imported', 'w').close()")
    policy = stampede.load_policy(probe_run)
    interface = policy.card.interface.model_copy(update={"name": "trap:make"})
    save_policy(
        Path("policy.safetensors"),
        policy.card.model_copy(update={"interface": interface}),
        policy.network.state_arrays(),
    )
    Path("config.toml").write_text((probe_run.path / "config.toml").read_text().replace("probes:Delayed", "trap:make"))
    for call in (
        lambda: stampede.evaluate("."),
        lambda: stampede.resume("."),
        lambda: stampede.train(config="config.toml"),
    ):
        with pytest.raises(InputError, match="never causes an import"):
            call()
    assert not Path("imported").exists()
    assert stampede.evaluate("policy.safetensors", 3, env="probes:Delayed").games == 3
    with pytest.raises(InputError, match="made for shape"):
        stampede.evaluate("policy.safetensors", env=Counting)


def test_two_commands_cannot_write_one_run(probe_run):
    shutil.copytree(probe_run.path, "run")
    holder = RunFolder(Path("run"))
    with pytest.raises(InputError, match="Another command"):
        stampede.resume("run", steps=800, env=Delayed)
    holder.close()
    assert stampede.resume("run", steps=800, env=Delayed, progress=False).steps == 800


def test_a_run_of_format_1_opens_whole():
    shutil.copytree(FIXTURES / "format-1", "run")
    assert tomllib.loads(Path("run/config.toml").read_text())["format"] == 1
    assert greedy_score(stampede.load_policy("run"), Delayed()) == 1
    before = rows("run/metrics.csv")
    run = stampede.resume("run", steps=int(before[-1]["steps"]) + 32, env=Delayed, progress=False)
    assert run.updates > int(before[-1]["updates"])  # which takes the stored replay
    assert rows("run/metrics.csv")[:-1] == before
    assert greedy_score(stampede.load_policy("run"), Delayed()) == 1


def test_a_config_of_format_1_takes_no_newer_setting_from_its_preset():
    config = resolve([read_config(FIXTURES / "format-1" / "config.toml")])
    assert config.preset == "fast-gym"
    assert (config.optimizer.pool, config.network.still_weight) == (1, 1)
    assert (config.optimizer.lr_scale, config.optimizer.weight_decay, config.returns.gamma) == (1, 0, 0.99)
    assert not config.algorithm.get("busy_share")
    assert config.algorithm.get("target_span", 1) == 1


def test_a_policy_of_fast_brings_its_own_network_to_a_new_run():
    earlier = {"network.trunk": "nips", "network.units": 16, "network.still_weight": 1, "actors": 1}
    first = train("pong", "fast-gray", earlier, runtime="local", steps=8, seed=1)
    second = stampede.train("pong", init=first, settings={"actors": 1}, runtime="local", steps=8, progress=False)
    weights = [stampede.load_policy(run).network.state_dict() for run in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_an_atari_policy_of_format_1_computes_the_same_scores():
    network = stampede.load_policy(FIXTURES / "format-1-pong.safetensors").network
    observation = (np.arange(4 * 32 * 32) % 251).astype(np.uint8).reshape(1, 4, 32, 32)
    expected = [0.09887, 0.0195, -0.07598, -0.1549, -0.17128, -0.11325]
    assert network.predict(observation)[0][0] == pytest.approx(expected, abs=1e-4)
