"""Finding out which clips a run really has.

wandb doesn't say when an upload fails, and a killed run loses what it had not yet written.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._store.format import RunRef
from .._store.pruning import media_name
from .._store.store import Entry, Store
from .open_row import ids_in_summary, possible_keys
from .runs import BLOCK_BYTES

_HEADER_BYTES = 7
RemoteRun = Any  # a run of wandb's public API
CLEAN_ENDS = ("finished", "failed", "killed")  # the client told the server, after its last row

_MOST_PAGES = 200  # pages go by step, and a script that passes step= may have taken billions
_LEAST_PAGE_STEPS = 1000


@dataclass
class RunLog:
    folder: Path
    names: set[str] = field(default_factory=set)  # all that its history rows have
    clip_ids: set[str] = field(default_factory=set)  # of the clips in its rows and its summary
    metrics: list[Any] = field(default_factory=list)  # wandb's records of `define_metric`
    exit_code: int | None = None  # None if the job was killed


def read_log(run: RunRef, store: Store) -> RunLog | None:
    """None if the run's folder is gone."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    if run.log_file is None:
        return None
    log = RunLog(store.find_wandb_folder(Path(run.log_file).parent))
    if not (file := log.folder / Path(run.log_file).name).is_file():
        return None
    for data in _records(file):
        with suppress(DecodeError):
            record = Record.FromString(data)
            if record.HasField("metric"):
                log.metrics.append(record.metric)
            elif record.HasField("exit"):
                log.exit_code = record.exit.exit_code
            values = (json.loads(item.value_json or "0") for item in record.summary.update)
            log.clip_ids |= ids_in_summary(values)
            for item in record.history.item:
                log.names.add(name := item.key or item.nested_key[0])
                if name.endswith("/clip_id"):
                    log.clip_ids.add(_text(item))
    return log


def _text(item: Any) -> str:
    """Later versions of wandb may write a value in a typed field."""
    spelled = item.value_json or getattr(item, "json", "")
    return str(json.loads(spelled) if spelled else item.text)


def _records(file: Path) -> Iterator[bytes]:
    """The complete records of a run-*.wandb file, which is in LevelDB's log format."""
    with file.open("rb") as stream:
        record, position = b"", _HEADER_BYTES
        while block := stream.read(BLOCK_BYTES):
            while position + _HEADER_BYTES <= len(block):
                length = int.from_bytes(block[position + 4 : position + 6], "little")
                kind, start = block[position + 6], position + _HEADER_BYTES
                position = start + length
                record += block[start:position]
                if kind in (1, 4) and position <= len(block):  # a whole record, or its last part
                    yield record
                    record = b""
            position = 0


@dataclass
class Receipts:
    no_row: list[Entry] = field(default_factory=list)
    no_file: list[Entry] = field(default_factory=list)  # in the history, but with no video
    delivered: list[Entry] = field(default_factory=list)  # the server has both


def find_run(run: RunRef) -> RemoteRun:
    """Raises if the server can't be asked, or has no such run."""
    import wandb

    api = wandb.Api()
    project = run.project or api.settings.get("project") or "uncategorized"
    return api.run("/".join(filter(None, (run.entity, project, run.id))))


def rows_on_server(remote: RemoteRun, keys: set[str]) -> set[str]:
    """The ids of the clips under `keys`, from the whole history and the summary."""
    names = (f"{each}/clip_id" for key in keys for each in possible_keys(key))
    in_rows = {str(row.get(name)) for name in names for row in _rows_with(name, remote)}
    return in_rows | ids_in_summary(remote.summary_metrics.values())


def _rows_with(name: str, remote: RemoteRun) -> Iterator[Any]:
    steps = remote.lastHistoryStep + 1
    page = max(_LEAST_PAGE_STEPS, steps // _MOST_PAGES + 1)
    if "use_cache" in inspect.signature(remote.scan_history).parameters:
        # A run's cached history doesn't grow when the run does.
        yield from remote.scan_history([name], page, use_cache=False)
    else:  # older clients ask for one row fewer than a page can hold, and the server then samples
        for first in range(0, steps, page):
            yield from remote.scan_history([name], page + 1, first, first + page)


def files_on_server(remote: RemoteRun) -> set[str]:
    return {file.name for file in remote.files(per_page=500) if file.size}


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
