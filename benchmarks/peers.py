"""Steps/s of Stable-Baselines3 and Sample Factory against Stampede's, on the same cores."""

import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import stable_baselines3 as sb3
from support.command import train
from support.provenance import ROOT
from support.sb3_peer import ZOO_PPO, make_model, nips_policy, steps_per_second
from support.script import Rows, run_script

from stampede.util.machine import usable_cores


def _sample_factory_python(folder: Path) -> Path:
    """Make Sample Factory's environment, with our versions of PyTorch and ale-py."""
    python = folder / "bin/python"
    stamp = folder / "installed"
    if not stamp.exists():
        sys.path.append(str(ROOT))
        from run import CPU_WHEELS, TORCH

        venv.create(folder, with_pip=True)
        install = python, "-m", "pip", "install", "--quiet", "--no-compile"
        for source in ["--no-index"], ["--index-url", CPU_WHEELS]:
            if not subprocess.call([*install, "--no-deps", *source, f"{TORCH}+cpu"]):
                break
        subprocess.check_call([*install, "sample-factory==2.1.1", f"ale-py=={version('ale-py')}"])
        # The build that it asks for needs a display's libraries.
        subprocess.check_call([*install, "--force-reinstall", "--no-deps", "opencv-python-headless<4.12"])
        stamp.touch()
    return python


def _sample_factory(python: Path, game: str, is_async: bool) -> float:
    script = ROOT / "benchmarks/support/sample_factory_peer.py"
    with tempfile.TemporaryDirectory() as scratch:
        command = python, script, game, str(usable_cores()), str(is_async), scratch
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return float(done.stdout.split()[-1])


def ppo(
    games: Sequence[str] = ("pong", "breakout", "ms_pacman", "enduro"),
    sample_factory_venv: Path = ROOT / ".venv/sample-factory",
) -> Rows:
    """The `nips` network, 16 games, rollouts of 128, and four epochs in batches of 256. Installs Sample Factory."""
    python = _sample_factory_python(sample_factory_venv)
    for game in games:
        ours = train(game, "async-ppo", "--steps", "20k")["steps_per_second"]
        dense = train(game, "async-ppo", "--steps", "6k", settings=["network.path=dense"])["steps_per_second"]
        peers = {
            "sb3": steps_per_second(make_model(sb3.PPO, game, 16, **ZOO_PPO, policy_kwargs=nips_policy()), 1, 2048),
            "sample_factory": _sample_factory(python, game, is_async=False),
            "sample_factory_async": _sample_factory(python, game, is_async=True),
        }
        yield {"game": game, "ours": ours, "dense": dense, **peers, "ratio": ours / max(peers.values())}


if __name__ == "__main__":
    run_script(__doc__, ppo)
