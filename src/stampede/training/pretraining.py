"""`pretrain`: from recorded games to a policy file."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stampede.config.exploration import Selection
from stampede.config.guidance import Cloning
from stampede.config.schema import Config, Optimizer, Returns
from stampede.config.tables import tidy
from stampede.demos.cloning import Cloner, accuracy, hold_out
from stampede.demos.dataset import Dataset
from stampede.demos.keys import hold_keys
from stampede.demos.loading import load_demos
from stampede.envs.task import Task, median_image, unknown_environment
from stampede.kernels.compiler import on_first_compilation
from stampede.networks.building import initial_network
from stampede.networks.engines import one_thread
from stampede.ops.returns import Bellman
from stampede.storage.policy_files import PolicyCard, network_spec_for, save_policy
from stampede.training.fitting import Fitting
from stampede.training.resolve import resolve, with_algorithm
from stampede.training.unused import check_all_used, chosen_settings
from stampede.util.errors import InputError, explaining_os_errors, trying_to
from stampede.util.files import PathLike
from stampede.util.progress import COMPILING, open_progress
from stampede.util.signals import StopSignals

# With optimizer.name=rmsprop and optimizer.lr=7e-4, these are the papers' settings.
_OPTIMIZER = {"name": "adam", "lr": 1e-3, "alpha": 0.99, "epsilon": 1e-5, "initial_square": 1.0}
_TB = Returns(compress="sqrt", reward_constant=1.89)  # h(1 + k) ≈ 1
_AGENT_TABLES = "atari", "network", "evaluation"


@dataclass(frozen=True)
class Clone:
    """The result of `pretrain`. It can stand wherever a policy file's path can."""

    path: str
    preset: str
    updates: int
    seconds: float
    stopped_by: str  # "validation", "updates", "seconds" or "signal"
    held_out_games: list[int]
    accuracy: float | None  # on those games
    balanced_accuracy: float | None
    commonest_action_accuracy: float | None  # of always taking the training games' commonest action
    trial_score: float | None = None  # the best of several, so `evaluate` tends to give less

    def __fspath__(self) -> str:
        return self.path

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        text = f"Wrote {self.path} for preset {self.preset}, after {self.updates:,} updates in {self.seconds:.0f} s."
        if self.trial_score is not None:
            text += f"\nIts best trial scored {self.trial_score:,.1f}. `stampede eval` gives a fair score."
        if self.accuracy is None:
            return text
        return (
            f"{text}\nHeld-out accuracy {self.accuracy:.1%}, or {self.balanced_accuracy:.1%} with all actions weighed "
            f"alike. Always taking the commonest action gets {self.commonest_action_accuracy:.1%}."
        )


def _agent(demos: Path, preset: str, given: dict[str, Any]) -> Config:
    game = Dataset(demos).conditions.game
    config = resolve([{"env": game, "preset": preset, "demos": {"path": str(demos)}}, given])
    if config.atari is None:
        raise unknown_environment(game)
    if config.network.lstm:
        raise InputError("Cloning draws steps without their recurrent state. Choose a preset without an LSTM.")
    return config.changed(demos=config.demos.changed(path=""))


def _check_is_new(path: Path) -> None:
    with trying_to("write", path):
        if path.exists():
            raise InputError(f"'{path}' already exists. Choose another --out, such as clone.safetensors.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        path.unlink()


@explaining_os_errors()
def pretrain(
    demos: PathLike,
    out: PathLike,
    *,
    preset: str = "async-ppo",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Clone:
    """Train a preset's network to take the recorded actions, and write it as a policy file.

    Args:
        demos: a Minari dataset of Atari games.
        out: the new policy file.
        preset: supplies the network and the preprocessing, so that `train(init=out)` can go on from it.
        settings: those of cloning, as in `{"balance": "equal"}`, and `optimizer`, `network`, `atari`
            and `evaluation` ones.
        seed: seeds the weights, the batches and the choice of held-out games.
        progress: whether to report on standard error.
    """
    started_at = time.monotonic()
    path = Path(out)
    given = tidy(settings or {})
    agent_settings = {table: given.pop(table) for table in _AGENT_TABLES if table in given}
    changes = given.pop("optimizer", {})
    if not isinstance(changes, dict):
        raise InputError("'optimizer' is a table of settings. Set one of its keys, as in optimizer.lr=3e-4.")
    optimizer = Optimizer.read({**_OPTIMIZER, **changes}, "optimizer.")
    cloning = Cloning.read(given)
    note = open_progress(progress).note
    if optimizer.average:
        raise InputError("optimizer.average is for training runs; cloning sets its own average.")
    config = _agent(Path(demos), preset, {**agent_settings, "seed": seed})
    _check_is_new(path)
    with one_thread(), on_first_compilation(lambda: note(COMPILING)):
        env_spec, frames = Task.find(config.env, config.atari).survey(np.random.SeedSequence(config.seed))
        whole, algorithm, _ = with_algorithm(config)
        head = algorithm.head
        background = median_image(frames)
        spec = network_spec_for(env_spec, config.network, head, background)
        whole = whole.changed(optimizer=optimizer)
        check_all_used(chosen_settings(whole, {**agent_settings, "optimizer": changes}), whole, algorithm, spec)
        recorded = load_demos(Path(demos), env_spec, background, note)
        if cloning.hold_keys and env_spec.atari:
            hold_keys(recorded, env_spec.name, env_spec.atari, note)
        random = np.random.default_rng(config.seed)
        training, held = hold_out(recorded, cloning.validation, random)
        network = initial_network(spec, config.seed)
        bellman = Bellman.of(_TB if cloning.returns == "tb" else config.returns, is_atari=True)
        cloner = Cloner(network, recorded, training, cloning, optimizer, bellman, random)
        usual = Selection(actions=config.evaluation.actions, epsilon=config.evaluation.epsilon)
        validate = (lambda: accuracy(network, recorded, held)) if len(held) else None
        with StopSignals() as signals:
            fitting = Fitting(cloner, cloning, validate, signals, note, usual)
            if cloning.play_steps:
                is_given = "actions" in agent_settings.get("evaluation", {})
                choices = [usual] if is_given else [usual.changed(actions=each) for each in ("greedy", "sample")]
                fitting.by_play(network, config, choices, np.arange(len(recorded)))
            else:
                fitting.by_accuracy()
    best = fitting.accuracy
    selection = fitting.selection
    card = PolicyCard(
        interface=env_spec, network=config.network, head=head, selection=selection, preset=config.preset, steps=0
    )
    with trying_to("write", path):
        save_policy(path, card, network.state_arrays())
    commonest = np.bincount(recorded["actions"][training]).argmax()
    return Clone(
        path=str(path),
        preset=config.preset,
        updates=cloner.updates,
        seconds=time.monotonic() - started_at,
        stopped_by=fitting.stopped_by,
        held_out_games=np.unique(recorded["games"][held]).tolist(),
        accuracy=best.plain if best else None,
        balanced_accuracy=best.balanced if best else None,
        commonest_action_accuracy=float(np.mean(recorded["actions"][held] == commonest)) if len(held) else None,
        trial_score=fitting.score,
    )
