"""Every command of the tutorial and every cell of its notebook runs, in its order, on a tiny budget."""

import re
import shlex
import tomllib
from pathlib import Path

import nbformat
import pytest
from harness import ROOT, command, rows
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
TINY = {
    "train": "--runtime local --set actors=1 --set replay.warmup=100 --set atari.frame_cap=200",
    "eval": "--workers 1 --set atari.frame_cap=100",
    "watch": "--steps 3 --speed 100",
}


def shrunk(line):
    """Thousands of steps become steps, and games become one short game."""
    line = re.sub(r"(--steps \d+)k", r"\1", line)
    line = re.sub(r"--games \d+", "--games 1", line)
    program, name, *rest = shlex.split(line, comments=True)
    assert program == "stampede"
    return [name, *rest, *TINY.get(name, "").split()]


def test_every_command_runs(capsys, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert {kind for kind, _ in blocks} == {"sh"}
    for line in "".join(text for kind, text in blocks if kind == "sh").splitlines():
        assert command(*shrunk(line)) == 0, line
    said = capsys.readouterr()
    assert re.search(r"score \S+ \(-?\d+% of human\)  [\d,]+ steps  [\d,]+ steps/s  \d+ games  \d+:\d\d", said.err)
    assert "pong: mean score" in said.out
    assert int(rows("runs/first/metrics.csv")[-1]["steps"]) >= 600
    assert tomllib.loads(Path("runs/gentle/config.toml").read_text())["optimizer"]["lr"] == 3e-4
    assert {path.name for path in Path().glob("*.*")} == {"pong.gif", "frames.png", "curve.png", "compare.png"}


def test_the_notebook_runs_in_a_kernel_and_its_results_show_themselves():
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", 4)
    budget, *cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    tiny = {"runtime": "local", "actors": 1, "replay.warmup": 20, "atari.frame_cap": 100, "log.every": 20}
    budget.source += f"\nSTEPS = 160\nSETTINGS = {tiny | {'algorithm.batch': 8}}"
    NotebookClient(notebook, timeout=600, extra_arguments=["--HistoryManager.enabled=False"]).execute()
    shown = [[output.data["text/html"] for output in cell.outputs if "data" in output] for cell in cells]
    (live, run), (video,), (evaluation,), (second,), (scores,), (values,), (table,) = shown
    for progress in live, second:
        assert re.search(r"score \S+ \(-?\d+% of human\) .*<polyline", progress)
    assert "training score" in run
    assert video.startswith("<video")
    assert "per cent of human" in evaluation
    assert scores.startswith("<img") and values.startswith("<img")
    assert "td_error" in table
