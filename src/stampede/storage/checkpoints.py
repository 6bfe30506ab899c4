"""A run's checkpoints: a folder each, complete in itself.

`state.safetensors` appears first and is enough to go on. Replay follows as segments, of which only
the new ones are written; older ones are hard links to the previous checkpoint's. `replay.safetensors`
comes last and lists them. A run's other buffers are stored in the same way, before it.
"""

import contextlib
import itertools
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stampede.replay.buffer import ReplayBuffer
from stampede.storage import archive, migrations
from stampede.util.errors import InputError, suggest
from stampede.util.files import link_or_copy, rename

CHECKPOINT_FORMAT = 2

_STATE = "state.safetensors"
_REPLAY = "replay.safetensors"
_NO_REPLAY = "no-replay"  # marks a whole checkpoint of a run that had replay before it moved to a cluster
_NAME = re.compile(r"step-(\d+)(?:-(\d+))?")
_SEGMENT_BYTES = 256 * 2**20


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"
        self._previous: Path | None = None
        self._segments: dict[str, list[dict[str, Any]]] = {}  # of its buffers: each one's number and ends

    def all(self) -> list[Path]:
        """Oldest first."""
        matches = (_NAME.fullmatch(path.name) for path in self.folder.glob("step-*"))
        ordered = sorted(filter(None, matches), key=lambda match: (int(match[1]), int(match[2] or 0)))
        return [self.folder / match[0] for match in ordered]

    def find(self, name: str | None) -> Path | None:
        """The checkpoint of that name, or else the newest, preferring one whose replay was saved in full."""
        kept = self.all()
        if name is None:
            return max(reversed(kept), key=_is_whole, default=None)
        by_name = {path.name: path for path in kept}
        wanted = f"step-{int(name):010d}" if name.isdecimal() else Path(name).name.lower()
        if wanted not in by_name:
            hint = suggest(wanted, by_name) if len(kept) > 10 else f" It has: {', '.join(by_name) or 'none'}."
            raise InputError(f"The run has no checkpoint '{name[:100]}'.{hint}")
        return by_name[wanted]

    def save(self, steps: int, state: dict[str, Any], buffers: Mapping[str, ReplayBuffer], keep: int | None) -> None:
        """Then delete all but the newest `keep`, if that is given."""
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        archive.save(partial / _STATE, "checkpoint", CHECKPOINT_FORMAT, state)
        if not buffers and any(map(_is_whole, self.all())):
            (partial / _NO_REPLAY).touch()
        same_step = [_NAME.fullmatch(path.name) for path in self.folder.glob(f"step-{steps:010d}*")]
        repeat = max((int(match[2] or 1) for match in same_step if match and int(match[1]) == steps), default=0)
        path = rename(partial, self.folder / (f"step-{steps:010d}" + (f"-{repeat + 1}" if repeat else "")))
        names = sorted(buffers, key=lambda name: name == "replay")
        self._segments = {name: self._save_buffer(path, name, buffers[name]) for name in names}
        self._previous = path
        for old in self.all()[:-keep] if keep else []:
            # Renamed first, so that no half-deleted checkpoint can be found. One that is open goes next time.
            with contextlib.suppress(PermissionError):
                shutil.rmtree(old.rename(partial), ignore_errors=True)

    def _save_buffer(self, path: Path, name: str, replay: ReplayBuffer) -> list[dict[str, Any]]:
        oldest, count = replay.spans.T
        segments = [segment for segment in self._segments.get(name, []) if (np.array(segment["ends"]) > oldest).any()]
        for segment in segments:
            assert self._previous is not None
            link_or_copy(self._previous / _segment_name(name, segment), path / _segment_name(name, segment))
        begins = np.maximum(segments[-1]["ends"], oldest) if segments else oldest
        most_slots = max(_SEGMENT_BYTES // replay.frame_bytes // len(count), 1)
        for number in itertools.count(segments[-1]["number"] + 1 if segments else 0):
            ends = np.minimum(begins + most_slots, count)
            if (ends == begins).all():
                break
            segments.append({"number": number, "ends": ends.tolist()})
            content = replay.segment(np.stack([begins, ends], 1))
            archive.save(path / _segment_name(name, segments[-1]), "replay segment", CHECKPOINT_FORMAT, content)
            begins = ends
        archive.save(
            path / f"{name}.safetensors", "replay", CHECKPOINT_FORMAT, {"segments": segments, **replay.get_state()}
        )
        return segments

    def load(self, path: Path) -> dict[str, Any]:
        return archive.load(path / _STATE, "checkpoint", CHECKPOINT_FORMAT, migrations.checkpoint)

    def load_buffers(self, path: Path, buffers: Mapping[str, ReplayBuffer]) -> bool:
        """Fill the buffers, or return False if the save was cut short before the last of them."""
        if not (path / _REPLAY).exists():
            return False
        for name, buffer in buffers.items():
            state = archive.load(path / f"{name}.safetensors", "replay", CHECKPOINT_FORMAT, migrations.replay)
            with archive.reading(path, "checkpoint"):
                files = [path / _segment_name(name, segment) for segment in state["segments"]]
                buffer.set_state(state, (archive.load(file, "replay segment", CHECKPOINT_FORMAT) for file in files))
                self._segments[name] = [
                    {
                        "number": int(each["number"]),
                        "ends": np.array(each["ends"], np.int64).reshape(len(buffer.spans)).tolist(),
                    }
                    for each in state["segments"]
                ]
        self._previous = path
        return True

    def delete_buffers(self) -> None:
        """What is left resumes with an empty replay. The list of segments goes first, so that none is missed."""
        for path in self.all():
            (path / _REPLAY).unlink(missing_ok=True)
            for file in {*path.glob("*.safetensors")} - {path / _STATE}:
                file.unlink()

    def later_than(self, path: Path | None) -> list[Path]:
        kept = self.all()
        return kept[kept.index(path) + 1 :] if path else kept


def _is_whole(checkpoint: Path) -> bool:
    return (checkpoint / _REPLAY).exists() or (checkpoint / _NO_REPLAY).exists()


def _segment_name(name: str, segment: dict[str, Any]) -> str:
    return f"{name}-{int(segment['number']):06d}.safetensors"
