"""The config entries in which runs differ, and the names that those give them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._store.clip import Clip, run_of

_LONGEST_VALUE = 40  # characters
_MOST_IN_A_NAME = 3  # unless more are needed to tell runs apart
_PLACE_OR_TIME = re.compile(r"^([/~]|\w:\\)|1\d{9}|\d{4}-?\d\d-?\d\d[-_ T/]\d\d")
_SECRET = re.compile(r"((api|wandb|access|secret|private)_?key|token|secret|passw(or)?d)$", re.I)

ByRun = dict[str, dict[str, Any]]  # by `run_of`, and then by an entry's name


def differences(clips: Iterable[Clip]) -> ByRun:
    """Nested entries have dots in their names. Those with the fewest values come first.

    Text that is long, or holds an absolute path, a time or the run's id, tells no experiment.
    A secret must not reach a page that is passed around.
    """
    runs = {run_of(clip): clip for clip in clips}
    flat = {run: dict(flattened(clip.config)) for run, clip in runs.items()}
    values: dict[str, list[str]] = {}
    unfit = set()
    for run, entries in flat.items():
        id_ = runs[run].run_id or ""
        for name, value in entries.items():
            values.setdefault(name, []).append(text := spell(value))
            is_own = _PLACE_OR_TIME.search(text) or (len(id_) >= 8 and id_ in text)
            if (is_own and isinstance(value, str)) or is_secret(name, value):
                unfit.add(name)
            if len(text) > _LONGEST_VALUE:
                unfit.add(name)
    known = sum(map(bool, flat.values()))
    kinds = {name: len(set(texts)) + (len(texts) < known) for name, texts in values.items()}
    names = sorted((n for n in kinds.keys() - unfit if kinds[n] > 1), key=lambda n: (kinds[n], n))
    return {run: {n: own[n] for n in names if n in own} for run, own in flat.items()}


def is_secret(name: str, value: object) -> bool:
    return isinstance(value, str | list) and _SECRET.search(name) is not None


def run_names(differing: ByRun) -> dict[str, str]:
    """Such as "lr=0.001 · seed=2". Entries that tell more runs apart go before those that don't."""
    kinds = Counter(
        n for n, _ in {(n, spell(v)) for own in differing.values() for n, v in own.items()}
    )
    order = sorted(kinds, key=lambda name: (kinds[name], name))
    needed: list[str] = []
    groups = dict.fromkeys(differing, "")
    for name in order:
        split = {
            id_: f"{groups[id_]}\n{spell(own.get(name, ''))}" for id_, own in differing.items()
        }
        if len(set(split.values())) > len(set(groups.values())):
            groups = split
            needed.append(name)
    spare = [name for name in order if name not in needed][: max(0, _MOST_IN_A_NAME - len(needed))]
    shown = sorted([*needed, *spare])
    return {
        id_: " · ".join(f"{name}={spell(own[name])}" for name in shown if name in own)
        for id_, own in differing.items()
    }


def spell(value: object) -> str:
    """The server may give 1.0 back as 1."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
