"""What the gallery and the players share: their templates, and short names for runs."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .._store.clip import Clip, run_of
from .._store.format import NO_RUN
from . import configs

_FITS, _LONGEST = 20, 32  # characters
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


def full_and_short(clips: Sequence[Clip]) -> dict[str, tuple[str, str]]:
    """By `run_of`. Labels that would be alike get the id or the path, as in "baseline (1a2b3c4d)".

    A short one is the config entries that differ, with the run's name where those are not enough.
    """
    runs = {run_of(clip): clip for clip in clips}
    names = {run: run_label(clip) for run, clip in runs.items()}
    uses, ids = Counter(names.values()), Counter(clip.run_id for clip in runs.values())
    short, by_config = _shorten(set(uses)), configs.run_names(configs.differences(clips))
    alike, labels = Counter(by_config.values()), {}
    for number, (run, name) in enumerate(names.items(), 1):
        id_, path = runs[run].run_id, runs[run].run_path or str(number)
        which = id_ if id_ and ids[id_] == 1 else path.removeprefix(f"{NO_RUN}/")
        suffix = f" ({which})" if uses[name] > 1 else ""
        parts = [by_config[run]] if by_config[run] else []
        if not parts or alike[parts[0]] > 1:
            parts.append(short[name] + suffix)
        labels[run] = name + suffix, " · ".join(parts)
    return labels


def _shorten(names: set[str]) -> dict[str, str]:
    cleanrl = {name: match.groups() for name in names if (match := _CLEANRL.fullmatch(name))}
    long = {name: _SEPARATOR.split(name) for name in names - cleanrl.keys() if len(name) > _FITS}
    short = {name: name for name in names} | _cleanrl_labels(cleanrl) | _without_shared_words(long)
    uses = Counter(short.values())
    short = {name: label if uses[label] == 1 else name for name, label in short.items()}
    too_long = sorted(label for label in short.values() if len(label) > _LONGEST)
    cut = _without_shared_stretches(too_long) if too_long[1:] else {}
    return {name: cut.get(label, label) for name, label in short.items()}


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
    pairs = {
        name: [(parts[n - 2] if n and word[:1].isdigit() else "", word) for n, word in words]
        for name, parts in names.items()
        for words in [list(enumerate(parts))[::2]]
    }  # A bare number needs the word before it, as in "seed_3".
    shared = set.intersection(*map(set, pairs.values())) if len(names) > 1 else set()
    labels = {}
    for name, parts in names.items():
        own = [
            (2 * n, before)
            for n, (before, word) in enumerate(pairs[name])
            if (before, word) not in shared
        ]
        kept = {n for n, _ in own} | {n - 2 for n, before in own if before}
        kept |= {n + 1 for n in kept if n + 2 in kept}
        marked = "".join(part if n in kept else "…" for n, part in enumerate(parts))
        labels[name] = re.sub("…+", "…", marked) if kept else name
    return labels


def _without_shared_stretches(labels: list[str]) -> dict[str, str]:
    """Cut what lies between the places where these sorted labels part, to bring those in sight."""
    forks = [len(os.path.commonprefix(pair)) for pair in itertools.pairwise(labels)]  # noqa: RUF071
    cut = {}
    for place, label in enumerate(labels):
        own = {
            *itertools.accumulate(forks[:place][::-1], min),
            *itertools.accumulate(forks[place:], min),
        }
        edges = [0, *sorted(own)]
        stretches = [label[start:end] for start, end in itertools.pairwise(edges)]
        brief = (text if len(text) <= 14 else f"{text[:7]}…{text[-6:]}" for text in stretches)
        cut[label] = "".join(brief) + label[edges[-1] :]
    return cut
