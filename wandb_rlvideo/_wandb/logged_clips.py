"""Reading clips back from a run's history and summary, where no side file describes them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._base.messages import describe, one_line, say_once
from .._store.clip import Clip
from .._store.format import DAMAGE, FORMAT, loads
from .run_log import ID_SUFFIX

_WHOLE_NUMBERS = ("global_step", "iteration", "episode", "env_index")
_NUMBERS = ("episode_return", "episode_length")
_FLAGS = ("is_success", "success_once")
_GROUPS = {"episode_return": "agent_returns", "reward": "reward_terms", "label": "labels"}


class LoggedClip(NamedTuple):
    clip: Clip
    video: str | None  # its name among the run's files. None if the script logged the video.


def clips_in(rows: Iterable[Mapping[str, Any]], summary: Mapping[str, Any]) -> Iterator[LoggedClip]:
    """The reverse of `metadata`. What makes no sense is named and skipped."""
    for key, video, values in (*_in_rows(rows), *_in_summary(summary)):
        try:
            video = video if isinstance(video, Mapping) else {}
            clip = _clip(key, values, str(video.get("caption") or ""))
            yield LoggedClip(clip, video.get("path"))
        except DAMAGE as error:
            name = one_line(f"{values.get('clip_id')!r:.60} under {key!r:.60}")
            say_once(("logged clip", key), f"skipped the clip {name} ({describe(error)})")


def _in_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    for row in rows:
        keys = [n.removesuffix(ID_SUFFIX) for n in row if n.endswith(ID_SUFFIX) and row[n]]
        for key in keys:
            parts = {n[len(key) + 1 :]: v for n, v in row.items() if n.startswith(f"{key}/")}
            values = {name: v for name, v in parts.items() if not name.startswith("clip_")}
            # Where the script has one of our names, ours has made way.
            values |= {n.removeprefix("clip_"): v for n, v in parts.items() if n not in values}
            values["clip_id"] = values.pop("id")
            yield key, row.get(key), {name: v for name, v in values.items() if v is not None}


def _in_summary(summary: Mapping[str, Any]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    for name, value in summary.items():
        key, is_extra, _ = name.rpartition("/extra")
        numbers = summary.get(f"{name}/numbers")
        if is_extra and isinstance(value, Mapping) and isinstance(numbers, list):
            for video, values in zip(value.get("videos") or (), numbers, strict=False):
                yield key, video, values


def _clip(key: str, values: Mapping[str, Any], caption: str) -> Clip:
    """By way of a record, whose reader checks the types."""
    fields: dict[str, Any] = {"key": key, "partial": caption.split(" · ")[-1] == "partial"}
    for name, value in values.items():
        group, _, member = name.partition("/")
        if name == "clip_id":
            fields["id"] = value
        elif name in _WHOLE_NUMBERS:
            fields[name] = int(value)
        elif name in _NUMBERS:
            number = float(value)  # wandb spells what is not finite as text
            is_whole = name == "episode_length" and math.isfinite(number) and number.is_integer()
            fields[name] = int(number) if is_whole else number
        elif name in _FLAGS:
            fields[name] = bool(value)
        elif member and group in _GROUPS:
            fields.setdefault(_GROUPS[group], {})[member] = value
        elif not member and isinstance(value, int | float):
            fields.setdefault("info", {})[name] = value
    record = {"format": FORMAT, "video": "", "commit": False, "run": None, "clip": fields}
    return loads(json.dumps(record), Path()).clip
