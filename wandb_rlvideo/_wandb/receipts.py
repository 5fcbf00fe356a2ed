"""Finding out which clips a run really has.

wandb doesn't say when an upload fails, and a killed run loses what it had not yet written.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._store.format import RunRef
from .._store.pruning import media_name
from .._store.store import Entry, Store
from . import run_log, server, side_files
from .open_row import ids_in_summary, possible_keys
from .run_log import ID_SUFFIX, RunLog
from .server import RemoteRun
from .side_files import SideFiles

CLEAN_ENDS = ("finished", "failed", "killed")  # the client told the server, after its last row


def read_log(run: RunRef, store: Store) -> RunLog | None:
    """None if the run's folder is gone."""
    if run.log_file is None:
        return None
    file = store.find_wandb_folder(Path(run.log_file).parent) / Path(run.log_file).name
    return run_log.read(file) if file.is_file() else None


@dataclass
class Receipts:
    no_row: list[Entry] = field(default_factory=list)
    no_file: list[Entry] = field(default_factory=list)  # in the history, but with no video
    delivered: list[Entry] = field(default_factory=list)  # the server has both
    no_record: list[Entry] = field(default_factory=list)  # in the history, but in no side file


def rows_on_server(remote: RemoteRun, keys: set[str]) -> set[str]:
    """The ids of the clips under `keys`, from the whole history and the summary."""
    names = (each + ID_SUFFIX for key in keys for each in possible_keys(key))
    in_rows = {str(row.get(name)) for name in names for row in server.rows(remote, [name])}
    return in_rows | ids_in_summary(remote.summary_metrics.values())


def records_lacking(
    entries: Sequence[Entry], logs: Sequence[RunLog], uploaded: Iterable[Path] | None
) -> list[Entry]:
    """`uploaded` are copies of the server's side files, if it has answered.

    The run of an earlier release, which has never had such files, lacks nothing.
    """
    own = [(log, file) for log in logs for file in side_files.in_folder(log.folder)]
    if uploaded is None:
        uploaded = (file for log, file in own if f"{side_files.FOLDER}/{file.name}" in log.files)
    if not (has := SideFiles.read(uploaded).records) and not own:
        return []
    return [e for e in entries if e.clip.id not in has or not has[e.clip.id].is_settled]


def rows_in_logs(entries: Sequence[Entry], logs: dict[RunRef, RunLog | None]) -> set[str]:
    """If a run's folder is gone, we take what was logged there to have been uploaded."""
    found = {clip_id for log in logs.values() if log for clip_id in log.clip_ids}
    gone = {start for start, log in logs.items() if log is None}
    return found | {entry.clip.id for entry in entries if entry.logged and entry.record.run in gone}


def sort_out(entries: Sequence[Entry], rows: set[str], files: set[str] | None) -> Receipts:
    receipts = Receipts()
    for entry in (each for each in entries if not each.record.replaced):
        if entry.clip.id not in rows:
            receipts.no_row.append(entry)
        elif files is not None:
            has_file = media_name(entry.clip) in files
            (receipts.delivered if has_file else receipts.no_file).append(entry)
    return receipts
