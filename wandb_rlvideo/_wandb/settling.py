"""Giving stored clips their last steps, as the script's later rows show what those were."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from .._base.messages import option, say_once
from .._step.counts import trained
from .._step.rule import WANDBS_STEP, StepRule
from .._step.series import COUNTED, TENSORBOARD, Position, Series, Verdict
from .._store.clip import Clip
from .._store.draft import amend
from .._store.format import RunRef
from .._store.store import Entry

LONGEST_WAIT_SECONDS = 300
_ORIGINS = {
    COUNTED: "counting env steps",
    TENSORBOARD: "TensorBoard",
    "step": "the step that you gave",
    "sb3": "SB3's num_timesteps",
    "rsl_rl": "rsl-rl's total of timesteps",
    "tianshou": "Tianshou's env_step",
    "rllib": "RLlib's counter",
    "checkpoint": "the checkpoint",
}


def dump_span(start: Position | None, end: Position) -> str:
    """Where a clip began and ended, for its record. Only this start of the run reads it."""
    return json.dumps([start, end], separators=(",", ":"))


def load_span(text: str) -> tuple[Position | None, Position]:
    start, end = (each and Position(*each) for each in json.loads(text))
    return start and start._replace(tally=tuple(start.tally)), end._replace(tally=tuple(end.tally))


@dataclass
class _Pending:
    entry: Entry  # as it is on disk
    clip: Clip  # with the best steps that are known
    start: Position | None
    end: Position
    since: float
    is_taken: bool = False

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.since + LONGEST_WAIT_SECONDS


class Settler:
    """A clip is stored with the best step that is known, and gets its last one when it is taken."""

    def __init__(self, rule: StepRule, run: RunRef | None, *, has_publisher: bool) -> None:
        self.rule, self._run, self.has_publisher = rule, run, has_publisher
        self._pending: dict[str, _Pending] = {}  # by clip id
        self._first_counted: _Pending | None = None  # of those that were taken
        self._origins: dict[str, Series | None] = {}
        # Told of a clip that was taken, and whether that is the last word on its start too.
        self.on_settled: Callable[[Clip, bool], None] = lambda clip, is_last_word: None
        self._saved_at = -1  # a value of `StepRule.heard`
        self._lock, self._saving = threading.RLock(), threading.RLock()

    def revised(self, clip: Clip, span: str | None) -> Clip:
        """For a clip that is being stored."""
        return self._judge(clip, *load_span(span))[0] if span else clip

    def add(self, entry: Entry) -> None:
        """Call once a clip waits for its run. It may be a worker's, or an earlier start's."""
        clip, span = entry.clip, entry.record.span
        if span is None or entry.record.run != self._run:
            self._note_origin(Verdict(None, True, source=clip.step_source))
        elif clip.id not in self._pending:
            start, end = load_span(span)
            if end.name:
                self.rule.require(end.name)
            self._pending[clip.id] = _Pending(entry, clip, start, end, time.monotonic())
            self._saved_at = -1

    def is_pending(self, clip: Clip) -> bool:
        return clip.id in self._pending

    def awaits_its_metric(self, clip: Clip) -> bool:
        """Whether `step=` names a metric that does not tell the clip's step yet."""
        pending = self._pending.get(clip.id)
        name = pending.end.name if pending and not pending.is_overdue else None
        if pending is None or name is None:
            return False
        verdict, is_counted_on = self.rule.judge(pending.end), self.rule.latest(name).is_exact
        return bool(verdict and not (verdict.series and (verdict.is_final or is_counted_on)))

    def take(self, clip: Clip, *, now: bool) -> Clip | None:
        """Return `clip` with its last steps, or None if they aren't in and not needed `now`."""
        with self._lock:
            if (pending := self._pending.get(clip.id)) is None:
                return clip
            if not pending.is_taken:
                pending.clip, verdict = self._judge(pending.clip, pending.start, pending.end, True)
                if not (now or verdict.is_final or pending.is_overdue):
                    return None
                pending.is_taken = True
                self.rule.is_patient &= not pending.is_overdue
                self._note_origin(verdict)
                if verdict.source in (COUNTED, None):
                    self._first_counted = self._first_counted or pending
            return pending.clip

    def save(self, *, at_end: bool = False) -> None:
        """Bring the records up to date, and say what is in doubt. No record may be on the move."""
        with self._saving:
            has_news, self._saved_at = self._saved_at != self.rule.heard, self.rule.heard
            for pending in list(self._pending.values()):
                if at_end and not self.has_publisher:
                    self.take(pending.clip, now=True)
                if has_news or pending.is_taken or not self.has_publisher:
                    self._save(pending)
            if doubt := self._doubt(at_end):
                say_once(self.rule, doubt)

    def take_origins(self) -> list[str]:
        """Where the steps of the clips have come from, for the closing line."""
        origins, self._origins = self._origins, {}
        factors = {text: series.factor if series else 1 for text, series in origins.items()}
        return [
            text if factor == 1 else f"{text}, which rises by {factor:,} with each env step"
            for text, factor in factors.items()
        ]

    def _judge(
        self, clip: Clip, start: Position | None, end: Position, is_last_word: bool = False
    ) -> tuple[Clip, Verdict]:
        verdict, began = self.rule.judge(end), start and self.rule.judge(start)
        if verdict is None:
            return clip, Verdict(clip.global_step, True, source=clip.step_source)
        if end.name and not verdict.series and not is_last_word:  # the count is very likely wrong
            return replace(clip, global_step=None, start_step=None, step_source=None), verdict
        first = began.step if began else clip.start_step
        if began and verdict.is_final and not began.is_final:
            first = None
        steps = {"global_step": verdict.step, "start_step": first}
        return replace(clip, step_source=verdict.source, **steps), verdict  # type: ignore[arg-type]

    def _save(self, pending: _Pending) -> None:
        stored = pending.entry.clip
        with self._lock:
            if not pending.is_taken:
                pending.clip, verdict = self._judge(pending.clip, pending.start, pending.end)
                if verdict.is_final and verdict.series and not self.has_publisher:
                    self.take(pending.clip, now=True)
            if pending.is_taken and self._settle_start(pending):
                del self._pending[stored.id]
            clip, is_taken = replace(pending.clip, path=stored.path), pending.is_taken
        if is_taken:
            self.on_settled(clip, not self.is_pending(clip))
        if clip != stored:
            with suppress(OSError):  # it was pruned, or the disk is full; its row is right anyway
                pending.entry = amend(pending.entry, clip)

    def _settle_start(self, pending: _Pending) -> bool:
        """A first clip may end at the first value, and only the second tells where it began."""
        began = pending.start and self.rule.judge(pending.start)
        if began and pending.clip.start_step is None and not pending.is_overdue:
            if not began.is_final:
                return False
            pending.clip = replace(pending.clip, start_step=began.step)
        return True

    def _note_origin(self, verdict: Verdict) -> None:
        series, origin = verdict.series, _ORIGINS.get(verdict.source or "")
        if series and series.source != TENSORBOARD:
            is_wandbs = series.name == WANDBS_STEP
            origin = "the step of wandb.log" if is_wandbs else f"the logged {series.name!r}"
        elif verdict.source == COUNTED and not trained(self.rule.counts.read()):
            origin = "counting the evaluation's steps, since no training env was seen"
        if origin:
            self._origins[origin] = series

    def _doubt(self, at_end: bool) -> str | None:
        rule, first, step = self.rule, self._first_counted, option("step=")
        advice = f'Log "global_step", or name your metric with {step}.'
        for name in rule.required if at_end and self.has_publisher else ():
            if not rule.series(name):
                return (
                    f"the script has not logged {name!r}, which {step} names, so steps are counted."
                )
        if first is None or (verdict := rule.judge(first.end)) is None:
            return None
        was = first.clip.global_step
        if verdict.series and verdict.is_final and was not in (None, verdict.step):
            return (
                f"a clip was logged with our count, {was:,}, before the script's step had come. "
                f"That puts it at {verdict.step:,}. To have clips wait for it, name it with {step}."
            )
        if not verdict.series and rule.counts.earlier is None and was is None:
            return f"clips have no step, since the count of this resumed run is not here. {advice}"
        if not verdict.series and rule.missed_definitions:
            return f"steps are counted, since define_metric was called before we listened. {advice}"
        if not verdict.series and (ranks := rule.counts.ranks) > 1:
            return f"clips carry the env steps of only one of {ranks} ranks. {advice}"
        return None
