"""A report compares only what can be compared, and replaces only its own files."""

from pathlib import Path

import numpy as np
import pytest
from fake_runs import fake_study
from scipy.stats import trim_mean
from toys import quick

import stampede
from stampede import InputError
from stampede.config.atari import are_unlike
from stampede.evaluation.statistics import interquartile_mean, performance_profile
from stampede.studies.figures import Figures
from stampede.studies.latex import latex_table

OPTIONS = {"evaluation_games": 1, "progress": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    "budget", [{"steps": "1M"}, {"steps": None, "seconds": 1000}, {"steps": None, "until_score": 500}]
)
def test_a_run_that_was_cut_short_is_not_done(budget):
    quick("CartPole-v1", callback=lambda row: True, settings={"log.every": 64}, **budget)
    assert stampede.report("run", "paper", **OPTIONS).done == 0


def test_runs_of_other_lengths_or_ways_to_act_are_other_methods():
    quick("CartPole-v1", "runs/a")
    quick("CartPole-v1", "runs/b", seed=1, settings={"evaluation.epsilon": 0.5})
    quick("CartPole-v1", "runs/c", seed=2, steps=None, until_score=1)
    study = stampede.report("runs", "paper", **OPTIONS)
    assert study.done == len(study.methods) == 3


def test_a_game_weighs_the_same_however_many_seeds_it_has():
    for counts in (3, 1, 1), (1, 1, 5), (2, 7, 3):
        strata = [np.full(count, score) for count, score in zip(counts, (0.0, 1.0, 8.0), strict=True)]
        assert interquartile_mean(strata) == pytest.approx((0 + 4 * 1 + 8) / 6)
        assert performance_profile(strata, np.array([0.5]))[0].value == pytest.approx(2 / 3)


def test_the_iqm_is_rliables_with_equal_seeds_and_hides_no_nan():
    scores = np.random.default_rng(0).normal(size=(5, 3))
    assert interquartile_mean(list(scores)) == pytest.approx(trim_mean(scores, 0.25, None))
    scores[0, 0] = np.nan
    assert np.isnan(interquartile_mean(list(scores)))


def bold_rows(results):
    return [line.split()[0] for line in latex_table(results).splitlines() if "textbf" in line]


def test_a_winner_is_bold_only_among_equals():
    def score(trial):
        return "It failed." if (trial.game, trial.method, trial.seed) == ("pong", "a3c", 2) else len(trial.method)

    games = {"games": ["pong", "boxing"], "presets": ["fast", "a3c"], "seeds": 2}
    assert bold_rows(fake_study(score, "failed", **games)) == ["boxing"]
    assert not bold_rows(fake_study(lambda trial: 1, "published", published="dqn", **games))
    sticky = {"name": "sticky", "settings": {"atari.sticky": 0.25}}
    assert not bold_rows(fake_study(lambda trial: 1, "unlike", methods=[sticky], **games))


def test_protocols_are_alike_if_their_rules_are():
    assert not are_unlike(["classic", "atari100k", "dopamine+sticky=0.0+noops=30"])
    assert are_unlike(["classic", "atari100k+mode=1"])
    assert are_unlike(["gymnasium", "gymnasium+size=2"])
    assert stampede.evaluate("pong", 1, protocol="atari100k").warning is None


def test_a_study_says_before_it_trains_that_its_protocols_differ(monkeypatch, capsys):
    monkeypatch.setattr("stampede.studies.api.run_trials", lambda *_: print("training"))
    stampede.study(games="pong", methods={"a": "fast", "b": {"settings": {"atari.sticky": 0.25}}}, seeds=1)
    assert "unlike protocols" in capsys.readouterr().err


def test_a_method_cannot_pass_for_a_published_agent():
    with pytest.raises(InputError, match="like a published agent"):
        stampede.study(games="pong", methods={"DQN (published)": "fast"}, published="dqn")


def test_the_published_rainbow_is_said_to_be_another():
    results = fake_study(lambda trial: 1, games=["pong"], published="rainbow")
    assert "no noisy layers" in latex_table(results)
    assert "no noisy layers" in Figures(results).drawer("profiles").args[1]


@pytest.mark.parametrize("scores", [[-21, -20.9, -20.8], [-20.7, -20.7, 2000], [0, 10, 20]])
def test_a_profile_runs_from_all_runs_to_none(scores):
    results = fake_study(lambda trial: scores[trial.seed - 1], games=["pong"])
    (band,) = Figures(results).drawer("profiles").args[0].values()
    assert (band.estimates[0].value, band.estimates[-1].value) == (1, 0)
    assert len({each.value for each in band.estimates}) == len(set(scores)) + 1


@pytest.mark.slow
def test_a_study_picks_the_preset_that_train_picks():
    study = stampede.study(games="Pendulum-v1", seeds=1, steps=100, **OPTIONS)
    assert (study.done, study.methods) == (1, ["ppo-control"])
    with pytest.raises(InputError, match="picks one of a list"):
        stampede.study(games="Pendulum-v1", methods=["fast"], out="other")


def test_a_report_replaces_only_its_own_files():
    quick("CartPole-v1")
    Path("paper").mkdir()
    Path("paper/report.html").write_text("Mine")
    with pytest.raises(InputError, match="would replace"):
        stampede.report("run", "paper", **OPTIONS)
    Path("paper/report.html").rename("paper/mine.html")
    for name in "First", "Second":
        stampede.report("run", "paper", name=name, **OPTIONS)
    Path("paper/table.tex").write_text("Edited")
    with pytest.raises(InputError, match=r"table\.tex"):
        stampede.report("run", "paper", **OPTIONS)
    assert [Path("paper", name).read_text() for name in ("mine.html", "table.tex")] == ["Mine", "Edited"]


def test_new_seeds_do_not_join_runs_of_an_earlier_preset():
    fake_study(lambda trial: 1, games=["pong"], presets=["a3c-adam"], seeds=1)
    (config,) = Path("out").glob("runs/*/config.toml")
    config.write_text(config.read_text().replace("lr = 0.0001", "lr = 0.001"))
    keys = {"games": "pong", "methods": ["a3c-adam"], "steps": "1M", "out": "out", **OPTIONS}
    assert stampede.study(seeds=1, **keys).done == 1
    with pytest.raises(InputError, match=r"optimizer\.lr=0\.001, and new runs"):
        stampede.study(seeds=2, **keys)
