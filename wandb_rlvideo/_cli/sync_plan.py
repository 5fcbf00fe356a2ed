"""What `sync` has to send to each run."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .._base.messages import count, describe, say
from .._store import liveness
from .._store.format import RunRef
from .._store.store import Entry, Store
from .._wandb import receipts, server
from .._wandb.receipts import Receipts, read_log
from .._wandb.run_log import RunLog
from .._wandb.server import RemoteFile, RemoteRun
from .._wandb.side_files import is_side_file
from .login import upload_command


@dataclass
class Upload:
    """The clips of one run, from all the times that it was started."""

    run: RunRef | None  # None: a new one
    entries: list[Entry] = field(default_factory=list)
    starts: dict[RunRef, RunLog | None] = field(default_factory=dict)  # oldest first
    marks: set[Path] = field(default_factory=set)
    remote: RemoteRun | None = None
    why_no_remote: str = "wandb is offline"
    receipts: Receipts = field(default_factory=Receipts)

    @property
    def logs(self) -> list[RunLog]:
        return [log for log in self.starts.values() if log]

    @property
    def missing(self) -> list[Entry]:
        return [*self.receipts.no_row, *self.receipts.no_file]

    def ask_server(self) -> None:
        try:
            self.remote = self.run and server.find_run(self.run)
        except Exception as error:
            self.why_no_remote = describe(error)

    def check(self) -> None:
        """Go by the server where it answers, and else by the run's own folders."""
        rows = receipts.rows_in_logs(self.entries, self.starts)
        files, problem = None, self.why_no_remote
        if self.remote:
            try:
                files = set(listed := server.files(self.remote))
                found = receipts.rows_on_server(self.remote, {e.clip.key for e in self.entries})
                # More likely a server that returns no text values than a run that lost every row.
                is_doubtful = not found and self.remote.state in receipts.CLEAN_ENDS
                if not is_doubtful or any(start.offline for start in self.starts):
                    rows = found
                self.receipts = receipts.sort_out(self.entries, rows, files)
                self._check_records_on_server(rows, listed)
                return
            except Exception as error:
                problem = describe(error)
        self.receipts = receipts.sort_out(self.entries, rows, files)
        self.receipts.delivered.clear()  # without its history, the server proves nothing
        if not self.remote and all(self.starts.values()):
            self._check_records(rows, None)
        if self.run and any(s.project and not (s.offline or s.is_job) for s in self.starts):
            say(
                f"the server did not tell all that run {self.run.id} has ({problem}), so failed "
                "uploads may go unnoticed, and a killed run's last clips may arrive twice. --again "
                "sends everything."
            )
        elif gone := [s for s, log in self.starts.items() if s.log_file and not log]:
            say(
                f"{gone[0].log_file} is gone, so the clips that were logged there are taken to "
                "have been uploaded. --again sends everything."
            )

    def _check_records_on_server(self, rows: set[str], files: dict[str, RemoteFile]) -> None:
        client = server.api()
        with tempfile.TemporaryDirectory(prefix="wandb-rlvideo-") as folder:
            for name in filter(is_side_file, files):
                server.download(client, files[name], Path(folder, Path(name).name))
            self._check_records(rows, list(Path(folder).iterdir()))

    def _check_records(self, rows: set[str], uploaded: list[Path] | None) -> None:
        logged = [e for e in self.entries if e.clip.id in rows or (e.record.replaced and e.logged)]
        self.receipts.no_record = receipts.records_lacking(logged, self.logs, uploaded)

    def not_yet_uploaded(self) -> list[str]:
        """The commands that upload its offline folders, which have to get there before we do."""
        absent = {entry.clip.id for entry in self.receipts.no_row}
        return [
            upload_command(log.folder, appends=index > 0)
            for index, (start, log) in enumerate(self.starts.items())
            if start.offline and log
            if self.remote is None or not absent.isdisjoint(log.clip_ids)
        ]


def by_run(found: dict[Store, list[Entry]]) -> list[Upload]:
    """Clips with no run get a new one for each store."""
    uploads: dict[str | Store, list[Upload]] = {}
    for store, entries in found.items():
        by_start: dict[RunRef | None, list[Entry]] = {}
        for entry in entries:
            by_start.setdefault(entry.record.run, []).append(entry)
        for start, group in by_start.items():
            namesakes = uploads.setdefault(start.path if start else store, [])
            upload = next((u for u in namesakes if not start or start.is_same_run(u.run)), None)
            if upload is None:
                namesakes.append(upload := Upload(start))
            upload.entries += group
            if start:
                upload.starts[start] = read_log(start, store)
                upload.marks.update(liveness.marks(store, start))
    return [upload for namesakes in uploads.values() for upload in namesakes]


def without_live_runs(uploads: list[Upload]) -> Iterator[Upload]:
    alive = liveness.alive(mark for upload in uploads for mark in upload.marks)
    for upload in uploads:
        if upload.run and upload.marks & alive:
            say(f"run {upload.run.id} is still going, and logs its own clips.")
        else:
            yield upload


def can_be_added_to(upload: Upload) -> bool:
    """For an online `sync`, which must not create a run that is yet to be uploaded."""
    run = upload.run
    if run is None or run.log_file is None:  # such as a Tune trial, which has no run yet
        return True
    if commands := upload.not_yet_uploaded():
        say(
            f"run {run.id} is offline, and the server doesn't have all of it yet. Upload it first, "
            f"with `{' && '.join(commands)}`, and then sync again."
        )
    elif upload.remote is None and upload.missing:
        say(
            f"run {run.id} was not found on the server ({upload.why_no_remote}), so it did not get "
            f"its {count(len(upload.missing), 'clip')}. --run sends them to another run."
        )
    return not commands and (upload.remote is not None or not upload.missing)


def redirect(uploads: list[Upload], run: RunRef) -> Upload:
    """Have all that is missing go to `run`. It keeps its project if it is one of `uploads`."""
    is_it = (u for u in uploads if u.run and u.run.id == run.id)
    target = next((u for u in is_it if u.run and run.project in (None, u.run.project)), Upload(run))
    for upload in uploads:
        if upload is not target:
            target.receipts.no_row += upload.missing
    return target
