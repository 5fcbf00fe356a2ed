"""What the gallery and the players share: their templates, and short names for runs."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from .._store.clip import Clip
from . import configs

_FITS = 20  # characters
_CLEANRL = re.compile(r"(.+?)__(.+)__(\d+)__(\d{9,})")  # env, algorithm, seed, time
_SEPARATOR = re.compile(r"([\s_/,|]+|(?<![\d.]e)(?<!=)-)")  # but not the minus of a number


@functools.cache
def _environment() -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: object) -> str:
    return str(_environment().get_template(template).render(**values))


def run_label(clip: Clip) -> str:
    return clip.run_name or clip.run_id or "no run"


def full_and_short(clips: Sequence[Clip]) -> dict[str | None, tuple[str, str]]:
    """By run id. Labels that would be alike get the id, as in "baseline (1a2b3c4d)".

    A short one is the config entries that differ, with the run's name where those are not enough.
    """
    names = {clip.run_id: run_label(clip) for clip in clips}
    short = _shorten(set(names.values()))
    uses = Counter(names.values())
    ids = {id_: f" ({id_})" if uses[name] > 1 else "" for id_, name in names.items()}
    by_config = configs.run_names(configs.differences(clips))
    alike, labels = Counter(by_config.values()), {}
    for id_, name in names.items():
        parts = [by_config[id_]] if by_config[id_] else []
        if not parts or alike[parts[0]] > 1:
            parts.append(short[name] + ids[id_])
        labels[id_] = name + ids[id_], " · ".join(parts)
    return labels


def _shorten(names: set[str]) -> dict[str, str]:
    cleanrl = {name: match.groups() for name in names if (match := _CLEANRL.fullmatch(name))}
    short = _cleanrl_labels(cleanrl)
    by_length: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for name in names - cleanrl.keys():
        if len(name) > _FITS:
            parts = _SEPARATOR.split(name)
            by_length[len(parts)][name] = parts
    for alike in by_length.values():
        short |= _without_shared_words(alike)
    uses = Counter(short.get(name, name) for name in names)
    return {
        name: short[name] if name in short and uses[short[name]] == 1 else name for name in names
    }


def _cleanrl_labels(runs: dict[str, tuple[str, ...]]) -> dict[str, str]:
    differing = [n for n in (0, 1) if len({fields[n] for fields in runs.values()}) > 1]
    uses = Counter(fields[:3] for fields in runs.values())
    labels = {}
    for name, fields in runs.items():
        time = [fields[3]] if uses[fields[:3]] > 1 else []
        labels[name] = " · ".join([*(fields[n] for n in differing), f"seed {fields[2]}", *time])
    return labels if len(runs) > 1 else {}


def _without_shared_words(names: dict[str, list[str]]) -> dict[str, str]:
    """Each name comes as its words, with the separators between them."""
    columns = list(zip(*names.values(), strict=True))
    kept = {n for n, column in enumerate(columns) if len(set(column)) > 1}
    # A bare number needs the word before it, as in "seed_3".
    kept |= {n - back for n in kept for back in (1, 2) if n > 1 and columns[n][0][:1].isdigit()}
    kept |= {n + 1 for n in kept if n + 2 in kept}
    labels = {}
    for name, parts in names.items():
        marked = "".join(part if n in kept else "…" for n, part in enumerate(parts))
        labels[name] = re.sub("…+", "…", marked)
    return labels if kept else {}
