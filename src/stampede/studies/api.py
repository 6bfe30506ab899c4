"""`study`, which trains runs and reports on them, and `report`, which does the second for any runs."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stampede.config.atari import games_to_evaluate
from stampede.config.code import Code, wrappers_given
from stampede.config.identity import difference
from stampede.evaluation import published as references
from stampede.runtimes.cluster.runtime import connected
from stampede.storage.checkpoints import Checkpoints
from stampede.studies.design import EVALUATION_GAMES, Design, read_design
from stampede.studies.folder import StudyFolder, read_record, write_record
from stampede.studies.report import PRINT_WIDTH, Study, report_folder, write_report
from stampede.studies.results import Result, Results, described
from stampede.studies.runner import TrialProcess, run_trials
from stampede.studies.trials import (
    Codes,
    OwnCode,
    Trial,
    check_can_start,
    identity_of,
    listed,
    slug,
    trials_of,
    without_state,
)
from stampede.training.resuming import check_saved
from stampede.util.errors import InputError, explaining_os_errors, require
from stampede.util.files import PathLike
from stampede.util.machine import usable_cores
from stampede.util.progress import open_progress
from stampede.viz.canvas import check_width, renaming
from stampede.viz.labels import RunInfo, as_scored, by_method, read_runs, study_record
from stampede.viz.plots import protocol_warnings


@explaining_os_errors()
def study(
    file: PathLike | None = None,
    *,
    games: Code | Sequence[Code] | None = None,
    methods: Mapping[str, str | Mapping[str, Any]] | Sequence[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    steps: int | str | None = None,
    seconds: float | None = None,
    until_score: float | None = None,
    protocol: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    evaluation_games: int | None = None,
    published: str | Sequence[str] | None = None,
    name: str | None = None,
    out: PathLike | None = None,
    cores: int | None = None,
    address: str | None = None,
    env: Codes = (),
    network: Codes = (),
    algorithm: Codes = (),
    wrapper: Codes = (),
    progress: bool = True,
) -> Study:
    """Train and evaluate every game, method and seed, and write a report.

    Called again, it goes on from where it stopped, and takes in any games, methods and seeds that were added.

    Args:
        file: the study, in TOML. The arguments from `games` to `name` replace its keys, or do without it.
        games: Atari games, suites such as `atari-3`, Gymnasium ids, or functions that make an environment.
        methods: by name, a preset or a dict with any of `preset`, `algorithm`, `network`, `settings` and `grid`.
            A list of presets will do too.
        seeds: a list, or a number N for 1 to N; 3 by default.
        steps: the budget of each run, with the two below; by default its preset's.
        seconds: as for `train`.
        until_score: as for `train`.
        protocol: as for `train`.
        settings: for every run, beneath each method's own. `wrappers` may hold classes and functions here.
        workers: processes in each run; 1 by default.
        evaluation_games: games that each run's last policy plays; 10 by default, or 100 under `atari100k`.
        published: agents to show beside yours, from `dqn`, `c51`, `rainbow`, `iqn`, `der`, `drq` and `spr`.
        name: the report's title.
        out: the study's folder; by default under `studies`, and named after the file or else the title.
        cores: how many processes may train at once; by default one for each usable core, or each of the cluster's.
        address: HOST:PORT of a Ray cluster's head, over whose machines the runs are spread.
        env: each environment that the file names as code, again. A file never causes an import.
        network: each such trunk, again.
        algorithm: each such algorithm, again.
        wrapper: each such wrapper, again.
        progress: whether to report on standard error.
    """
    if cores is not None and cores < 1:
        raise InputError(f"A study needs at least one core, not {cores}.")
    if file is None and games is None:
        raise InputError('Give a study file, or name the games, as in study(games=["pong"]).')
    own = OwnCode(file is None, env=env, network=network, algorithm=algorithm, wrapper=wrapper)
    keys: dict[str, Any] = {"seeds": seeds, "steps": steps, "seconds": seconds, "until_score": until_score}
    keys |= {"protocol": protocol, "workers": workers, "evaluation_games": evaluation_games}
    keys |= {"settings": _with_named_wrappers(settings, own, None)}
    keys |= {"published": published, "name": name}
    keys |= {} if games is None else {"games": [own.add("env", game) for game in listed(games)]}
    keys |= {} if methods is None else _method_keys(methods, own)
    keys = {key: value for key, value in keys.items() if value is not None}
    design = Design.read({"name": "study", **keys}) if file is None else read_design(Path(file), keys)
    agents = references.find_agents(design.published)
    trials = without_state(trials_of(design, own))
    renaming([*{trial.method for trial in trials}, *map(references.label, agents)], None)
    require("matplotlib", "plot", "A study's report")
    usual_folder = Path("studies", slug(design.name) if file is None else Path(file).stem)
    folder = StudyFolder(usual_folder if out is None else Path(out), design.evaluation_games)
    waiting = [trial for trial in trials if folder.evaluation(trial) is None]
    check_can_start([trial for trial in waiting if not folder.has_begun(trial)])
    note = open_progress(progress).note
    with contextlib.ExitStack() as cleanup:
        start, usable = _machines(waiting, address, cleanup)
        cleanup.enter_context(folder.opened(trials))
        report_folder(folder.path)
        for warning in _foreseen(trials, agents) if waiting else []:
            note(f"Warning: {warning}")
        note(f"{len(waiting)} of {len(trials)} runs to do. Their logs are in {folder.path / 'logs'}.")
        run_trials(waiting, folder, start, lambda: cores or usable(), note)
        return write_report(results_of(design.name, trials, folder, agents), folder.path)


def _with_named_wrappers(settings: Any, own: OwnCode, method: str | None) -> Any:
    if not isinstance(settings, Mapping) or "wrappers" not in settings:
        return settings
    return {**settings, "wrappers": [own.add("wrapper", each, method) for each in wrappers_given(settings["wrappers"])]}


def _method_keys(methods: Any, own: OwnCode) -> dict[str, Any]:
    """As a file would have them, with code by its name."""
    if not methods:
        raise InputError("A study needs at least one method.")
    if not isinstance(methods, Mapping):
        return {"presets": listed(methods), "methods": []}
    tables = []
    for name, given in methods.items():
        table = {"preset": given} if isinstance(given, str) else given
        if not isinstance(table, Mapping) or "name" in table:
            raise InputError(f"Give the method '{name}' as a preset, or as {{'preset': …, 'algorithm': …}}.")
        code = {role: own.add(role, table[role], name) for role in ("network", "algorithm") if table.get(role)}
        settings = _with_named_wrappers(table.get("settings", {}), own, name)
        tables.append({**table, **code, "settings": settings, "name": name})
    return {"presets": [], "methods": tables}


def _machines(trials: list[Trial], address: str | None, cleanup: contextlib.ExitStack) -> tuple[Any, Callable[[], int]]:
    """How a trial is started, and how many cores there are."""
    if address is None or not trials:
        return TrialProcess, usable_cores
    for trial in trials:
        if trial.config.runtime == "cluster":
            raise InputError(f"With --address each run has one machine, so {trial.method} cannot use runtime cluster.")
    cleanup.enter_context(connected(address, 0))
    from stampede.studies.cluster import RemoteTrial, check_cluster, cluster_cores

    check_cluster(trials)
    return RemoteTrial, cluster_cores


def _foreseen(trials: list[Trial], agents: list[str]) -> list[str]:
    """What will stand in the way of comparing scores, while there is time to change it."""
    found = protocol_warnings((trial.game, trial.config.protocol) for trial in trials)
    protocols = [trial.config.protocol for trial in trials if trial.config.atari]
    steps = [trial.config.steps for trial in trials if trial.config.steps]
    return found + references.caveats(agents, [trial.game for trial in trials], protocols, steps)


def results_of(title: str, trials: list[Trial], folder: StudyFolder, agents: list[str]) -> Results:
    runs = []
    for trial in trials:
        record = folder.read(trial)
        result = Result.of(trial.game, trial.method, trial.seed, folder.run(trial), trial.config)
        if evaluation := folder.evaluation(trial):
            runs.append(replace(result, steps=record["steps"], evaluation=evaluation))
        else:
            runs.append(replace(result, failure=record.get("failure")))
    settings = {trial.method: described(trial.settings) for trial in trials}
    return Results(title, runs, settings, {references.label(agent): agent for agent in agents})


def _recorded(run: RunInfo, method: str, games: int | None) -> tuple[Result, bool]:
    """The result that the run's study has, if any, and whether its policy has yet to be scored."""
    from stampede.storage.policy_files import LATEST, read_card

    result = Result.of(run.game, method, run.config.seed, run.path, run.config)
    folder = run.path.resolve()
    record = read_record(study_record(folder)) if folder.parent.name == "runs" else {}
    if (record and "evaluation" not in record) or not (folder / LATEST).exists():
        return replace(result, failure=record.get("failure")), False
    steps = read_card(run.path).steps
    if record and record["steps"] == steps and games in (None, record["evaluation"]["games"]):
        return replace(result, steps=steps, evaluation=record["evaluation"]), False
    return result, _has_finished(run, steps)


