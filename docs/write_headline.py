"""Writes the tables of suite.py's results in benchmarks.md, and the README's figure: python docs/write_headline.py"""

import re
from statistics import median
from typing import Any

import numpy as np
from write_benchmarks import PAGE, cell, markdown, provenance, read_rows

from stampede.evaluation import published
from stampede.evaluation.scores import human_normalised
from stampede.evaluation.suites import WEIGHTS, suite_score
from stampede.viz.canvas import Target, drawing, method_style, published_style
from stampede.viz.curves import Curve, across_seeds

ROWS = "suite.jsonl"
COMMAND = "`suite.py run benchmarks/queue.toml`"
FIGURE = PAGE.parent / "images" / "atari-3.png"
MINUTES = 10
SCREEN_MINUTES = 2
LONG_MINUTES = 60
GAMES = list(WEIGHTS["atari-3"])
RECIPES = {"fast": "`fast`", "sb3-ppo": "Stable-Baselines3's PPO"}
PUBLISHED = ("DQN", 50_000_000), ("IQN", 2_500_000), ("IQN", 1_000_000), ("DQN", 1_000_000)
_BLOCK = re.compile(r"<!-- (finals|screens|hour): (\S+) -->\n.*?<!-- end -->", re.DOTALL)

Row = dict[str, Any]
Seeds = dict[int, list[Row]]  # each seed's rows, in the order of a suite's games


def seeds_of(recipe: str, rows: list[Row], suite: str) -> Seeds:
    """The seeds that have a run in every game."""
    runs = {(row["seed"], row["game"]): row for row in rows if row["recipe"] == recipe}
    seeds = sorted({seed for seed, _ in runs if all((seed, game) in runs for game in WEIGHTS[suite])})
    return {seed: [runs[seed, game] for game in WEIGHTS[suite]] for seed in seeds}


def rows_of(mode: str, minutes: float) -> list[Row]:
    return [row for row in read_rows(ROWS) if (row["mode"], row["budget"]) == (mode, minutes)]


def _suite_score(scores: list[float], suite: str) -> float:
    shares = [np.array([human_normalised(game, score)]) for game, score in zip(WEIGHTS[suite], scores, strict=True)]
    return 100 * float(suite_score(suite, shares))


def _steps(rows: list[Row]) -> str:
    steps = [row["steps"] / 1e6 for row in rows]
    return f"{min(steps):.2f}M to {max(steps):.2f}M"


def _headings(suite: str) -> list[str]:
    return ["Steps", *(cell(game, "code") for game in WEIGHTS[suite]), suite.title()]


def _line(agent: str, steps: str, scores: list[float], suite: str) -> list[str]:
    return [agent, steps, *(cell(score, ",.0f") for score in scores), cell(_suite_score(scores, suite), ".0f")]


def _our_lines(name: str, seeds: Seeds, suite: str) -> list[list[str]]:
    scores = {seed: [row["evaluation"] for row in rows] for seed, rows in seeds.items()}
    lines = [_line(f"{name}, seed {seed}", _steps(rows), scores[seed], suite) for seed, rows in seeds.items()]
    if len(seeds) > 1:
        middle = median(_suite_score(each, suite) for each in scores.values())
        lines.append([f"{name}, median", "", *[""] * len(WEIGHTS[suite]), cell(middle, ".0f")])
    return lines


def finals(suite: str) -> str:
    rows = rows_of("final", MINUTES)
    recipes = {name: seeds_of(recipe, rows, suite) for recipe, name in RECIPES.items()}
    lines = [line for name, seeds in recipes.items() for line in _our_lines(name, seeds, suite)]
    for agent, steps in PUBLISHED:
        scores = [published.score_at(agent, game, steps) for game in WEIGHTS[suite]]
        lines.append(_line(published.label(agent), f"{steps / 1e6:g}M", scores, suite))
    table = markdown(["Agent", *_headings(suite)], lines)
    shown = [row for seeds in recipes.values() for each in seeds.values() for row in each]
    minutes = [row["seconds"] / 60 for row in shown]
    clock = f"a run took {min(minutes):.0f} to {max(minutes):.0f} minutes by the clock"
    return f"{table}\n*{provenance(shown)}; {clock}.* {COMMAND}\n"


