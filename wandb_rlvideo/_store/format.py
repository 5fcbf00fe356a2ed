"""The store's file format: one JSON record for each clip. docs/store.md describes it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .clip import Clip

FORMAT = 1
NO_RUN = "no-run"
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)

_NUMBER = (int, float)
_CLIP_FIELDS: dict[str, type | tuple[type, ...]] = {
    "id": str,
    "key": str,
    "global_step": int,
    "start_step": int,
    "step_source": str,
    "iteration": int,
    "episode": int,
    "episode_return": _NUMBER,
    "episode_length": _NUMBER,
    "partial": bool,
    "terminated": bool,
    "truncated": bool,
    "is_success": bool,
    "success_once": bool,
    "agent_returns": dict,
    "env_index": int,
    "frames": int,
}
_NUMBERS_BY_NAME = ("info", "reward_terms")
_OPTIONAL: dict[str, type] = {"delivered": bool, "span": str, "original": str, "replaced": bool}
_RUN_FIELDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("id", "name", "project", "entity", "log_file"), str),
    "offline": bool,
}


class DamagedRecord(ValueError):
    """A record that can't be used. The message names its file."""


def digest_of(run_path: str) -> str:
    """For file names, in a folder that namesakes from other projects share."""
    return hashlib.sha256(run_path.encode(errors="replace")).hexdigest()[:8]


def new_runless_path() -> str:
    return f"{NO_RUN}/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class RunRef:
    """Enough to find a run again from another process, or on another day."""

    id: str
    name: str | None = None
    project: str | None = None
    entity: str | None = None
    offline: bool = False
    log_file: str | None = None  # its run-*.wandb

    @property
    def path(self) -> str:
        """An id is unique only within its project."""
        return f"{self.project or 'uncategorized'}/{self.id}"

    @property
    def digest(self) -> str:
        return digest_of(self.path)

    @property
    def is_job(self) -> bool:
        """Whether it stands for a job that has no W&B run of its own."""
        return self.log_file is None

    def is_same_run(self, other: RunRef | None) -> bool:
        """Each start of a run has a reference of its own. Offline, the entity may be unknown."""
        if other is None or other.path != self.path:
            return False
        return not (self.entity and other.entity) or self.entity == other.entity


@dataclass(frozen=True)
class ClipRecord:
    clip: Clip
    run: RunRef | None
    commit: bool = False
    delivered: bool = False  # whether the server is known to have its row and its video
    span: str | None = None  # from which the run's process may still correct the clip's steps
    original: str | None = None  # the SHA-256 of the script's file that it copies, or makes way for
    replaced: bool = False  # whether the run has a video of the script's in its place

    def for_run(self, run: RunRef | None) -> ClipRecord:
        id_, name, path = (run.id, run.name, run.path) if run else (None, None, self.clip.run_path)
        clip = dataclasses.replace(self.clip, run_id=id_, run_name=name, run_path=path)
        return dataclasses.replace(self, clip=clip, run=run)


def dumps(record: ClipRecord, indent: int | None = 1) -> str:
    clip = {name: getattr(record.clip, name) for name in _CLIP_FIELDS}
    clip["episode_return"] = _spell(clip["episode_return"])
    for name in ("iteration", "success_once"):
        if clip[name] is None:
            del clip[name]
    if returns := clip["agent_returns"]:
        clip["agent_returns"] = {agent: _spell(value) for agent, value in returns.items()}
    for part in _NUMBERS_BY_NAME:
        if numbers := getattr(record.clip, part):
            clip[part] = {name: _spell(value) for name, value in numbers.items()}
    if record.clip.labels:
        clip["labels"] = dict(record.clip.labels)
    if record.clip.run_path and not record.run:
        clip["run_path"] = record.clip.run_path
    run = record.run and dataclasses.asdict(record.run)
    head = {"format": FORMAT, "video": record.clip.path.name, "commit": record.commit}
    head |= {name: value for name in _OPTIONAL if (value := getattr(record, name))}
    return json.dumps({**head, "run": run, "clip": clip}, indent=indent, allow_nan=False)


def loads(text: str | bytes, video_folder: Path) -> ClipRecord:
    """Raises one of DAMAGE on a damaged record."""
    data = json.loads(text)
    if data["format"] != FORMAT:
        raise ValueError(f"it has format {data['format']!r}, and this release reads {FORMAT}")
    fields = {name: data["clip"].get(name) for name in _CLIP_FIELDS}
    if isinstance(fields["episode_return"], str):
        fields["episode_return"] = float(fields["episode_return"])
    _check_types("", fields, _CLIP_FIELDS, required=("id", "key", "partial"))
    if returns := fields["agent_returns"]:
        fields["agent_returns"] = {agent: float(value) for agent, value in returns.items()}
    if not fields["id"].isalnum() or Path(data["video"]).name != data["video"]:
        raise ValueError("it points outside its folder")
    for part in _NUMBERS_BY_NAME:
        fields[part] = {name: float(value) for name, value in data["clip"].get(part, {}).items()}
    labels = data["clip"].get("labels", {})
    _check_types("label ", labels, dict.fromkeys(labels, str), required=tuple(labels))
    if run_path := data["clip"].get("run_path"):
        fields["run_path"] = str(run_path)
    clip = Clip(path=video_folder / data["video"], labels=labels, **fields)
    run = None if data["run"] is None else RunRef(**data["run"])
    if run:
        _check_types("run's ", vars(run), _RUN_FIELDS, required=("id",))
    optional = {name: kind(data[name]) for name, kind in _OPTIONAL.items() if name in data}
    return ClipRecord(clip, None, bool(data["commit"]), **optional).for_run(run)


def _check_types(
    owner: str,
    fields: Mapping[str, object],
    types: Mapping[str, type | tuple[type, ...]],
    required: tuple[str, ...],
) -> None:
    for name, value in fields.items():
        is_missing = name in required and value in (None, "")
        if is_missing or not (value is None or isinstance(value, types[name])):
            raise ValueError(f"its {owner}{name} is {value!r}")


def _spell(number: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so they go as strings."""
    return number if number is None or math.isfinite(number) else str(number)
