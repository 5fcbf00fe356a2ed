"""The lines of text that `overlay=` puts beside a frame."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from .._envs.tally import Tally
from .._store.clip import format_number
from .._video.frames import to_array
from .._video.overlay import Labels


class Progress:
    def __init__(self) -> None:
        self._last_score = 0.0

    def labels(self, global_step: int | None, tally: Tally) -> Labels:
        """Call for each frame: the reward shown is what was earned since the last call."""
        reward, self._last_score = tally.score - self._last_score, tally.score
        facts = {
            "global step": global_step,
            "episode": tally.index,
            "step": tally.length,
            "reward": reward if tally.scored and tally.length else None,
            "return": tally.score if tally.scored else None,
        }
        return [(name, "-" if n is None else format_number(n)) for name, n in facts.items()]


def own_labels(lines: Any) -> Labels:
    """What an overlay function returned: a string, a list of them, or a dict."""
    if isinstance(lines, Mapping):
        return [(_one_line(name), _one_line(_spell(value))) for name, value in lines.items()]
    if not isinstance(lines, list | tuple):
        lines = [] if lines is None else _spell(lines).splitlines()
    return [(_one_line(line), "") for line in lines]


def _spell(value: Any) -> str:
    if hasattr(value, "item") and to_array(value).size == 1:
        value = value.item()
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return format_number(value) if is_number else str(value)


def _one_line(text: Any) -> str:
    return " ".join(str(text).split())[:200]
