"""Writes the tables and figures of reproductions.md from benchmarks/results: python docs/write_reproductions.py"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from write_benchmarks import cell, markdown, provenance, read_rows

from stampede.evaluation import published
from stampede.evaluation.scores import human_normalised
from stampede.viz.canvas import Target
from stampede.viz.curves import Curve, History
from stampede.viz.plots import draw

PAGE = Path(__file__).with_name("reproductions.md")
_BLOCK = re.compile(r"<!-- results: (\S+) -->\n.*?<!-- end -->", re.DOTALL)
# Dopamine's DQN is drawn beside every preset, as a yardstick, where a game has no closer published agent.
_YARDSTICK = "DQN"

Row = dict[str, Any]


def rows_by_game() -> dict[str, list[Row]]:
    games = defaultdict(list)
    for row in read_rows("reproductions.jsonl"):
        games[row["game"]].append(row)
    return games


def _figure(game: str) -> str:
    return f"images/reproductions-{game.replace('_', '-')}.png"


def _agent(row: Row) -> str | None:
    """The published agent that a run can be compared with, step for step."""
    agents = {"dqn": "DQN", "rainbow": "Rainbow", "iqn": "IQN"}
    return agents.get(row["preset"]) if row["protocol"] == published.PROTOCOL else None


def _comparison(row: Row) -> dict[str, str]:
    game = row["game"]
    agent = _agent(row)
    score = agent and published.score_at(agent, game, row["steps"])
    if not score:
        return {}
    ours = row["second_half"], row["evaluation"][0]
    ratios = [human_normalised(game, each) / human_normalised(game, score) for each in ours]
    return {"Published": cell(score, ",.0f"), "HNS ÷ published": " and ".join(cell(ratio, ".2f") for ratio in ratios)}


def _cells(row: Row) -> dict[str, str]:
    style = ",.1f" if abs(row["last_games"]) < 100 else ",.0f"
    return {
        "Run": cell(row["name"], "code"),
        "Seed": cell(row["seed"], "d"),
        "Steps": cell(row["steps"], "k"),
        "Training, second half": cell(row["second_half"], style),
        "Last 10 training games": cell(row["last_games"], style),
        "50 evaluation games": cell(row["evaluation"], style),
        **_comparison(row),
    }


def results(game: str, rows: list[Row]) -> str:
    lines = [_cells(row) for row in rows]
    headings = list(max(lines, key=len))
    table = markdown(headings, ([line.get(heading, "") for heading in headings] for line in lines))
    commands = "\n".join(row["command"] for row in rows)
    figure = f"![Training scores on {game}, beside the published agents']({_figure(game)})"
    return f"{figure}\n\n{table}\n*{provenance(rows)}.*\n\n```\n{commands}\n```\n"


def page() -> str:
    games = rows_by_game()
    text = PAGE.read_text(encoding="utf-8")
    if missing := games.keys() - set(_BLOCK.findall(text)):
        raise SystemExit(f"Give {PAGE.name} a section with '<!-- results: {min(missing)} -->' and '<!-- end -->'.")
    return _BLOCK.sub(lambda at: f"<!-- results: {at[1]} -->\n\n{results(at[1], games[at[1]])}\n<!-- end -->", text)


def write_figure(game: str, rows: list[Row]) -> None:
    methods = defaultdict(list)
    for row in rows:
        methods[row["name"]].append(History(game, row["protocol"], Curve(*np.array(row["curve"]).T)))
    agents = [agent for agent in map(_agent, rows) if agent] or [_YARDSTICK]
    labelled = {published.label(agent): agent for agent in agents}
    draw(methods, labelled, "steps", Target(PAGE.parent / _figure(game), "png"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    for game_and_rows in rows_by_game().items():
        write_figure(*game_and_rows)
