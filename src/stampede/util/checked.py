"""Files of a cache: a checksum, then the content. Several processes may write one at once, and the last one stays."""

import hashlib
import uuid
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read_checked(path: Path, origin: bytes) -> bytes | None:
    """None if the file is missing or damaged, or was written with another `origin`."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if stored[:_CHECKSUM_BYTES] == hashlib.sha256(origin + content).digest() else None


def write_checked(path: Path, origin: bytes, content: bytes) -> None:
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(hashlib.sha256(origin + content).digest() + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
