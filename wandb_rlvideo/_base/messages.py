"""What we tell the user, and the guard that keeps our faults away from training."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import forks

_said: set[Hashable] = set()
_progress_bars: list[Any] = forks.emptied_after_fork([])
flags: set[str] = set()  # the keywords that `run` has flags for, if it started the script


def option(keyword: str) -> str:
    """Spell "keep=", "replay=True" or "max_disk_mb=5" as the user would give it."""
    name, _, value = keyword.partition("=")
    if name not in flags:
        return keyword
    return f"--{name.replace('_', '-')}{'' if value in ('', 'True') else f' {value}'}"


def say(text: str) -> None:
    # Not `warnings`: a script run with `-W error` would crash on it.
    with suppress(OSError, ValueError):  # stderr may be closed, or on the disk that is full
        for bar in _progress_bars:
            bar.clear()
        sys.stderr.write(f"wandb_rlvideo: {text}\n")
        sys.stderr.flush()


def say_once(topic: Hashable, text: str) -> None:
    if topic not in _said:
        _said.add(topic)
        say(text)


def mute(topic: Hashable) -> None:
    _said.add(topic)


@contextmanager
def progress_bar(doing: str, total: int, unit: str = "clip") -> Iterator[Any]:
    """A tqdm bar that makes way for what we say."""
    from tqdm import tqdm

    threadless = type("Bar", (tqdm,), {"monitor_interval": 0})  # it may be made at exit
    with threadless(desc=f"wandb_rlvideo: {doing}", total=total, unit=unit) as bar:
        _progress_bars.append(bar)
        try:
            yield bar
        finally:
            _progress_bars.remove(bar)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """Without the control characters that would break a line, or work a terminal."""
    return re.sub(r"[\x00-\x20\x7f-\x9f\u2028\u2029]+", " ", text)


def format_number(number: float, digits: int = 3) -> str:
    """To two decimals, or else to this many significant `digits`."""
    if not math.isfinite(number) or 0 < abs(number) < 1 or abs(number) >= 1e15:
        return f"{number:.{digits}g}"
    return f"{number:,.2f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{_two_digits(seconds / size)} {unit}"
    return f"{_two_digits(seconds)} s"


def percentage(share: float) -> str:
    return f"{_two_digits(100 * share)}%"


def _two_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{round(number, 3):.2g}"


def quoted(path: object) -> str:
    """Spell `path` so that a command can be pasted into this system's shell."""
    if sys.platform != "win32":
        return shlex.quote(str(path))
    # cmd.exe knows only double quotes, and expands %NAME% even between them.
    text = str(path).replace("%", '"^%"')
    return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def report(doing: str, error: Exception) -> None:
    """Warn once that `doing` failed. Under WANDB_RLVIDEO_STRICT=1, raise instead."""
    if os.environ.get("WANDB_RLVIDEO_STRICT") == "1":
        raise error
    say_once(
        (doing, type(error).__name__), f"{doing} failed, and training goes on. {describe(error)}"
    )


class guard:
    """A context that reports an exception instead of raising it. Ctrl-C and exits pass through."""

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            report(self._doing, error)
        return isinstance(error, Exception)
