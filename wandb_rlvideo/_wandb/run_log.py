"""Reading a run's own log, the file run-*.wandb in its folder."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._store.format import RunRef
from .open_row import ids_in_summary
from .runs import BLOCK_BYTES

_HEADER_BYTES = 7
ID_SUFFIX = "/clip_id"


@dataclass
class RunLog:
    folder: Path
    run: RunRef
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)  # what was set there directly
    rows: list[dict[str, Any]] = field(default_factory=list)  # those that hold a clip
    names: set[str] = field(default_factory=set)  # all that its history rows have
    files: set[str] = field(default_factory=set)  # those that it has to upload
    metrics: list[Any] = field(default_factory=list)  # wandb's records of `define_metric`
    exit_code: int | None = None  # None if the job was killed

    @property
    def clip_ids(self) -> set[str]:
        """Of the clips in its rows and its summary."""
        ids = {str(row[name]) for row in self.rows for name in row if name.endswith(ID_SUFFIX)}
        return ids | ids_in_summary(self.summary.values())


def read(file: Path) -> RunLog:
    """As far as it is whole."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    log = RunLog(file.parent, RunRef(file.stem.removeprefix("run-")))
    for data in _records(file):
        with suppress(DecodeError, ValueError):
            record = Record.FromString(data)
            if record.HasField("run"):
                run = record.run
                known = (each or None for each in (run.display_name, run.project, run.entity))
                log.run = RunRef(run.run_id or log.run.id, *known)  # type: ignore[arg-type]
            elif record.HasField("metric"):
                log.metrics.append(record.metric)
            elif record.HasField("exit"):
                log.exit_code = record.exit.exit_code
            _update(log.config, [*record.run.config.update, *record.config.update])
            _update(log.summary, record.summary.update)
            log.files.update(each.path for each in record.files.files)
            log.names.update(
                names := [each.key or each.nested_key[0] for each in record.history.item]
            )
            if any(name.endswith(ID_SUFFIX) for name in names):
                log.rows.append(_update({}, record.history.item))
    log.config.pop("_wandb", None)
    return log


def _update(values: dict[str, Any], items: Iterable[Any]) -> dict[str, Any]:
    for item in items:
        *outer, name = item.nested_key or [item.key]
        inner = values
        for each in outer:
            if not isinstance(inner.get(each), dict):
                inner[each] = {}
            inner = inner[each]
        inner[name] = _value(item)
    return values


def _value(item: Any) -> object:
    """Later versions of wandb may write it in a typed field."""
    if spelled := item.value_json or getattr(item, "json", ""):
        return json.loads(spelled)
    typed = (value for kind, value in item.ListFields() if kind.containing_oneof)
    return next(typed, None)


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