def screens(suite: str) -> str:
    rows = rows_of("screen", SCREEN_MINUTES)
    lines = []
    for recipe in dict.fromkeys(row["recipe"] for row in rows):
        for seed, runs in seeds_of(recipe, rows, suite).items():
            lines.append(_line(f"{recipe}, seed {seed}", _steps(runs), [run["second_half"] for run in runs], suite))
    return f"{markdown(['Recipe', *_headings(suite)], lines)}\n*{provenance(rows)}.* {COMMAND}\n"


def hour(game: str) -> str:
    """Every other point of the run's curve. Each point stands in the middle of the minutes that it averages."""
    (row,) = (row for row in rows_of("final", LONG_MINUTES) if (row["recipe"], row["game"]) == ("fast", game))
    half = LONG_MINUTES / len(row["gigabytes"]) / 2
    lines = []
    for (minute, score, games), gigabytes in list(zip(row["curve"], row["gigabytes"], strict=True))[1::2]:
        figures = cell(score, ",.0f"), cell(100 * human_normalised(game, score), ".0f"), cell(gigabytes, ".2f")
        lines.append([f"{minute - half:.0f} to {minute + half:.0f}", str(games), *figures])
    table = markdown(["Reference minutes", "Training games", "Their mean score", "HNS", "Memory, GB"], lines)
    return f"{table}\n*{provenance([row])}.* {COMMAND}\n"


def page() -> str:
    tables = {"finals": finals, "screens": screens, "hour": hour}

    def block(match: re.Match[str]) -> str:
        return f"<!-- {match[1]}: {match[2]} -->\n\n{tables[match[1]](match[2])}\n<!-- end -->"

    return _BLOCK.sub(block, PAGE.read_text(encoding="utf-8"))


def _draw_recipe(axes: Any, runs: list[Row], style: dict[str, Any]) -> Any:
    minutes, scores = across_seeds([Curve(*np.array(run["curve"]).T[:2]) for run in runs])
    axes.fill_between(minutes, scores.min(0), scores.max(0), color=style["color"], alpha=0.18, linewidth=0)
    axes.scatter([MINUTES] * len(runs), [run["evaluation"] for run in runs], color=style["color"], zorder=3)
    return axes.plot(minutes, scores.mean(0), linewidth=2, **style)[0]


def write_figure(rows: list[Row]) -> None:
    with drawing(Target(FIGURE, "png"), 11, 3.4) as canvas:
        for place, (game, axes) in enumerate(zip(GAMES, canvas.figure.subplots(1, len(GAMES)), strict=True)):
            for index, (recipe, name) in enumerate(RECIPES.items()):
                if runs := [each[place] for each in seeds_of(recipe, rows, "atari-3").values()]:
                    label = f"{name.strip('`')} ({len(runs)} seed{'s' * (len(runs) > 1)})"
                    canvas.lines[label] = _draw_recipe(axes, runs, method_style(index))
            for index, (agent, steps) in enumerate(PUBLISHED):
                line = axes.axhline(published.score_at(agent, game, steps), **published_style(index))
                canvas.lines[f"{agent} after {steps / 1e6:g}M steps"] = line
            axes.set(title=game, xlabel="reference minutes", ylabel="" if place else "score")
            axes.set(xlim=(0, None), ylim=(0, None))
            axes.yaxis.set_major_formatter("{x:,g}")
        canvas.legend_title = (
            "Curves are training scores, dots are 30 evaluation games, and dashes are published agents."
        )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    write_figure(rows_of("final", MINUTES))
