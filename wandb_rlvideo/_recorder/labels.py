"""An episode's labels: the text that `label()` is given, or that an env tells by itself.

A label may be given to the process, to a thread or to one env, here or in a parent. Each carries
its time and the latest counts, so no copy of them has to be kept in step with another.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from .._base.messages import say_once
from .._store.clip import TASK
from .._wandb import worker_channel

MOST_LABELS, LONGEST_NAME, LONGEST_TEXT = 16, 64, 1000

# By name: when it was given, or 0 if it was found, and its text or a list with each sub-env's.
# None takes earlier calls back, and an empty text hides what was found too.
Given = Mapping[str, tuple[int, str | list[str | None] | None]]
Row = tuple[int, int]  # a sub-env's index, and how many there are

is_used = False  # whether this process has given any


class Labels:
    """Those that one owner has been given. `given` is replaced, and never changed."""

    given: Given = {}
    found: Given = {}  # what an env's class tells

    def change(self, given: Given) -> None:
        """Removing a label that this owner has never had can only mean one that was found."""
        global is_used
        changed = dict(self.given)
        for name, (when, text) in given.items():
            hides = text is None and changed.get(name, (0, ""))[1] == ""
            changed[name] = when, "" if hides else text
        is_used, self.given = True, changed


class _ThreadsLabels(Labels, threading.local):
    pass


of_process, of_thread = Labels(), _ThreadsLabels()


def current(own: Labels | None = None) -> tuple[Given, ...]:
    """All that hold for a step which this thread takes now, to be `merged` if they are needed."""
    parents = channel.labels() if (channel := worker_channel.parents) else {}
    shared = parents, of_process.given, of_thread.given
    return (*shared, own.given, own.found) if own else shared


def merged(*each: Given) -> Given:
    latest: dict[str, Any] = {}
    were_found = {}
    for given in each:
        for name, entry in given.items():
            if name not in latest or entry[0] >= latest[name][0]:
                latest[name] = entry
            if not entry[0]:
                were_found[name] = entry
    return latest | {name: entry for name, entry in were_found.items() if latest[name][1] is None}


def in_force(own: Labels | None = None) -> Given:
    return merged(*current(own))


def task_in(given: Given) -> str | None:
    text = given[TASK][1] if TASK in given else None
    return text if text and isinstance(text, str) else None


def found(texts: Mapping[str, str]) -> Given:
    """Any call of `label()` goes before these."""
    return {name: (0, _text(name, text)) for name, text in texts.items()}


def of_file(path: Path, *, by_recorder: bool) -> Given:
    """The name that the script gave it, which a recorder's stock name is not."""
    return {} if by_recorder and path.name.startswith("rl-video-") else found({"file": path.stem})


def parsed(labels: Mapping[str, object]) -> Given:
    """What can't be a label removes the earlier one of that name, which would now be false."""
    now, given = time.perf_counter_ns(), {}
    for name, value in labels.items():
        if 0 < len(name) <= LONGEST_NAME and name.isprintable() and "*" not in name:
            given[name] = now, _texts(name, value)
        else:
            limit = f"1 to {LONGEST_NAME} printable characters, and no *"
            _mention_left_out(name[: LONGEST_NAME + 1], f"a label's name must have {limit}")
    return given


def of_row(given: Given, row: Callable[[], Row]) -> Given:
    """With one sub-env's text in the place of each list."""
    chosen = dict(given)
    for name, (when, texts) in given.items():
        if isinstance(texts, list):
            index, size = row()
            if len(texts) != size:
                _mention_left_out(name, f"it needs a row for each of {size} envs, got {len(texts)}")
            chosen[name] = when, texts[index] if len(texts) == size else None
    return chosen


def texts_in(each: Iterable[Given]) -> dict[str, str]:
    """For a clip, which lists the texts of its episodes where they differ."""
    by_name: dict[str, dict[str, None]] = {}
    for given in each:
        for name, (_, text) in given.items():
            if text and isinstance(text, str):
                by_name.setdefault(name, {})[text] = None
    if len(by_name) > MOST_LABELS:
        text = f"a clip has at most {MOST_LABELS} labels, so the last ones are left out."
        say_once("many labels", text)
    return {name: _cut(name, ", ".join(by_name[name])) for name in list(by_name)[:MOST_LABELS]}


def _texts(name: str, value: Any) -> str | list[str | None] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        return [_text(name, each) for each in value]
    return _text(name, value)


def _text(name: str, value: Any) -> str | None:
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str | Real | PathLike):
        # Half a character, as from a file name in another encoding, can't be sent to W&B.
        return _cut(name, str(value).strip()).encode(errors="replace").decode() or None
    if value is not None:
        _mention_left_out(name, f"it must be text or a number, got a {type(value).__name__}")
    return None


def _cut(name: str, text: str) -> str:
    if len(text) <= LONGEST_TEXT:
        return text
    say_once(("long label", name), f"the label {name!r} is cut at {LONGEST_TEXT:,} characters.")
    return f"{text[: LONGEST_TEXT - 1]}…"


def _mention_left_out(name: str, cause: str) -> None:
    say_once(("label", name), f"the label {name!r} is left out, and training goes on: {cause}.")
