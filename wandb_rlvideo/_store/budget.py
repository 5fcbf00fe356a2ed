"""`max_disk_mb`: keeping a store under a size."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from .._messages import say_once
from .._process import process
from .store import LOGGED, Store


class Budget:
    """Removes logged clips, oldest first. When that is not enough, it is `exhausted`."""

    def __init__(self, store: Store, megabytes: float) -> None:
        self.exhausted = False
        self.megabytes = megabytes
        self._store = store
        self._sizes: dict[str, int] = {}  # by record name, so that each record is read once

    def enforce(self) -> None:
        with process.budget_lock:
            files = {file.name: file for file in self._store.record_files()}
            self._sizes = {
                name: self._sizes.get(name) or self._measure(files[name]) for name in sorted(files)
            }
            excess = sum(self._sizes.values()) - self.megabytes * 1e6
            for name, size in self._sizes.items():
                if excess <= 0:
                    break
                if files[name].parent.name == LOGGED:
                    for entry in self._store.read_all([files[name]]):
                        entry.remove()
                        excess -= size
            self.exhausted = excess > 0

    def allows_a_clip(self) -> bool:
        if self.exhausted:
            say_once(
                ("budget", self._store),
                f"recording is paused: {self._store.root} is over max_disk_mb={self.megabytes:g} "
                "with clips that no run has yet. It resumes when they are logged or synced.",
            )
        return not self.exhausted

    def _measure(self, file: Path) -> int:
        with suppress(OSError):
            for entry in self._store.read_all([file]):
                return entry.clip.path.stat().st_size + entry.file.stat().st_size
        return 0