def _has_finished(run: RunInfo, steps: int) -> bool:
    """Only a checkpoint knows whether the time was up, or the score was reached."""
    config = run.config
    if config.has_spent(steps, 0):
        return True
    checkpoints = Checkpoints(run.path)
    newest = checkpoints.find(None) if config.seconds or config.until_score is not None else None
    state = newest and check_saved(newest, checkpoints.load(newest))
    return bool(state and (state["reached_score"] or config.has_spent(steps, state["seconds"])))


def _own_code(run: RunInfo, own: OwnCode) -> dict[str, Any]:
    code = own.to_play(run.config)
    if change := difference(run.config.code, identity_of(run.config, code) if code else []):
        raise InputError(f"'{run.path}' was trained with other code than this: {change}.")
    return code


def _scored(result: Result, games: int, code: dict[str, Any], folder: Path, note: Callable[[str], None]) -> Result:
    """Scores are kept under the policy's checksum, so that a second report plays no games."""
    from stampede.evaluation.api import evaluate
    from stampede.storage.policy import load_policy
    from stampede.storage.policy_files import policy_file

    checksum = hashlib.sha256(policy_file(result.path).read_bytes()).hexdigest()[:20]
    file = folder / f"{checksum}_{result.seed}_{games}.json"
    record = read_record(file)
    if "evaluation" not in record:
        note(f"Playing {games} game{'s' * (games > 1)} with {result.path}.")
        policy = load_policy(result.path, network=code.get("network"))
        evaluation = evaluate(
            policy, games, seed=result.seed, workers=0, env=code.get("env"), wrappers=code.get("wrappers")
        )
        record = {"settings": {}, "steps": policy.card.steps, "evaluation": evaluation.as_dict()}
        write_record(file, record)
    return replace(result, steps=record["steps"], evaluation=record["evaluation"])


