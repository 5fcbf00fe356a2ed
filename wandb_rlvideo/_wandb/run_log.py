"""Reading the file in which wandb keeps all that one start of a run has logged."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._store.format import RunRef

_HEADER_BYTES, _BLOCK_BYTES = 7, 32768


@dataclass
class RunLog:
    clip_ids: set[str] = field(default_factory=set)  # of the clips that have a history row
    metrics: list[Any] = field(default_factory=list)  # wandb's records of `define_metric`
    exit_code: int | None = None  # None if the job was killed


def read_log(run: RunRef) -> RunLog | None:
    """None if the run's folder is gone."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    if run.log_file is None or not Path(run.log_file).is_file():
        return None
    log = RunLog()
    for data in _records(Path(run.log_file)):
        with suppress(DecodeError):
            record = Record.FromString(data)
            if record.HasField("metric"):
                log.metrics.append(record.metric)
            elif record.HasField("exit"):
                log.exit_code = record.exit.exit_code
            elif b"/clip_id" in data:  # the summary names a clip too, but has no row's items
                for item in record.history.item:
                    if (item.key or item.nested_key[-1]).endswith("/clip_id"):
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
