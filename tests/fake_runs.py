"""Run folders and studies with chosen scores, and a reader of reports."""

from html.parser import HTMLParser
from pathlib import Path

from stampede.config.files import as_toml
from stampede.config.tables import tidy
from stampede.evaluation.published import find_agents
from stampede.studies.api import results_of
from stampede.studies.design import Design
from stampede.studies.folder import StudyFolder
from stampede.studies.trials import trials_of
from stampede.training.resolve import resolve


def fake_run(folder, scores, settings=(), apart=1000):
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(as_toml(resolve([{"env": "pong", **tidy(dict(settings))}])))
    lines = [f"{apart * game},{4 * apart * game},{game},{score}\n" for game, score in enumerate(scores, 1)]
    (folder / "games.csv").write_text("steps,frames,seconds,score\n" + "".join(lines))
    return folder


def fake_study(score_of, out="out", **keys):
    """Each run's ten training games rise evenly to `score_of(trial)`. Text is a failure, and None an unbegun run."""
    design = Design.read({"steps": "1M", "evaluation_games": 1, **keys})
    trials = trials_of(design)
    folder = StudyFolder(Path(out), 1)
    folder.make()
    for trial in trials:
        score = score_of(trial)
        if isinstance(score, str):
            folder.write(trial, failure=score)
        elif score is not None:
            steps = trial.config.steps
            fake_run(folder.run(trial), [score * game / 10 for game in range(1, 11)], trial.settings, steps // 10)
            played = {"games": 1, "training_frames": 4 * steps, "protocol": "", "actions": "greedy", "truncated": 0}
            folder.write(trial, steps=steps, evaluation={**played, "mean": score})
    return results_of(design.name, trials, folder, find_agents(design.published))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.sources = []
        self.texts = []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)
