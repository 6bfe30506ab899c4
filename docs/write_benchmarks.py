"""Writes the tables of benchmarks.md from benchmarks/results: python docs/write_benchmarks.py"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

from stampede.evaluation.scores import human_normalised
from stampede.evaluation.suites import games_above_human, summary_measures

PAGE = Path(__file__).with_name("benchmarks.md")
RESULTS = PAGE.parents[1] / "benchmarks" / "results"
_BLOCK = re.compile(r"<!-- table: (\S+) -->\n.*?<!-- end -->", re.DOTALL)

# A column is a heading, a key of the rows, and a format: `code`, `text`, `k` for thousands, or one of Python's.
Column = tuple[str, str, str]
GAME = "Game", "game", "code"
PRESET = "Preset", "preset", "code"
SEED = "Seed", "seed", "d"
SECONDS = "Seconds", "seconds", ".0f"
STEP_TIMES = [GAME, ("µs a step", "ours", ".0f"), ("ale-py's", "ale", ".0f"), ("Ratio", "ratio", ".1f")]
SUITE_SCORES = [
    ("Steps", "steps", "k"),
    SECONDS,
    ("Score", "score", ",.0f"),
    ("Of human", "human_normalised", "z.0%"),
    ("DQN, 50M steps", "DQN", ",.0f"),
    ("Rainbow, 50M steps", "Rainbow", ",.0f"),
]
CLONE_SCORES = [
    ("`classic`, greedy", "classic_greedy", ",.0f"),
    ("`classic`, sampling", "classic_sample", ",.0f"),
    ("`dopamine`, greedy", "dopamine_greedy", ",.0f"),
    ("`dopamine`, sampling", "dopamine_sample", ",.0f"),
]
WITH_AND_WITHOUT = [
    ("Throughout, without", "without"),
    ("With", "with"),
    ("Last fifth, without", "last_without"),
    ("With", "last_with"),
]

TABLES: dict[str, list[Column]] = {
    "headline": [GAME, *SUITE_SCORES],
    "hour": [GAME, *SUITE_SCORES],
    "pong": [
        SEED,
        ("Steps", "steps", ",.0f"),
        SECONDS,
        ("Bare steps/s", "bare_steps_per_second", ",.0f"),
        ("Cost", "cost", "k"),
        ("Seconds to the first step", "startup_seconds", ".1f"),
    ],
    "scaling": [
        GAME,
        ("Workers", "workers", "d"),
        ("Steps/s", "steps_per_second", ",.0f"),
        ("Bare steps/s", "bare_steps_per_second", ",.0f"),
        ("GB", "gigabytes", ".1f"),
    ],
    "families": [PRESET, ("Steps to 18", "steps", "k"), SECONDS, ("Cost", "cost", "k")],
    "peers-ppo": [
        GAME,
        ("`async-ppo`", "ours", ",.0f"),
        ("On dense torch", "dense", ",.0f"),
        ("Stable-Baselines3", "sb3", ",.0f"),
        ("Sample Factory", "sample_factory", ",.0f"),
        ("With its `async_rl`", "sample_factory_async", ",.0f"),
        ("Ours ÷ the fastest peer", "ratio", ".1f"),
    ],
    "emulator-lockstep": [
        ("Games", "games", "d"),
        ("Frames of each", "frames", ","),
        ("Pairs of mode and difficulty", "variations", ","),
        ("Differences", "differences", "d"),
    ],
    "emulator-core": STEP_TIMES,
    "emulator-single": STEP_TIMES,
    "emulator-vector": [
        GAME,
        ("Our steps/s", "ours", ",.0f"),
        ("÷ ale-py's", "ale_ratio", ".1f"),
        ("÷ EnvPool's", "envpool_ratio", ".1f"),
    ],
    "emulator-start": [GAME, ("First", "first", ".1f"), ("Later", "later", ".2f"), ("ale-py", "ale", ".2f")],
    "emulator-training": [
        PRESET,
        GAME,
        ("Steps/s", "this", ",.0f"),
        ("On ale-py", "other", ",.0f"),
        ("Ratio", "speed_ratio", ".2f"),
    ],
    "cluster-pong": [
        ("Runtime", "runtime", "code"),
        ("Steps to 18", "steps_to_18", ","),
        ("Steps/s", "steps_per_second", ",.0f"),
        ("Staleness", "staleness", ".1f"),
        ("Bytes sent a step", "bytes_per_step", "k"),
    ],
    "clone-recipes": [("Recipe", "recipe", "code"), *CLONE_SCORES],
    "clone-fast": [SEED, *CLONE_SCORES],
    "replayed-demos-ms-pacman": [SEED, *((*column, ",.0f") for column in WITH_AND_WITHOUT)],
    "replayed-demos-pong": [SEED, *((*column, ".1f") for column in WITH_AND_WITHOUT)],
}
LAST_LINES: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "pong": ("Median", median),
    **dict.fromkeys(("replayed-demos-ms-pacman", "replayed-demos-pong"), ("Mean", fmean)),
}


def cell(value: Any, style: str) -> str:
    """A list is a mean, with its interval if it has one."""
    if value is None or value == math.inf:
        return "none"
    if isinstance(value, list):
        mean, *interval = (cell(each, style) for each in value)
        return f"{mean} ({' to '.join(interval)})" if interval else mean
    if style in ("text", "code"):
        return f"`{value}`" if style == "code" and " " not in value else value
    return (f"{value / 1000:,.0f}k" if style == "k" else format(value, style)).replace("-", "−")


def markdown(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(line)} |\n" for line in [headings, *lines])
    return "".join([head, "|---" * len(headings), "|\n", *body])


def _shown(name: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Long results are summed up."""
    if name == "emulator-lockstep":
        totals = {"variations": sum(row["variations"] for row in rows), "frames": min(row["frames"] for row in rows)}
        return [{"games": len(rows), "differences": sum(len(row["differences"]) for row in rows), **totals}]
    if name in ("emulator-core", "emulator-single", "emulator-vector"):
        *games, mean = rows
        games.sort(key=lambda row: row.get("ratio") or row["ale_ratio"])
        return [games[0], games[-1], mean]
    return rows