def _description(runs: list[RunInfo]) -> str:
    config = runs[0].config
    return described(config.model_dump(include={"preset", "runtime", "workers", "algorithm"}))


@explaining_os_errors()
def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    name: str = "Report",
    published: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    width: float = PRINT_WIDTH,
    evaluation_games: int | None = None,
    env: Codes = (),
    network: Codes = (),
    wrapper: Codes = (),
    progress: bool = True,
) -> Study:
    """Write a study's report from any runs. Those that differ only in their seed are one method.

    Args:
        runs: run folders, or folders of them, such as a study's.
        out: the report's folder.
        name: its title.
        published: agents to show beside yours, from `dqn`, `c51`, `rainbow`, `iqn`, `der`, `drq` and `spr`.
        labels: what to call some of the methods, as in `{"fast": "Ours"}`.
        width: of the PDF figures, in inches.
        evaluation_games: games that each run's last policy plays. By default 10, or those that its study played.
        env: your own environments again, for runs that have to play. A file never causes an import.
        network: your own trunks again, likewise.
        wrapper: your wrappers again, likewise.
        progress: whether to report on standard error.
    """
    games = Design.read({"name": name, "games": "any", "evaluation_games": evaluation_games}).evaluation_games
    check_width(width)
    agents = {references.label(agent): agent for agent in references.find_agents(published)}
    require("matplotlib", "plot", "A report")
    folder = Path(out)
    report_folder(folder)
    found = read_runs(runs)
    methods = by_method([as_scored(run) for run in found])
    renaming([*methods, *agents], labels)
    own = OwnCode(env=env, network=network, wrapper=wrapper)
    results = []
    unscored = []
    for method, group in methods.items():
        for run in group:
            result, has_to_play = _recorded(run, method, games)
            if has_to_play:
                count = games or games_to_evaluate(run.config.atari, EVALUATION_GAMES)
                unscored.append((result, count, _own_code(run, own)))
            else:
                results.append(result)
    if unscored:
        (folder / "evaluations").mkdir(parents=True, exist_ok=True)
    note = open_progress(progress).note
    results += [_scored(*each, folder / "evaluations", note) for each in unscored]
    settings = {method: _description(group) for method, group in methods.items()}
    results.sort(key=lambda result: result.game)
    return write_report(Results(name, results, settings, agents).relabelled(labels), folder, width)
