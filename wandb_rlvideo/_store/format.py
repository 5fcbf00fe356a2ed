"""The store's file format: one JSON record for each clip. docs/store.md describes it."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path

from .clip import Clip

FORMAT = 1

_NUMBER = (int, float)
_CLIP_FIELDS: dict[str, type | tuple[type, ...]] = {
    "id": str,
    "key": str,
    "global_step": int,
    "start_step": int,
    "step_source": str,
    "episode": int,
    "episode_return": _NUMBER,
    "episode_length": _NUMBER,
    "partial": bool,
    "terminated": bool,
    "truncated": bool,
    "is_success": bool,
    "agent_returns": dict,
    "env_index": int,
    "frames": int,
}


class DamagedRecord(ValueError):
    """A record that can't be used. The message names its file."""


@dataclass(frozen=True)
class RunRef:
    """Enough to find a run again from another process, or on another day."""

    id: str
    name: str | None = None
    project: str | None = None
    entity: str | None = None
    offline: bool = False
    log_file: str | None = None  # its run-*.wandb


@dataclass(frozen=True)
class ClipRecord:
    clip: Clip
    run: RunRef | None
    commit: bool = False

    def for_run(self, run: RunRef | None) -> ClipRecord:
        id_, name = (run.id, run.name) if run else (None, None)
        clip = dataclasses.replace(self.clip, run_id=id_, run_name=name)
        return ClipRecord(clip, run, self.commit)


def dumps(record: ClipRecord) -> str:
    clip = {name: getattr(record.clip, name) for name in _CLIP_FIELDS}
    clip["episode_return"] = _spell(clip["episode_return"])
    if returns := clip["agent_returns"]:
        clip["agent_returns"] = {agent: _spell(value) for agent, value in returns.items()}
    run = record.run and dataclasses.asdict(record.run)
    head = {"format": FORMAT, "video": record.clip.path.name, "commit": record.commit}
    return json.dumps({**head, "run": run, "clip": clip}, indent=1, allow_nan=False)


def loads(text: str | bytes, video_folder: Path) -> ClipRecord:
    """Raises ValueError, KeyError, TypeError or AttributeError on a damaged record."""
    data = json.loads(text)
    if data["format"] != FORMAT:
        raise ValueError(f"it has format {data['format']!r}, and this release reads {FORMAT}")
    fields = {name: data["clip"].get(name) for name in _CLIP_FIELDS}
    if isinstance(fields["episode_return"], str):
        fields["episode_return"] = float(fields["episode_return"])
    for name, value in fields.items():
        optional = value is None and name not in ("id", "key", "partial")
        if not (optional or isinstance(value, _CLIP_FIELDS[name])):
            raise ValueError(f"its {name} is {value!r}")
    if returns := fields["agent_returns"]:
        fields["agent_returns"] = {agent: float(value) for agent, value in returns.items()}
    if not fields["id"].isalnum() or Path(data["video"]).name != data["video"]:
        raise ValueError("it points outside its folder")
    clip = Clip(path=video_folder / data["video"], **fields)
    return ClipRecord(clip, None, bool(data["commit"])).for_run(
        data["run"] and RunRef(**data["run"])
    )


def _spell(number: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so they go as strings."""
    return number if number is None or math.isfinite(number) else str(number)
