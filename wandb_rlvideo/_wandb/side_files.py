"""The zip files that carry clips' records and signals to their run. docs/store.md describes them.

They are not inside the videos, since a video is uploaded before its step is settled, and a run may
have a video of the script's in the place of ours.
"""

from __future__ import annotations

import io
import json
import time
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._base.messages import describe, say_once
from .._store import successes
from .._store.clip import Clip, new_clip_id
from .._store.format import DAMAGE, ClipRecord, dumps, loads
from .._store.successes import Table

FOLDER = "rlvideo"  # among a run's files
# A file is uploaded again as it grows, until it has both this many clips and this many bytes.
_FULL_CLIPS, _FULL_BYTES = 5, 250_000
_SECONDS = 5  # between two uploads
_SUCCESSES = "successes"


@dataclass(frozen=True)
class SideRecord:
    record: ClipRecord
    digest: str | None  # the SHA-256 of its video in the run, unless that is the script's
    is_settled: bool = True  # if not, its row may have another step


class SideWriter:
    """Not thread-safe. After Ctrl-C, any call can be repeated."""

    def __init__(self, upload: Callable[[str, bytes], None]) -> None:
        self._upload = upload
        self._name = ""
        self._members: dict[str, bytes] = {}
        self._unsettled: dict[str, SideRecord] = {}
        self._successes: Table = {}
        self._has_new_clips = self._has_new_counts = False
        self._due = 0.0

    def add(self, side: SideRecord, signals: bytes | None) -> None:
        clip, members = side.record.clip, self._members
        has_enough = sum(name.endswith(".json") for name in members) >= _FULL_CLIPS
        if has_enough and sum(map(len, members.values())) >= _FULL_BYTES:
            self.write(now=True)
            self._name, self._members = "", {}
        if signals:
            self._members[f"{clip.id}.npz"] = signals
        if not side.is_settled:
            self._unsettled[clip.id] = side
        self._put(side)

    def settle(self, clip: Clip, is_last_word: bool) -> None:
        """`clip` has the step of its row. This record overrules any in an earlier file."""
        if side := self._unsettled.get(clip.id):
            settled = SideRecord(replace(side.record, clip=clip), side.digest)
            if settled != side:
                self._put(settled)
            self._unsettled[clip.id] = settled
            if is_last_word:
                del self._unsettled[clip.id]

    def set_successes(self, table: Table) -> None:
        self._has_new_counts |= table != self._successes
        self._successes = table

    def write(self, *, now: bool) -> None:
        """New counts alone are worth an upload only `now`."""
        if (self._has_new_clips and time.monotonic() > self._due) or (
            now and (self._has_new_clips or self._has_new_counts)
        ):
            with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
                for name, data in self._members.items():
                    archive.writestr(zipfile.ZipInfo(name), data)
                if self._successes:
                    archive.writestr(zipfile.ZipInfo(_SUCCESSES), json.dumps(self._successes))
            self._name = self._name or f"{FOLDER}/{new_clip_id()}.zip"
            self._due = time.monotonic() + _SECONDS
            self._upload(self._name, file.getvalue())
            self._has_new_clips = self._has_new_counts = False

    def _put(self, side: SideRecord) -> None:
        record = side.record
        run = record.run and replace(record.run, log_file=None)  # a path of this machine
        public = replace(record, run=run, commit=False, delivered=False, span=None)
        data = {**json.loads(dumps(public)), "sha256": side.digest, "settled": side.is_settled}
        self._members[f"{record.clip.id}.json"] = json.dumps(data).encode()
        self._has_new_clips = True


def is_side_file(name: str) -> bool:
    folder, _, rest = name.partition("/")
    return folder == FOLDER and rest.endswith(".zip") and rest.removesuffix(".zip").isalnum()


def in_folder(run_folder: Path) -> list[Path]:
    """Those in wandb's own folder of a run."""
    files = (run_folder / "files" / FOLDER).glob("*.zip")
    return [file for file in files if is_side_file(f"{FOLDER}/{file.name}")]


@dataclass
class SideFiles:
    """What a run's files hold."""

    records: dict[str, SideRecord] = field(default_factory=dict)  # by clip id
    successes: Table = field(default_factory=dict)
    _with_signals: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def read(cls, files: Iterable[Path]) -> SideFiles:
        """A later one overrules an earlier one. One that is damaged is named and skipped."""
        found = cls()
        for file in sorted(files, key=lambda file: file.name):
            try:
                with zipfile.ZipFile(file) as archive:
                    found._take(archive, file)
            except (*DAMAGE, OSError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
                say_once(file, f"skipped the records in {file} ({describe(error)})")
        return found

    def has_signals(self, clip_id: str) -> bool:
        return clip_id in self._with_signals

    def signals(self, clip_id: str) -> bytes | None:
        if clip_id not in self._with_signals:
            return None
        with zipfile.ZipFile(self._with_signals[clip_id]) as archive:
            return archive.read(f"{clip_id}.npz")

    def _take(self, archive: zipfile.ZipFile, file: Path) -> None:
        if sum(member.file_size for member in archive.infolist()) > file.stat().st_size:
            raise ValueError("it unpacks to more than its own size")
        for name in archive.namelist():
            if name.endswith(".npz"):
                self._with_signals[name.removesuffix(".npz")] = file
            elif name.endswith(".json"):
                data = json.loads(text := archive.read(name))
                digest = None if data["sha256"] is None else str(data["sha256"])
                side = SideRecord(loads(text, Path()), digest, bool(data["settled"]))
                self.records[side.record.clip.id] = side
            elif name == _SUCCESSES:
                self.successes = successes.loads(archive.read(name))
