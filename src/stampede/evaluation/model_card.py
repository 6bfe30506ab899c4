"""A policy as a folder for the Hugging Face Hub: its weights, its config, a video, and a model card with its score."""

import json
import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import tomli_w

from stampede.config.code import Code, names_code
from stampede.config.files import FILE_SETTINGS
from stampede.envs.process import borrowed_generators, seed_generators
from stampede.envs.task import Factory
from stampede.evaluation.api import evaluate, task_for
from stampede.evaluation.scenes import film_start
from stampede.evaluation.scores import Evaluation
from stampede.evaluation.video import check_can_write
from stampede.networks.engines import one_thread
from stampede.storage.folder import CONFIG, read_config
from stampede.storage.policy import Policy, player_of
from stampede.storage.policy_files import LATEST, PolicyCard
from stampede.storage.sources import hub_library
from stampede.util.errors import InputError
from stampede.util.files import rename

_VIDEO = "replay.mp4"  # the Hub shows a file of this name beside the card
_VIDEO_STEPS = 900


@dataclass(frozen=True)
class HubFolder:
    """The result of `export` for the Hub. It can stand for the folder's path."""

    path: str
    files: list[str]
    evaluation: Evaluation

    def __fspath__(self) -> str:
        return self.path

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        upload = f"hf upload USER/REPO {shlex.quote(self.path)} ."
        return f"{self.evaluation}\nWrote {self.path}: {', '.join(self.files)}.\nTo share it, run: {upload}"


def _text(value: Any) -> str:
    """So that Markdown shows it as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>|#&$~]", r"\\\g<0>", " ".join(str(value).split()))


def _header(card: PolicyCard, result: Evaluation) -> str:
    """The metadata by which the Hub lists a model and its score."""
    hub = hub_library("A folder for the Hub")
    score = hub.EvalResult(
        task_type="reinforcement-learning",
        dataset_type=result.env,
        dataset_name=result.env,
        dataset_config=result.protocol,
        metric_type="mean_reward",
        metric_value=f"{result.mean:.2f} +/- {np.std(result.scores):.2f}",
    )
    metadata = hub.ModelCardData(
        model_name=card.preset,
        library_name="stampede",
        pipeline_tag="reinforcement-learning",
        tags=["deep-reinforcement-learning", "reinforcement-learning", *["atari"] * bool(card.interface.atari)],
        eval_results=[score],
    )
    return f"---\n{metadata.to_yaml()}\n---"


def _model_card(card: PolicyCard, result: Evaluation, has_config: bool) -> str:
    facts = {**result.facts(), "preset": card.preset}
    paragraphs = [
        _header(card, result),
        f"# {_text(card.preset)} playing {_text(result.env)}",
        "An agent made with Stampede. Its score is the mean raw score of whole games.",
        "\n".join(["| | |", "|---|---|", *(f"| {name} | {_text(value)} |" for name, value in facts.items() if value)]),
        "With this repository's name in place of `USER/REPO`:",
        "```sh\nstampede watch hf://USER/REPO\nstampede eval hf://USER/REPO\n```",
        '```python\npolicy = stampede.load_policy("hf://USER/REPO")\n```',
    ]
    if has_config:
        paragraphs.append(f"`stampede train --config {CONFIG}` repeats its training.")
    if code := [
        name for name in (card.interface.name, card.network.module, *card.interface.wrappers) if names_code(name)
    ]:
        paragraphs.append(f"It needs code that is not in this repository: {_text(', '.join(code))}.")
    return "\n\n".join(paragraphs) + "\n"


def _shareable_config(file: Path) -> str:
    """Without the folders of this machine."""
    values = read_config(file)
    for table, key in FILE_SETTINGS:
        if values.get(table, {}).get(key):
            values[table][key] = PureWindowsPath(values[table][key]).name  # which splits at either slash
    values.pop("code", None)
    return tomli_w.dumps(values)


def write_hub_folder(
    policy: Policy,
    run: Path | None,
    out: Path,
    games: int | None,
    env: str | Factory | None,
    wrappers: Sequence[Code] | None,
) -> HubFolder:
    """It appears whole, or not at all. `run` is the folder that the policy came from."""
    hub_library("A folder for the Hub")
    check_can_write(".mp4")
    if out.exists():
        raise InputError(f"'{out}' already exists. Choose another --out.")
    card = policy.card
    task = task_for(policy, env, "", wrappers=wrappers)
    has_config = run is not None and (run / CONFIG).is_file()
    texts = {CONFIG: _shareable_config(run / CONFIG)} if run and has_config else {}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
        folder = Path(scratch, "folder")
        folder.mkdir()
        result = evaluate(policy, games, workers=0, env=env, wrappers=wrappers)
        texts["README.md"] = _model_card(card, result, has_config)
        texts["config.json"] = card.model_dump_json(indent=1)
        texts["results.json"] = json.dumps(result.as_dict(), indent=1)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        policy.save(folder / LATEST)
        agent = player_of(policy), card.steps
        with one_thread(), borrowed_generators():
            seed_generators(np.random.SeedSequence(0))
            for _ in film_start(agent, card.interface, task, card.selection, 0, folder / _VIDEO, _VIDEO_STEPS):
                pass
        rename(folder, out)
    return HubFolder(str(out), sorted(file.name for file in out.iterdir()), result)
