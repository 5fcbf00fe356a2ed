"""The lines of text that `overlay=` puts beside a frame."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from .._store.clip import format_number
from .._video.frames import to_array
from .._video.overlay import Labels
from .options import Overlay
from .step import Step


class Labeller:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._last_score: float | None = None  # a clip may begin in mid-episode

    def labels(self, step: Step, global_step: int | None) -> Labels:
        """Call for each frame: the reward shown is what was earned since the last call."""
        if not self._overlay:
            return ()
        score, is_first = step.episode.score, step.first or not step.episode.length
        earlier = None if is_first else self._last_score
        facts = {
            "global step": global_step,
            "episode": step.episode.number,
            "step": step.episode.length,
            "reward": None if score is None or earlier is None else score - earlier,
            "return": score,
        }
        self._last_score = score
        labels = [(name, "-" if n is None else format_number(n)) for name, n in facts.items()]
        if callable(self._overlay) and step.observation is not None:
            labels += _own_labels(self._overlay(step.observation))
        return labels


def _own_labels(lines: object) -> Labels:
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


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[:200]
