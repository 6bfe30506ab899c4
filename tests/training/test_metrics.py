"""Rows of metrics: in checkpoints, in callbacks and in TensorBoard."""

import copy
import math
import pickle
import re

import pytest
import torch
from harness import ROOT, rows, train
from probes import Counting, Delayed
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import stampede
from stampede.runtimes.local import LocalGroup
from stampede.training.resuming import match_metrics
from stampede.util.counters import Metrics


def checkpoint_of(values, is_named):
    metrics = Metrics(1, list(values))
    for name, value in values.items():
        metrics.record(name, value)
    journal = {"last_row": {"sums": metrics.sums()}, "epoch": {"sums": metrics.sums()}}
    return {"tally": {"sums": metrics.sums()}, "journal": journal, **({"metrics": list(values)} if is_named else {})}


def means_after_resume(state, names):
    metrics = Metrics(1, names)
    match_metrics(state, metrics)
    metrics.set_elsewhere(state["tally"]["sums"])
    for part in state["journal"].values():
        assert metrics.means(since=part["sums"]) == dict.fromkeys(names)
    return metrics.means()


def test_a_checkpoints_metrics_are_matched_by_name():
    state = checkpoint_of({"a": 1, "gone": 2, "b": 3}, is_named=True)
    assert means_after_resume(state, ["b", "new", "a"]) == {"b": 3, "new": None, "a": 1}


def test_a_checkpoint_without_names_has_the_metrics_of_the_first_release():
    old = {"value_error": 1, "entropy": 2, "clipped_share": 3, "gradient_norm": 4}
    new = ["value_error", "approx_kl", "entropy", "clipped_share", "clip_fraction", "explained_variance"]
    new += ["gradient_norm"]
    assert means_after_resume(checkpoint_of(old, is_named=False), new) == dict.fromkeys(new) | old
    assert means_after_resume(checkpoint_of({"approx_kl": 5}, is_named=False), ["approx_kl"]) == {"approx_kl": 5}
    with pytest.raises(ValueError, match="do not fit"):
        means_after_resume(checkpoint_of(old, is_named=False), ["entropy"])


def test_a_value_that_is_no_number_spoils_no_mean():
    metrics = Metrics(1, ["a"])
    for value in 1, math.nan, math.inf, 3:
        metrics.record("a", value)
    assert metrics.means() == {"a": 2}


def test_a_row_lists_only_numbers_and_reads_a_missing_metric_as_none():
    seen = []
    train(Counting, "a2c", {"actors": 1, "rollout": 1, "log.every": 1}, steps=3, callback=seen.append)
    assert all(type(value) in (int, float) for row in seen for value in row.values())
    assert ["score" in row for row in seen] == [False, False, True]
    for row in seen[0], seen[0].copy(), copy.deepcopy(seen[0]), pickle.loads(pickle.dumps(seen[0])):
        assert (row["steps"], row["score"], row["evaluation_score"]) == (1, None, None)
        with pytest.raises(KeyError):
            row["scor"]
    with pytest.raises(stampede.InputError, match="inside the callback"):
        _ = seen[0].policy


@pytest.mark.parametrize(("runtime", "workers", "rollout"), [("local", 1, 7), ("local", 1, 128), ("hogwild", 2, 5)])
def test_rows_fall_on_every_multiple_of_the_interval(runtime, workers, rollout):
    seen = []
    settings = {"actors": 2, "rollout": rollout, "log.every": 100}
    run = train(Delayed, "a3c", settings, runtime=runtime, workers=workers, steps=1000, callback=seen.append)
    expected = sorted({*range(100, run.steps, 100), run.steps})
    assert [row["steps"] for row in seen] == [int(row["steps"]) for row in rows(run.path / "metrics.csv")] == expected
    assert all(row["entropy"] > 0 for row in seen if runtime == "local")
    for name in "seconds", "updates":
        assert [row[name] for row in seen] == sorted(row[name] for row in seen)
    assert seen[-1]["updates"] == run.updates


def test_workers_wait_at_the_next_row_while_a_callback_runs(monkeypatch):
    jobs = []
    start = LocalGroup.start
    monkeypatch.setattr(LocalGroup, "start", lambda group, job, *rest: jobs.append(job) or start(group, job, *rest))
    limits = []
    run = train(Delayed, "a2c", {"log.every": 160}, steps=400, callback=lambda _: limits.append(budget(jobs)))
    assert (limits, budget(jobs), run.steps) == ([320, 400, 400], 400, 400)


def budget(jobs):
    return jobs[0].counters.control.budget


def test_a_callback_gets_the_current_policy_and_changes_nothing():
    def look(row):
        policies.append(row.policy)
        stampede.evaluate(row.policy, 1, env=Delayed)

    def weights(policy):
        return policy.network.state_dict()

    policies = []
    train(Delayed, "a2c", {"log.every": 160}, steps=320, callback=look)
    assert [policy.card.steps for policy in policies] == [160, 320]
    for policy in policies:
        plain = train(Delayed, "a2c", steps=policy.card.steps)
        torch.testing.assert_close(weights(policy), weights(stampede.load_policy(plain)), rtol=0, atol=0)


def test_tensorboard_gets_the_settings():
    events = EventAccumulator(str(train(Delayed, "a2c", {"optimizer.lr": 0.25}, steps=80).path)).Reload()
    (text,) = events.Tensors("config/text_summary")
    assert b"    lr = 0.25\n" in text.tensor_proto.string_val[0]
    (content,) = events.PluginTagToContent("hparams").values()
    settings = parse_session_start_info_plugin_data(content).hparams
    assert (settings["optimizer.lr"].number_value, settings["preset"].string_value) == (0.25, "a2c")


def test_a_run_without_updates_says_so(capsys):
    run = stampede.train(Delayed, settings={"replay.warmup": 500}, runtime="local", steps=100)
    assert "0 updates, so it has learned nothing. Learning starts after 500 steps" in capsys.readouterr().err
    assert "0 updates" in str(run)
    assert "0 updates" not in str(stampede.resume(run, steps=2000, env=Delayed)) + capsys.readouterr().err


def test_a_run_without_updates_names_the_path_that_it_acted_by():
    assert stampede.train("pong", runtime="local", steps=1, progress=False).network_path == "sparse"
    assert stampede.train("CartPole-v1", runtime="local", steps=1, progress=False).network_path == "dense"


def test_the_page_describes_every_metric():
    code = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    listed = re.findall(r'^ *(?:metrics|METRICS\w*|columns) = (\(?".*)', code, re.MULTILINE)
    names = set(re.findall(r'"(\w+)"', "".join(listed))) | set(re.findall(r'\brecord\("(\w+)"', code))
    run = train(Delayed, "fast", runtime="local", steps=40)
    page = (ROOT / "docs" / "runs.md").read_text(encoding="utf-8")
    assert {"psi", "td_error", "staleness"} <= names
    assert not [name for name in [*names, *rows(run.path / "metrics.csv")[0]] if f"`{name}`" not in page]
