"""Install from a wheel and from a git URL into a clean environment outside the checkout, and use every extra.

Last, the install is made read-only and the home folder taken away. It needs Linux, and installs the last commit.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

from common import header, row

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = "[cluster,demos,export,play,plot,video]"
CORE = {
    "train": "train pong --steps 300 --set atari.frame_cap=300 --set replay.warmup=100 --set actors=2 --out run",
    "eval": "eval run --games 8",
}
WITH_EXTRAS = {
    "cluster": "train CartPole-v1 --runtime cluster --workers 1 --steps 500 --out clustered",
    "demos": "record pong --policy run --out demos",
    "export": "export run",
    "play": "watch run --steps 3",
    "plot": "plot run",
    "video": "watch run --video game.mp4 --saliency --steps 20",
}
NO_FORK = "import os\ndef _refuse(): raise OSError('fork was called')\nos.fork = _refuse\n"


def call(*command: Any, **options: Any) -> subprocess.CompletedProcess:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def main() -> None:
    sys.path.append(str(ROOT))
    from run import CPU_WHEELS, TORCH

    with tempfile.TemporaryDirectory() as scratch:
        folder, variables = Path(scratch), {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables["SDL_VIDEODRIVER"] = "dummy"
        venv.create(folder / "venv", with_pip=True)
        pip = folder / "venv/bin/python", "-m", "pip"
        for source in ["--no-index"], ["--index-url", CPU_WHEELS]:
            if not call(*pip, "install", "--no-deps", *source, f"{TORCH}+cpu").returncode:
                break
        call(*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT, check=True)
        (wheel,) = folder.glob("*.whl")

        def use(source: str, commands: dict[str, str], *prefix: Any, expected: int = 0) -> None:
            (folder / source).mkdir(exist_ok=True)
            for name, words in commands.items():
                result = call(*prefix, folder / "venv/bin/stampede", *words.split(), cwd=folder / source, env=variables)
                is_right = result.returncode == expected and (not expected or f'".[{name}]"' in result.stderr)
                outcome = "gives the install line" if expected else "works"
                row(source, f"`{name}`", outcome if is_right else f"FAILED: {result.stderr[-600:]!r}")

        header("Source", "Part", "Result")
        call(*pip, "install", wheel, check=True)
        (packages,) = folder.glob("venv/lib/*/site-packages")
        (packages / "no_fork.py").write_text(NO_FORK)
        (packages / "no_fork.pth").write_text("import no_fork\n")
        use("wheel", CORE)
        use("wheel", WITH_EXTRAS, expected=2)
        (packages / "no_fork.pth").rename(folder / "no_fork.pth")  # pip's compiler may fork
        call(*pip, "install", f"{wheel}{EXTRAS}", check=True)
        (folder / "no_fork.pth").rename(packages / "no_fork.pth")
        use("wheel", WITH_EXTRAS)

        call(*pip, "uninstall", "--yes", "stampede-rl", check=True)
        call(*pip, "install", f"git+{ROOT.as_uri()}", check=True)  # the extras are there already
        use("git", CORE | WITH_EXTRAS)

        call("rm", "-rf", packages / "stampede/kernels/__pycache__", check=True)
        seal = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && HOME="$0/nowhere" exec "$@"'
        use(
            "read-only",
            {"train": CORE["train"]},
            "unshare",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            seal,
            folder / "venv",
        )


if __name__ == "__main__":
    main()
