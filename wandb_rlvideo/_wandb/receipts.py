"""Finding out whether a run really has the clips that were logged to it.

wandb doesn't say when an upload fails, and a killed run loses what it had not yet written.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._store.format import RunRef
from .._store.store import Entry

_CLEAN_ENDS = ("finished", "failed", "killed")  # the client told the server, after its last row
_MOST_ROWS = 100_000
_HEADER_BYTES, _BLOCK_BYTES = 7, 32768


@dataclass
class Missing:
    rows: list[Entry] = field(default_factory=list)  # not in the run's history
    files: list[Entry] = field(default_factory=list)  # in its history, but with no video


def ask_log(run: RunRef, logged: Sequence[Entry]) -> Missing:
    """Look in the run's own folder. If that is gone, we take it to have been uploaded."""
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    if run.log_file is None or not Path(run.log_file).is_file():
        return Missing()
    unseen = {entry.clip.id.encode(): entry for entry in logged}
    for record in _log_records(Path(run.log_file)):
        # The summary names a clip just before its row does, and a kill can fall between the two.
        if b"/clip_id" in record and Record.FromString(record).HasField("history"):
            unseen = {clip_id: entry for clip_id, entry in unseen.items() if clip_id not in record}
    return Missing(rows=list(unseen.values()))


def ask_server(run: RunRef, logged: Sequence[Entry]) -> Missing:
    import wandb

    remote = wandb.Api().run(f"{run.entity}/{run.project}/{run.id}")
    seen = set()
    for name in {f"{entry.clip.key}/clip_id" for entry in logged}:
        rows = remote.history(keys=[name], samples=_MOST_ROWS, pandas=False)
        seen |= {row[name] for row in rows if name in row}
    missing = Missing(rows=[entry for entry in logged if entry.clip.id not in seen])
    if not seen and remote.state in _CLEAN_ENDS:
        # More likely a server that doesn't return text values than a run with no clip at all.
        missing = ask_log(run, logged)
    # wandb ends a media file's name with the start of its hash.
    uploaded = {Path(file.name).stem[-20:] for file in remote.files(per_page=500) if file.size}
    for entry in logged:
        digest = hashlib.sha256(entry.clip.path.read_bytes()).hexdigest()
        if digest[:20] not in uploaded and entry not in missing.rows:
            missing.files.append(entry)
    return missing


def _log_records(file: Path) -> Iterator[bytes]:
    """The complete records of a run-*.wandb file, which is in LevelDB's log format."""
    with file.open("rb") as stream:
        record, position = b"", _HEADER_BYTES
        while block := stream.read(_BLOCK_BYTES):
            while position + _HEADER_BYTES <= len(block):
                length = int.from_bytes(block[position + 4 : position + 6], "little")
                kind, start = block[position + 6], position + _HEADER_BYTES
                position = start + length
                record += block[start:position]
                if kind in (1, 4) and position <= len(block):  # a whole record, or its last part
                    yield record
                    record = b""
            position = 0
