"""The commands and their flags."""

import contextlib
import dataclasses
import json
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import stampede
from stampede.config.tables import parse_assignments
from stampede.util.errors import TrainingError, describe_exit
from stampede.util.signals import never_losing_ctrl_c

# Starting the interpreter is all processor time, so this is close to when the process began.
_PROCESS_START = time.monotonic() - time.process_time()


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with never_losing_ctrl_c():
                return super().invoke(ctx)
        except SystemExit as stop:  # commands end with `typer.Exit`, so this would pass for their success
            raise TrainingError(describe_exit(stop)) from stop


app = typer.Typer(
    cls=_Commands,
    help="Asynchronous deep reinforcement learning on Atari, fast on ordinary CPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Steps = Annotated[str | None, Option(metavar="COUNT", help="Stop at this many steps in all, such as 10M or 1e7.")]
UntilScore = Annotated[float | None, Option(help="Stop when recent training games average this raw score.")]
Workers = Annotated[int | None, Option(help="Processes. A new run takes one for each usable core.")]
Device = Annotated[str | None, Option(help="cpu, cuda, mps or auto: for the network, on the local or batched runtime.")]
Protocol = Annotated[str | None, Option(help="classic, machado, dopamine or atari100k.")]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The head of a Ray cluster. Default: a private Ray on this machine.")
]
NetworkAgain = Annotated[str | None, Option(metavar="MODULE:NAME", help="Your own trunk again, if the run has one.")]
EnvAgain = Annotated[str | None, Option(help="The module:factory that the run used. A file never causes an import.")]
Wrappers = Annotated[
    list[str] | None, Option("--wrapper", metavar="MODULE:NAME", help="A wrapper, innermost first. Repeatable.")
]


def _version(wanted: bool) -> None:
    if wanted:
        print(f"stampede {stampede.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


def show(result: Any, as_json: bool) -> None:
    print(strict_json(result.as_dict()) if as_json else result)


def strict_json(values: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None))


def _run(function: Any, as_json: bool, *arguments: Any, **options: Any) -> None:
    before = time.monotonic() - _PROCESS_START
    with contextlib.redirect_stdout(sys.stderr):  # an environment that prints must not garble the result
        run = function(*arguments, **options)
    show(dataclasses.replace(run, seconds=run.seconds + before, startup_seconds=run.startup_seconds + before), as_json)


@app.command()
def train(
    env: Annotated[str | None, Argument(help="An Atari game, a Gymnasium id, or module:factory.")] = None,
    preset: Annotated[str | None, Option(help="One of `stampede presets`. Default: fast.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings, laid over the preset.")] = None,
    assignments: Assignments = None,
    steps: Steps = None,
    seconds: Annotated[float | None, Option(help="Stop after training for this long.")] = None,
    until_score: UntilScore = None,
    runtime: Annotated[str | None, Option(help="local, hogwild, batched or cluster. Default: the preset's.")] = None,
    address: Address = None,
    workers: Workers = None,
    device: Device = None,
    protocol: Protocol = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: a new one under runs.")] = None,
    init: Annotated[Path | None, Option(metavar="POLICY", help="Start from this policy's weights.")] = None,
    demos: Annotated[Path | None, Option(metavar="DATASET", help="Also train on these recorded games.")] = None,
    adviser: Annotated[Path | None, Option(metavar="POLICY", help="Take advice and shaping from this policy.")] = None,
    teacher: Annotated[Path | None, Option(metavar="POLICY", help="Let this policy play LiDER's rollouts.")] = None,
    wrappers: Wrappers = None,
    network: Annotated[str | None, Option(metavar="MODULE:NAME", help="A trunk of your own.")] = None,
    algorithm: Annotated[str | None, Option(metavar="MODULE:NAME", help="An algorithm of your own.")] = None,
    as_json: Json = False,
) -> None:
    """Train an agent, until the first of --steps, --seconds and --until-score."""
    _run(
        stampede.train, as_json, env, preset=preset, config=config, settings=parse_assignments(assignments),
        steps=steps, seconds=seconds, until_score=until_score, runtime=runtime, workers=workers, device=device,
        protocol=protocol, seed=seed, out=out, init=init, demos=demos, adviser=adviser, teacher=teacher,
        address=address, network=network, algorithm=algorithm, wrappers=wrappers or None,
    )  # fmt: skip


@app.command()
def resume(
    run: Annotated[Path, Argument(help="A run folder.")],
    steps: Steps = None,
    seconds: Annotated[float | None, Option(help="Train for this much longer.")] = None,
    until_score: UntilScore = None,
    checkpoint: Annotated[str | None, Option(help="A name in the run's checkpoints. Default: the newest.")] = None,
    workers: Workers = None,
    device: Device = None,
    runtime: Annotated[str | None, Option(help="Move the run to local, hogwild or cluster.")] = None,
    address: Address = None,
    env: EnvAgain = None,
    wrappers: Wrappers = None,
    network: NetworkAgain = None,
    algorithm: Annotated[str | None, Option(metavar="MODULE:NAME", help="Your own algorithm again.")] = None,
    as_json: Json = False,
) -> None:
    """Continue a run from a checkpoint."""
    _run(
        stampede.resume, as_json, run, steps=steps, seconds=seconds, until_score=until_score,
        checkpoint=checkpoint, workers=workers, device=device, env=env, runtime=runtime, address=address,
        network=network, algorithm=algorithm, wrappers=wrappers or None,
    )  # fmt: skip


@app.command()
def frames(
    game: Annotated[str, Argument(help="An Atari game.")],
    out: Annotated[Path | None, Option(help="Write a PNG file, rather than open a live window.")] = None,
    preset: Annotated[str, Option(help="Show this preset's preprocessing.")] = "fast",
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as atari.preprocessing=crop84.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the random play.")] = 0,
) -> None:
    """Show each preprocessing stage, from the screen to the network's input."""
    from stampede.training.resolve import resolve
    from stampede.viz import stages

    config = resolve([{"env": game, "preset": preset, "seed": seed}, parse_assignments(assignments)])
    if out is None:
        stages.show_live(config)
    else:
        stages.save_picture(config, out)
        print(f"Wrote {out}")
