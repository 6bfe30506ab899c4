"""The commands that look at what was trained."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stampede
from stampede.cli.commands import EnvAgain, Json, NetworkAgain, Protocol, Wrappers, app, show
from stampede.config.tables import parse_assignments

PolicyPath = Annotated[Path, Argument(help="A run folder, a policy file, hf://USER/REPO, or a shipped agent's game.")]
Actions = Annotated[str | None, Option(help="sample or greedy. Default: as the preset evaluates.")]
Epsilon = Annotated[float | None, Option(help="Chance of a uniform action. Default: the preset's.")]
Seed = Annotated[int, Option(help="Seeds the games and the actions.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Such as atari.mode=1, env_kwargs.KEY=VALUE or wrappers=[]. Repeatable."),
]


@contextlib.contextmanager
def _playing() -> Iterator[None]:
    from stampede.kernels.compiler import on_first_compilation
    from stampede.util.progress import COMPILING

    with contextlib.redirect_stdout(sys.stderr), on_first_compilation(lambda: print(COMPILING)):
        yield


@app.command("eval")
def evaluate(
    policy: PolicyPath,
    games: Annotated[int | None, Option(help="Whole games to play. Default: 30, or 100 for atari100k.")] = None,
    steps: Annotated[str | None, Option(metavar="COUNT", help="Instead, play this many steps, such as 125k.")] = None,
    protocol: Protocol = None,
    actions: Actions = None,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    workers: Annotated[int, Option(help="Processes. With 0, Atari takes one for each usable core.")] = 0,
    env: EnvAgain = None,
    wrappers: Wrappers = None,
    assignments: Changes = None,
    network: NetworkAgain = None,
    verify: Annotated[bool, Option("--verify", help="Replay every frame on ale-py, and fail if one differs.")] = False,
    as_json: Json = False,
) -> None:
    """Play whole games with a policy and report their raw scores."""
    if games is not None and steps is not None:
        raise stampede.InputError("Give --games or --steps, not both.")

    def report(scores: list[float]) -> None:
        if len(scores) % max((games or len(scores)) // 30, 1) == 0:
            print(f"game {len(scores)}{f' of {games}' if games else ''}: {scores[-1]:g}", file=sys.stderr)

    with _playing():
        result = stampede.evaluate(
            policy, games, steps=steps, protocol=protocol, actions=actions, epsilon=epsilon,
            seed=seed, workers=workers, env=env, network=network, on_game=report, verify=verify,
            wrappers=wrappers or None, settings=parse_assignments(assignments),
        )  # fmt: skip
    show(result, as_json)


@app.command()
def watch(
    policy: PolicyPath,
    video: Annotated[Path | None, Option(help="Write an MP4 or GIF file, rather than open a window.")] = None,
    saliency: Annotated[bool, Option("--saliency", help="Colour what the best action rests on.")] = False,
    demos: Annotated[Path | None, Option(metavar="DATASET", help="Replay these games under the policy's eye.")] = None,
    games: Annotated[int | None, Option(help="Stop after this many. Default: 1 for a video.")] = None,
    steps: Annotated[str | None, Option(metavar="COUNT", help="Stop after this many. Default: 450 for a GIF.")] = None,
    speed: Annotated[float, Option(help="A multiple of the game's own speed.")] = 1.0,
    protocol: Protocol = None,
    actions: Actions = None,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    env: EnvAgain = None,
    wrappers: Wrappers = None,
    assignments: Changes = None,
    network: NetworkAgain = None,
    as_json: Json = False,
) -> None:
    """Show a policy at play. A run that is still training is followed."""
    with _playing():
        result = stampede.watch(
            policy, video=video, saliency=saliency, demos=demos, games=games, steps=steps, speed=speed,
            protocol=protocol, actions=actions, epsilon=epsilon, seed=seed, env=env, network=network,
            wrappers=wrappers or None, settings=parse_assignments(assignments),
        )  # fmt: skip
    show(result, as_json)


@app.command()
def export(
    policy: PolicyPath,
    out: Annotated[Path | None, Option(help="Default: the file policy.onnx, or the folder hub.")] = None,
    kind: Annotated[str, Option("--format", help="onnx, or hub for a folder to upload to Hugging Face.")] = "onnx",
    games: Annotated[int | None, Option(help="For hub: games to play for the model card. Default: as eval.")] = None,
    env: EnvAgain = None,
    wrappers: Wrappers = None,
    network: NetworkAgain = None,
    as_json: Json = False,
) -> None:
    """Write a policy as an ONNX model, or as a folder for the Hugging Face Hub."""
    out = out or Path("hub" if kind.strip().lower() == "hub" else "policy.onnx")
    with _playing():
        result = stampede.export(
            policy, out, format=kind, games=games, env=env, wrappers=wrappers or None, network=network
        )
    show(result, as_json)
