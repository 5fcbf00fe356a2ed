"""What is read from an episode's last info: whether it succeeded, and the values of `info_keys`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._video.frames import to_array

SUCCESS_KEYS = ("is_success", "success")


def success_in(info: Any) -> bool | None:
    """Where it is an array, as for several goals, all must be met."""
    for key in SUCCESS_KEYS:
        flags = _numbers(info, key)
        if flags and all(flag == flag for flag in flags):  # NaN stands for "not known yet"
            return all(flags)
    return None


def values_in(info: Any, keys: Iterable[str]) -> dict[str, float]:
    """Those of `keys` under which there is one number."""
    found = {key: _numbers(info, key) for key in keys}
    return {key: float(numbers[0]) for key, numbers in found.items() if len(numbers) == 1}


def _numbers(info: Any, key: str) -> list[float]:
    if (value := info.get(key) if hasattr(info, "get") else None) is None:
        return []
    with suppress(ValueError):  # a ragged list
        array = to_array(value)
        if array.dtype.kind in "biuf":
            return list(array.reshape(-1).tolist())
    return []
