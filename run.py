#!/usr/bin/env python3
"""Set up a private environment in .venv, then run Stampede or its tests. It needs only Python.

python run.py train pong --until-score 18    any `stampede` command
python run.py test [PYTEST ARGUMENTS]        the linters and the tests
"""

from __future__ import annotations  # so that an old Python gets as far as being told so

import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / ("python.exe" if os.name == "nt" else "python"))

TORCH = "torch==2.13.0"
CPU_WHEELS = "https://download.pytorch.org/whl/cpu"


def check_platform() -> None:
    """Without a wheel of ale-py, pip would download much and then fail to compile the emulator."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Stampede needs Python 3.11 to 3.14.")
    missing = "ale-py, which supplies Stampede's Atari games, has no build for"
    if sys.version_info >= (3, 15):
        sys.exit(f"{missing} Python 3.15 or later, so run this with Python 3.11 to 3.14.")
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        sys.exit(f"{missing} Intel Macs, so use Linux in a container or, on Apple silicon, a Python for arm64.")
    # This is Python's own kind, not the machine's: a Python for x64 takes x64 wheels on Arm too.
    if sysconfig.get_platform() == "win-arm64":
        sys.exit(f"{missing} Windows on Arm, so run this in WSL, Windows' own Linux.")


def succeeds(*command: str, quiet: bool = False) -> bool:
    output = subprocess.DEVNULL if quiet else sys.stderr
    return subprocess.call(command, cwd=ROOT, stdout=output, stderr=output) == 0


def pip_install(*arguments: str, quiet: bool = False) -> bool:
    options = "--quiet", "--disable-pip-version-check", "--no-compile"
    return succeeds(PYTHON, "-m", "pip", "install", *options, *arguments, quiet=quiet)


def compile_bytecode() -> None:
    """pip would use one core, and spend half of its time on the packages' own tests."""
    packages = VENV / ("Lib" if os.name == "nt" else "lib")
    folders = str(packages.relative_to(ROOT)), "src"
    succeeds(PYTHON, "-m", "compileall", "-j0", "-x", r"[/\\]tests[/\\]", *folders, quiet=True)


def install_cpu_torch() -> None:
    """On Linux, PyPI's build brings gigabytes of CUDA. A torch that is already installed is kept."""
    has_torch = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
    if sys.platform != "linux" or succeeds(PYTHON, "-c", has_torch):
        return
    # First any wheels that pip is set up to find on disk, then PyTorch's own index.
    for source in ["--no-index"], ["--index-url", CPU_WHEELS, "--retries", "1"]:
        if pip_install("--no-deps", *source, f"{TORCH}+cpu", quiet=True):
            return
    print("No CPU build of PyTorch could be had, so the much larger default build is used.", file=sys.stderr)


def set_up(extras: str) -> None:
    stamp = VENV / f"stampede{extras}.installed"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Setting up {VENV}. This takes a minute or two, once.", file=sys.stderr)
    if not (Path(PYTHON).exists() and succeeds(PYTHON, "-m", "pip", "--version", quiet=True)):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    install_cpu_torch()
    if not pip_install("--editable", f".{extras}"):
        sys.exit("The installation failed; pip's message is above.")
    compile_bytecode()
    stamp.write_text(wanted)


def test(arguments: list[str]) -> int:
    if not arguments:
        linters = ["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]
        # Meanwhile a brief run compiles the kernels, which each test process would otherwise do for itself.
        with tempfile.TemporaryDirectory() as scratch:
            brief = "train", "pong", "--runtime", "local", "--steps", "4700", "--out", str(Path(scratch, "run"))
            with subprocess.Popen([PYTHON, "-m", "stampede", *brief], cwd=ROOT) as run:
                is_clean = all(succeeds(str(BIN / name), *options) for name, *options in linters)
        if run.returncode or not is_clean:
            return 1
    return subprocess.call([PYTHON, "-m", "pytest", *(arguments or ["-n", "2", "--dist", "loadgroup"])], cwd=ROOT)


def main() -> int:
    check_platform()
    if sys.argv[1:2] == ["test"]:
        set_up("[dev]")
        return test(sys.argv[2:])
    set_up("[demos,play,plot,video]")
    # These wait until they are wanted.
    if sys.argv[1:2] == ["export"]:
        set_up("[export]")
    if any(word.lower() in ("hub", "--format=hub") or "hf://" in word.lower() for word in sys.argv):
        set_up("[hub]")
    if any(word.lower() in ("cluster", "--runtime=cluster") or word.startswith("--address") for word in sys.argv):
        set_up("[cluster]")
    command = [PYTHON, "-m", "stampede", *sys.argv[1:]]
    if os.name != "nt":
        os.execv(PYTHON, command)
    process = subprocess.Popen(command)
    while process.returncode is None:
        try:
            process.wait()
        except KeyboardInterrupt:  # the command got it too, and is saving
            continue
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
