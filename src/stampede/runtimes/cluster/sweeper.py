"""Removes a private Ray when its owner ends, however it ends.

After a SIGKILL, Ray's own agents would live on for a minute, and its folder for ever.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import psutil


@contextlib.contextmanager
def swept_folder() -> Iterator[str]:
    # Ray's sockets go here, and the path of a socket must be short.
    folder = tempfile.mkdtemp(dir="/tmp" if os.name == "posix" else None, prefix="ray-")
    with subprocess.Popen([sys.executable, "-P", __file__, folder], stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def _is_agent_of(process: psutil.Process, folder: str) -> bool:
    """An agent replaces its command line with a title, so only its log files show which Ray it belongs to."""
    is_agent = " ".join(process.cmdline()).startswith("ray::")
    return is_agent and any(file.path.startswith(os.path.realpath(folder) + os.sep) for file in process.open_files())


def _sweep(folder: str) -> None:
    sys.stdin.read()  # until the owner closes it, or dies
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if _is_agent_of(process, folder):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _sweep(sys.argv[1])
