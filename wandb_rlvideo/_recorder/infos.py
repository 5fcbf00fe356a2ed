"""What we read from one env's info: success, numbers, reward terms and text."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._base.lazy_numpy import np
from .._store.clip import TASK
from .._video.frames import to_array

SUCCESS_KEYS = ("is_success", "success")
# With the label that each gives. Of two for one label, the later counts.
_TEXT_KEYS = {
    "task_name": TASK,
    "task": TASK,
    "mission": "mission",
    "task_description": "instruction",
    "language_instruction": "instruction",
    "instruction": "instruction",
}
_TERM_GROUPS = ("rewards", "reward_terms", "reward_components", "reward_info")
_TERM_KEY = re.compile(r"reward[_/](.+)|(.+)_reward")
# These are the whole reward in another form, or its sum so far.
_NO_TERMS = re.compile(r"(unscaled|raw|original|total|sum|cumulative|episod(e|ic))(_.*)?")


def success_in(info: Any) -> bool | None:
    """Where it is an array, as for several goals, all must be met."""
    for key in SUCCESS_KEYS:
        flags = None if (value := _get(info, key)) is None else _numbers(value)
        if flags and all(flag == flag for flag in flags):  # NaN stands for "not known yet"
            return all(flags)
    return None


def values_in(info: Any, keys: Iterable[str]) -> dict[str, float]:
    """Those of `keys` under which there is one number."""
    return _single_numbers({key: _get(info, key) for key in keys})


def terms_in(info: Any, reward: object) -> dict[str, float]:
    """One step's. The parts of a vector reward are named by their places."""
    parts = _numbers(reward)
    terms: dict[str, object] = {str(n): part for n, part in enumerate(parts)} if parts[1:] else {}
    for key, name in _term_keys(tuple(info)) if isinstance(info, Mapping) else ():
        value = info.get(key)
        if key in _TERM_GROUPS and isinstance(value, Mapping):
            terms |= {term: value.get(each) for each, term in _term_keys(tuple(value), True)}
        elif key not in _TERM_GROUPS:
            terms[name] = value
    return _single_numbers(terms)


def texts_in(source: Mapping[Any, Any], keys: Sequence[str]) -> dict[str, str]:
    """By label, from an info or an observation. Each of `keys` gives a label of its own name."""
    texts: dict[str, str] = {}
    if not keys and _TEXT_KEYS.keys().isdisjoint(source):
        return texts
    for key, name in (*_TEXT_KEYS.items(), *zip(keys, keys, strict=True)):
        value = source.get(key)
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, str):
            texts[name] = value
    return texts


@functools.lru_cache(maxsize=256)
def _term_keys(keys: tuple[Any, ...], are_in_group: bool = False) -> list[tuple[Any, str]]:
    """Those that hold a term or a group of them, each with its name. Steps have the same keys."""
    names = {}
    for key in keys:
        if match := _TERM_KEY.fullmatch(str(key)):
            names[key] = match[1] or match[2]
        elif are_in_group or key in _TERM_GROUPS:
            names[key] = str(key)
    return [(key, name) for key, name in names.items() if not _NO_TERMS.fullmatch(name)]


def _get(info: Any, key: str) -> object:
    return info.get(key) if hasattr(info, "get") else None


def _single_numbers(values: Mapping[str, object]) -> dict[str, float]:
    found = {}
    for name, value in values.items():
        if isinstance(value, float):
            found[name] = float(value)
        elif math.prod(getattr(value, "shape", ())) == 1 and len(numbers := _numbers(value)) == 1:
            found[name] = float(numbers[0])
    return found


def _numbers(value: object) -> list[float]:
    if isinstance(value, (float, int)):
        return [value]
    if not (value is None or isinstance(value, str | Mapping)):
        with suppress(ValueError, TypeError, RuntimeError):  # as for a ragged list
            array = to_array(value)
            if array.dtype.kind in "biuf":
                return list(array.reshape(-1).tolist())
    return []
