"""Reports, figures and tables."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from fake_runs import Page, fake_study
from harness import assert_refused, command, rows

import stampede
from stampede import InputError
from stampede.evaluation.scores import human_normalised, random_and_human
from stampede.studies.figures import Figures
from stampede.studies.latex import escape, latex_table
from stampede.studies.report import write_report

METHODS = [{"name": "Ours & co_1"}, {"name": "base", "preset": "a2c"}]


def raw(game, share):
    random, human = random_and_human()[game]
    return random + share * (human - random)


@pytest.mark.slow
def test_the_report_pools_games_and_names_what_failed_or_cannot_be_read():
    shares = iter([0.0, 0.1, 0.2, 0.6, 9.0])
    results = fake_study(
        lambda trial: "The disk was full." if trial.slug == "breakout_fast_3" else raw(trial.game, next(shares)),
        games=["pong", "breakout"],
    )
    Path("out/runs/pong_fast_2/games.csv").write_text("steps,score\n1,lots\n")
    study = write_report(results, Path("out"))
    failure, unreadable = study.warnings
    assert failure == "fast on breakout, seed 3, failed: The disk was full."
    assert str(Path("out/runs/pong_fast_2/games.csv")) in unreadable
    assert {"30.0%", failure, unreadable} <= set(Page("out/report.html").texts)
    np.testing.assert_allclose(study.scores()["fast"], [[0, 0.1], [0.2, 0.6], [9, np.nan]], atol=1e-12)
    with np.load("out/scores.npz") as stored:
        assert (stored["methods"].tolist(), stored["games"].tolist()) == (["fast"], ["pong", "breakout"])
        np.testing.assert_equal(stored["raw"][0], study.scores(normalised=False)["fast"])
    pdfs = {file.stem: file.read_bytes() for file in Path("out/figures").iterdir()}
    assert pdfs.keys() == {"curves", "time", "aggregate", "profiles"}
    assert all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in pdfs.values())
    with pytest.raises(InputError, match="two or more methods"):
        study.figure("a.pdf", "improvement")


def test_a_suite_beside_published_agents_at_equal_steps():
    results = fake_study(
        lambda trial: raw(trial.game, 0.99 if trial.method != "base" else 0.09),
        games="atari-3", methods=METHODS, seeds=2, published=["iqn"], protocol="dopamine",
    )  # fmt: skip
    assert results.warnings == []
    total = 0.3706 + 0.5133 + 0.1015
    scores = [100 * each.value for each in results.summary["atari-3"].values()]
    assert scores == pytest.approx([100**total - 1, 10**total - 1, 60], abs=0.5)
    assert results.improvements == {("Ours & co_1", "base"): (1, pytest.approx((1, 1)))}
    table = latex_table(results.relabelled({"base": "[A2C]"})).splitlines()
    assert r"Game & Ours \& co\_1 & {[}A2C] & \shortstack[r]{IQN \\ (published)} \\" in table
    assert r"battle\_zone & \textbf{36,839.2} & 5,494.5 & 18,447.9 \\" in table
    bands = Figures(results)._aggregate
    assert [band.places[-1] for band in bands.values()] == [950_000] * 3  # the mean of the last two games
    expected = [human_normalised(game, 0.95 * raw(game, 0.09)) for game in results.games]
    assert bands["base"].estimates[-1].value == pytest.approx(scipy.stats.trim_mean(2 * expected, 0.25))


def test_what_makes_a_comparison_unfair_is_said():
    methods = [{"name": "long", "settings": {"steps": "2500k"}}, {"name": "short"}]
    results = fake_study(lambda trial: 1.0, games=["pong", "surround"], methods=methods, seeds=1, published="dqn")
    Path("out/runs/pong_short_1/metrics.csv").write_text("steps,updates\n5,0\n9,0\n")
    Path("out/runs/pong_long_1/metrics.csv").write_text("steps,updates\n5,0\n9,1\n")
    uneven, untrained, lacking, unlike = results.warnings
    assert "short on pong made no update" in untrained
    assert "unequal numbers of steps on pong, surround" in uneven
    assert lacking == "There are no published scores on surround."
    assert "under protocol dopamine and your runs under classic" in unlike
    assert (results.shared_games, results.scores("pong", "DQN (published)").tolist()) == (["pong"], [-4.9])
    assert all(f"% Warning: {warning}" in latex_table(results) for warning in results.warnings)


def test_text_stays_text_in_latex():
    assert escape("\\x{$1}\n~50% #a^b") == r"\textbackslash{}x\{\$1\} \textasciitilde{}50\% \#a\textasciicircum{}b"


def test_a_report_from_plain_runs_plays_each_policy_once(probe_run, capsys):
    shutil.copytree(probe_run.path, "runs/a")
    shutil.copytree(probe_run.path, "runs/b")
    assert_refused(capsys, "name it again with --env", "report", "runs", "--out", "paper")
    assert not Path("paper").exists()
    assert command("report", "runs", "--out", "paper", "--env", "probes:Delayed", "--label", "a2c=Ours") == 0
    output = capsys.readouterr()
    assert output.err.count("Playing 10 games") == 1
    assert "share a seed" in output.out
    expected = stampede.evaluate(probe_run.path, 10, env="probes:Delayed").mean
    assert [(row["method"], float(row["score"])) for row in rows("paper/results.csv")] == [("Ours", expected)] * 2
    Path("paper/report.html").write_text("Edited")
    assert_refused(capsys, "would replace", "report", "runs", "--out", "paper")


@pytest.mark.slow
def test_an_atari_100k_study_stands_beside_that_benchmarks_agents():
    design = {"games": ["pong", "breakout"], "presets": "der", "seeds": 2, "steps": "100k"}
    results = fake_study(lambda trial: 5.0 + trial.seed, published=["der", "drq", "spr"], **design)
    assert [results.scores("pong", label).tolist() for label in results.agents] == [[-19.3], [-9.1], [-5.4]]
    assert results.can_be_ranked(results.games)
    assert not [warning for warning in results.warnings if "ublished" in warning]
    write_report(results, Path("out"))
    text = "".join(Page("out/report.html").texts)
    assert "evaluation scores at equal steps, from Agarwal et al. (2021)" in text
    assert "Dopamine" not in text
    assert not stampede.plot("out", "curves.png", published="spr").warnings
