"""Writes the table and figures of reproductions.md from benchmarks/results: python docs/write_reproductions.py"""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from write_benchmarks import RESULTS, cell, markdown

from stampede.config.layers import preset_names
from stampede.evaluation import published
from stampede.viz.canvas import Target
from stampede.viz.curves import Curve, History
from stampede.viz.plots import draw

PAGE = Path(__file__).with_name("reproductions.md")
_BLOCK = re.compile(r"<!-- results -->\n.*?<!-- end -->", re.DOTALL)
_HEADINGS = "Preset", "Game", "Seeds", "Steps", "Last training games", "50 evaluation games"
# Stampede's own recipes and those for other environments have no paper's Atari score to meet.
_NOT_A_PAPERS = re.compile(r"fast|^async-ppo|^ppo-control$|^reinforce$")
_ELSEWHERE = {"der": "[four games](dqn.md#atari-100k)"}
_AGENTS = {"rainbow": "Rainbow", "iqn": "IQN"}
# Dopamine's DQN is drawn as a yardstick beside any preset that has no published agent of its own.
_YARDSTICK = "DQN"

Row = dict[str, Any]


def rows_by(key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in map(json.loads, (RESULTS / "reproductions.jsonl").read_text(encoding="utf-8").splitlines()):
        groups[row[key]].append(row)
    return groups


def _figure(game: str) -> str:
    return f"images/reproductions-{game.replace('_', '-')}.png"


def _line(preset: str, seeds: list[Row]) -> list[str]:
    """One seed shows the interval of its games, and several show the mean of their means."""
    evaluation = seeds[0]["evaluation"] if len(seeds) == 1 else fmean(row["evaluation"][0] for row in seeds)
    return [
        cell(preset, "code"),
        cell(seeds[0]["game"], "code"),
        cell(len(seeds), "d"),
        cell(fmean(row["steps"] for row in seeds), "k"),
        cell(fmean(row["last_games"] for row in seeds), ",.1f"),
        cell(evaluation, ",.1f"),
    ]


def results() -> str:
    runs = rows_by("name")
    lines = sorted((_line(*each) for each in runs.items()), key=lambda line: line[1])
    untried = [name for name in preset_names() if name not in runs and not _NOT_A_PAPERS.search(name)]
    lines += [[cell(name, "code"), _ELSEWHERE.get(name, "not run")] for name in sorted(untried)]
    games = rows_by("game")
    machines = ", ".join(sorted({row["machine"] for rows in games.values() for row in rows}))
    figures = "".join(f"![Training scores on {game}]({_figure(game)})\n" for game in sorted(games))
    return f"{markdown(_HEADINGS, lines)}\n*{machines}.* `benchmarks/reproductions.py PRESET`\n\n{figures}"


def page() -> str:
    return _BLOCK.sub(lambda _: f"<!-- results -->\n\n{results()}\n<!-- end -->", PAGE.read_text(encoding="utf-8"))


def write_figure(game: str, rows: list[Row]) -> None:
    methods = defaultdict(list)
    for row in rows:
        methods[row["name"]].append(History(game, row["protocol"], Curve(*np.array(row["curve"]).T)))
    agents = [_AGENTS.get(preset, _YARDSTICK) for preset in methods]
    labelled = {published.label(agent): agent for agent in agents}
    draw(methods, labelled, "steps", Target(PAGE.parent / _figure(game), "png"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    for game_and_rows in rows_by("game").items():
        write_figure(*game_and_rows)
