"""Correcting the steps of stored clips, as the script's later rows show what they were."""

from __future__ import annotations

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from .._axis.axis import Axis
from .._axis.placing import Firmness
from .._axis.position import Span
from .._messages import say_once
from .._store.clip import Clip
from .._store.draft import amend
from .._store.format import RunRef
from .._store.store import Entry
from .verdict import Verdict, doubt_about, judge, never_logged, origin_of

_LONGEST_WAIT_SECONDS = 300
_CHECKED_AGAIN = 4  # of the latest clips that a run has taken; the first is checked too


@dataclass
class _Pending:
    entry: Entry  # as it is on disk
    span: Span
    verdict: Verdict
    since: float
    is_taken: bool = False

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.since + _LONGEST_WAIT_SECONDS


class Settler:
    """A clip is stored with the best step that is known, and gets its last one when it is taken."""

    def __init__(self, axis: Axis, run: RunRef | None, *, has_publisher: bool) -> None:
        self._axis, self._run, self._has_publisher = axis, run, has_publisher
        self._pending: dict[str, _Pending] = {}  # by clip id
        self._unsaved: dict[str, _Pending] = {}  # those that may yet differ from their record
        self._first_taken: dict[bool, _Pending] = {}  # with a doubt, and without
        self._last_taken: deque[_Pending] = deque(maxlen=_CHECKED_AGAIN)
        self._origins: dict[str, None] = {}
        self._saved_at = -1  # a value of `Axis.heard`
        self._lock, self._saving = threading.RLock(), threading.RLock()

    def revised(self, clip: Clip, span: Span | None) -> Clip:
        """For a clip that is being stored."""
        verdict = span and judge(self._axis, clip, span)
        return verdict.clip if verdict and verdict.follows_script else clip

    def add(self, entry: Entry) -> None:
        """Call once a clip waits for its run. It may be a worker's, or an earlier start's."""
        clip, span = entry.clip, entry.record.span
        if span is None or entry.record.run != self._run:
            self._note_origin(origin_of(clip))
        elif clip.id not in self._pending:
            if span.end.name:
                self._axis.require(span.end.name)
            pending = _Pending(entry, span, judge(self._axis, clip, span), time.monotonic())
            self._pending[clip.id] = self._unsaved[clip.id] = pending
            self._saved_at = -1

    def awaits_its_metric(self, clip: Clip) -> bool:
        """Whether `step=` names a metric that has not come yet, and may still."""
        pending = self._pending.get(clip.id)
        name = pending.span.end.name if pending and not pending.is_overdue else None
        return name is not None and not self._axis.has_heard(name)

    def take(self, clip: Clip, least: Firmness = Firmness.UNSURE) -> Clip | None:
        """Return `clip` with its last steps, or None while those are less firm than `least`."""
        with self._lock:
            if (pending := self._pending.get(clip.id)) is None:
                return clip
            if not pending.is_taken:
                pending.verdict = verdict = self._judge_again(pending)
                if verdict.firmness < least and not pending.is_overdue:
                    return None
                pending.is_taken, self._unsaved[clip.id] = True, pending
                self._first_taken.setdefault(bool(verdict.doubt), pending)
                self._last_taken.append(pending)
                self._note_origin(verdict.origin)
                if pending.is_overdue:
                    self._axis.expect(False)
            return pending.verdict.clip

    def save(self, *, at_end: bool = False) -> None:
        """Bring the records up to date, and say what is in doubt. No record may be on the move."""
        with self._saving:
            has_news, self._saved_at = self._saved_at != self._axis.heard, self._axis.heard
            for pending in list(self._unsaved.values()):
                if not self._has_publisher and (has_news or at_end):
                    self.take(pending.entry.clip, Firmness.UNSURE if at_end else Firmness.FINAL)
                if has_news or pending.is_taken:
                    self._save(pending)
            self._mention_doubt(at_end)

    def take_origins(self) -> list[str]:
        origins, self._origins = self._origins, {}
        return list(origins)

    def _save(self, pending: _Pending) -> None:
        stored = pending.entry.clip
        with self._lock:
            if not pending.is_taken:
                pending.verdict = self._judge_again(pending)
            is_taken, verdict = pending.is_taken, pending.verdict
            if is_taken or verdict.firmness == Firmness.FINAL:
                del self._unsaved[stored.id]
            if is_taken:
                del self._pending[stored.id]
        is_news = replace(verdict.clip, path=stored.path) != stored
        if is_news and (is_taken or verdict.follows_script):
            with suppress(OSError):  # it was pruned, or the disk is full; its row is right anyway
                pending.entry = amend(pending.entry, verdict.clip)

    def _note_origin(self, origin: str | None) -> None:
        if origin:
            self._origins[origin] = None

    def _judge_again(self, pending: _Pending) -> Verdict:
        if self._axis.remembers(pending.span.end):
            return judge(self._axis, pending.entry.clip, pending.span)
        return pending.verdict._replace(firmness=Firmness.FINAL)

    def _mention_doubt(self, at_end: bool) -> None:
        """One notice is enough for a run, since they all end in the same advice."""
        axis = self._axis
        with self._lock:
            taken = [*self._first_taken.values(), *self._last_taken]
            if not self._has_publisher:  # no row will come to take them, but users look at them
                taken += islice(self._pending.values(), 1)
        doubts = [doubt_about(axis, p.span, p.verdict, self._judge_again(p), at_end) for p in taken]
        if at_end and self._has_publisher:
            doubts += [never_logged(name) for name in axis.required if not axis.has_heard(name)]
        if doubt := next(filter(None, doubts), None):
            say_once(axis, doubt)
