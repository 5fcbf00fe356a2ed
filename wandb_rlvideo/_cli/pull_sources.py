"""The runs that `pull` reads: on the server, or in wandb's folders."""

from __future__ import annotations

import os
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import click

from .._base import shared_files
from .._store.format import RunRef
from .._wandb import run_log, server, side_files
from .._wandb.run_log import RunLog
from .login import is_online


class Source(Protocol):
    run: RunRef

    def read_config(self) -> Mapping[str, Any]: ...
    def read_summary(self) -> Mapping[str, Any]: ...
    def read_rows(self) -> Iterable[Mapping[str, Any]]: ...
    def list_files(self) -> Collection[str]: ...
    def fetch(self, name: str, target: Path) -> None: ...

    def fetch_side_files(self, copies: Path) -> list[Path]:
        """Call after `list_files`. `copies` is a folder that lasts until the next pull."""


def sources(name: str) -> list[Source]:
    if (path := Path(name).expanduser()).exists():
        if found := _in_folder(path):
            return found
        if path.is_absolute() or name.startswith(".") or path.is_file():
            raise ValueError(f"there is no W&B run in {path}: a run's folder has a run-ID.wandb.")
    elif path.is_absolute() or name.startswith(".") or path.name.startswith("offline-run-"):
        raise ValueError(f"there is no folder {path}.")
    os.environ["WANDB_MODE"] = "online"  # that of this shell is meant for its jobs
    os.environ.setdefault("WANDB_X_FILE_TRANSFER_RETRY_MAX", "2")  # and not for half an hour
    if not is_online():
        raise click.ClickException(
            f"{name!r} is no run's folder, and the server can't be asked for it, since you are not "
            "logged in. Run `wandb login`, or set WANDB_API_KEY."
        )
    import wandb

    try:
        client = server.api()
    except wandb.Error as error:
        raise click.ClickException(f"the server can't be asked: {error}") from None
    return [_ServerRun(client, remote) for remote in server.find_runs(client, name)]


def _in_folder(path: Path) -> list[Source]:
    files = [path] if path.is_file() else path.rglob("run-*.wandb")
    starts: dict[str, list[RunLog]] = {}
    # A folder's name holds the time of its start, after a prefix.
    for file in sorted(
        set(map(Path.resolve, files)), key=lambda f: f.parent.name.split("run-")[1:]
    ):
        if file.suffix == ".wandb" and file.is_file():
            log = run_log.read(file)
            starts.setdefault(log.run.path, []).append(log)
    return [_LocalRun(logs) for logs in starts.values()]


class _LocalRun:
    """Each start of a run has a folder."""

    def __init__(self, logs: list[RunLog]) -> None:
        self._logs = logs
        named = [log.run for log in logs if log.run.name]
        self.run = named[-1] if named else logs[-1].run
        self._files: dict[str, Path] = {}

    def read_config(self) -> Mapping[str, Any]:
        return {name: value for log in self._logs for name, value in log.config.items()}

    def read_summary(self) -> Mapping[str, Any]:
        return {name: value for log in self._logs for name, value in log.summary.items()}

    def read_rows(self) -> Iterable[Mapping[str, Any]]:
        return (row for log in self._logs for row in log.rows)

    def list_files(self) -> Collection[str]:
        for root in (log.folder / "files" for log in self._logs):
            files = filter(Path.is_file, root.glob("media/**/*"))
            self._files |= {file.relative_to(root).as_posix(): file for file in files}
        return self._files

    def fetch(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self._files[name], target)

    def fetch_side_files(self, copies: Path) -> list[Path]:
        return [file for log in self._logs for file in side_files.in_folder(log.folder)]


class _ServerRun:
    def __init__(self, client: Any, remote: server.RemoteRun) -> None:
        self._client, self._remote = client, remote
        self.run = RunRef(remote.id, remote.name, remote.project, remote.entity)
        self._files: dict[str, server.RemoteFile] = {}

    def read_config(self) -> Mapping[str, Any]:
        return dict(self._remote.config)

    def read_summary(self) -> Mapping[str, Any]:
        return dict(self._remote.summary_metrics)

    def read_rows(self) -> Iterable[Mapping[str, Any]]:
        """All their names, since only a row tells which ones its clip has."""
        has_clips = any(name.endswith(run_log.ID_SUFFIX) for name in self.read_summary())
        has_clips |= any("_summary_" in name for name in self._files)
        return server.rows(self._remote, None) if has_clips else ()

    def list_files(self) -> Collection[str]:
        self._files = server.files(self._remote)
        return self._files

    def fetch(self, name: str, target: Path) -> None:
        server.download(self._client, self._files[name], target)

    def fetch_side_files(self, copies: Path) -> list[Path]:
        """A file that is still being added to changes its size, or else its time."""
        found = []
        for name in filter(side_files.is_side_file, self._files):
            file, stem = self._files[name], Path(name).stem
            version = zlib.crc32(f"{file.size} {file.md5} {file.updated_at}".encode())
            if not (copy := copies / f"{stem}-{version:08x}.zip").exists():
                self.fetch(name, draft := copy.with_suffix(".part"))
                if not zipfile.is_zipfile(draft):
                    draft.unlink()
                    raise ValueError(f"{name} did not arrive whole")
                for earlier in copies.glob(f"{stem}-*.zip"):
                    earlier.unlink()
                shared_files.replace(draft, copy)
            found.append(copy)
        return found
