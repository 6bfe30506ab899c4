"""The example that goes from an idea to a paper's figure."""

import re
import runpy
from pathlib import Path

import pytest
from harness import ROOT, rows

import stampede

EXAMPLE = ROOT / "examples" / "paper.py"


@pytest.mark.slow
def test_the_paper_example_is_short_and_public_and_runs(monkeypatch):
    source = EXAMPLE.read_text()
    assert len(source.splitlines()) <= 40
    assert set(re.findall(r"(?:from|import) (stampede\S*)", source)) == {"stampede", "stampede.extend"}
    run_study = stampede.study
    settings = {"runtime": "local", "actors": 1, "replay.warmup": 100, "atari.frame_cap": 200}
    tiny = {"steps": 160, "evaluation_games": 1, "settings": settings}
    monkeypatch.setattr(stampede, "study", lambda **keys: run_study(**keys | tiny))
    study = runpy.run_path(str(EXAMPLE), run_name="__main__")["study"]
    assert (study.done, study.scores()["bounded"].shape) == (8, (2, 2))
    updates = [int(rows(file)[-1]["updates"]) for file in Path().glob("studies/bounded/runs/*/metrics.csv")]
    assert min(updates) > 0
    assert sum("BoundedDQN" in file.read_text() for file in Path().glob("studies/bounded/runs/*/config.toml")) == 4
    assert Path("paper/curves.pdf").read_bytes().startswith(b"%PDF")
    table = Path("paper/results.tex").read_text()
    assert all(
        text in table
        for text in ("(ours)", "Rainbow", f"{study.scores(normalised=False)['bounded'][:, 0].mean():,.1f}")
    )