def _against_human(rows: list[dict[str, Any]]) -> str:
    """What `bench atari` prints at its end, for each agent on the games where it has a score."""
    lines = []
    for agent, key in {"`fast`": "score", "DQN, 50M steps": "DQN", "Rainbow, 50M steps": "Rainbow"}.items():
        scores = {row["game"]: human_normalised(row["game"], row[key]) for row in rows if row.get(key) is not None}
        measures = summary_measures(scores)
        shown = [cell(measures[name], ".0%") for name in ("median", "IQM", "median outside atari-12")]
        lines.append([agent, *shown, f"{games_above_human(scores)} of {len(scores)}"])
    return markdown(["Agent", "Median", "IQM", "Median outside `atari-12`", "Games above human"], lines)


def table(name: str, result: dict[str, Any]) -> str:
    columns = TABLES[name]
    rows = _shown(name, result["rows"])
    lines = [[cell(row[key], style) if key in row else "" for _, key, style in columns] for row in rows]
    if name in LAST_LINES:
        label, summary = LAST_LINES[name]
        # A run that never reached the score has no cost, and counts as the worst.
        values = {key: [math.inf if row[key] is None else row[key] for row in rows] for _, key, _ in columns}
        lines.append([label, *(cell(summary(values[key]), style) for _, key, style in columns[1:])])
    text = markdown([heading for heading, _, _ in columns], lines)
    if name == "headline":
        text = f"{_against_human(rows)}\n<details><summary>Every game</summary>\n\n{text}\n</details>\n"
    return f"{text}\n*{result['machine']}; commit {result['commit']}.* `{result['command']}`\n"


def page() -> str:
    def block(match: re.Match[str]) -> str:
        result = json.loads((RESULTS / f"{match[1]}.json").read_text(encoding="utf-8"))
        return f"<!-- table: {match[1]} -->\n\n{table(match[1], result)}\n<!-- end -->"

    return _BLOCK.sub(block, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
