"""How much of the training thread's time filming has taken in one run."""

from __future__ import annotations

import time
from weakref import WeakKeyDictionary

from .._messages import duration, percentage

_NOTABLE_WAIT = 1.0  # seconds


class Cost:
    """Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.waited = 0.0  # for finished clips, as at the run's end
        self.affordable_at = 0.0  # when the default schedules will be within their share again
        # The seconds of clips that the user chose: each schedule's latest, and all before those.
        self.latest_chosen: WeakKeyDictionary[object, float] = WeakKeyDictionary()
        self.earlier_chosen = 0.0
        self._began: float | None = None
        self._ended: float | None = None

    @property
    def elapsed(self) -> float:
        """Since filming began. It is never 0, though a coarse clock may stand still."""
        now = self._ended or time.monotonic()
        return max(now - (now if self._began is None else self._began), self.seconds, 1e-9)

    def add(self, seconds: float) -> None:
        """For filming that has just been done."""
        self.seconds += seconds
        if self._began is None:
            self._began = time.monotonic() - seconds

    def end_training(self) -> None:
        self._ended = self._ended or time.monotonic()

    def sentence(self) -> str | None:
        """None if we filmed nothing on a training thread of this process."""
        if self._began is None:
            return None
        elapsed = self.elapsed
        share = percentage(self.seconds / elapsed)
        took = f"Filming took {duration(self.seconds)} of {duration(elapsed)} ({share})"
        if self.waited < _NOTABLE_WAIT:
            return f"{took}."
        return f"{took}, and waiting for clips took {duration(self.waited)}."
