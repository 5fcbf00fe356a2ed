"""Files that other processes use too."""

from __future__ import annotations

import hashlib
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6, 1, 1, 2)


def _patiently(operation: Callable[[], T]) -> T:
    """Windows refuses to rename a file while it is being read, and the other way round."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return operation()
        time.sleep(pause)
    return operation()


def replace(source: Path, target: Path) -> Path:
    return _patiently(lambda: source.replace(target))


def remove(path: Path) -> None:
    _patiently(path.unlink)


def read(path: Path) -> bytes:
    if not os.access(path, os.R_OK):  # waiting would not help
        return path.read_bytes()
    return _patiently(path.read_bytes)


def sha256(path: Path, prefix: bytes = b"") -> str:
    digest = hashlib.sha256(prefix)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
