"""What the script's logged steps say of one clip, and how we tell the user of a doubt."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from .._axis.axis import Axis
from .._axis.choice import DEFAULT_NAME
from .._axis.placing import Firmness
from .._axis.position import Position, Span
from .._axis.series import LOGGED, TENSORBOARD
from .._store.clip import Clip

_COUNTING = "counting"
_ORIGINS = {
    "env": _COUNTING,
    "step": "the step that you gave",
    "sb3": "SB3's num_timesteps",
    "rsl_rl": "rsl-rl's total of timesteps",
    "tianshou": "Tianshou's env_step",
    "rllib": "RLlib's counter",
    "checkpoint": "the checkpoint",
}


class Verdict(NamedTuple):
    clip: Clip
    firmness: Firmness
    origin: str | None  # of its step, for the closing line
    doubt: str | None = None
    series: str | None = None  # the metric or the tag that gave it

    @property
    def follows_script(self) -> bool:
        return self.clip.step_source in (LOGGED, TENSORBOARD)


def origin_of(clip: Clip) -> str | None:
    return _ORIGINS.get(clip.step_source or "")


def judge(axis: Axis, clip: Clip, span: Span) -> Verdict:
    start, end = span
    if (estimate := axis.estimate(end)) is None:
        return _by_count(axis, clip, span)
    name, source = estimate.series.name, estimate.series.source
    origin = "TensorBoard" if source == TENSORBOARD else f"the logged {name!r}"
    if not axis.remembers(end):  # the script logs so often that the step was right at once
        return Verdict(clip, Firmness.FINAL, origin, series=name)
    began = axis.estimate(start) if start and axis.remembers(start) else None
    start_step = began.step if began else clip.start_step
    clip = replace(clip, global_step=estimate.step, start_step=start_step, step_source=source)
    doubt = (
        f"a clip's step, {estimate.step:,}, is an estimate, since {origin} doesn't show which "
        "env's steps it counts, or how. To be exact, pass step= a function."
    )
    if estimate.is_slow and end.name is None and name != DEFAULT_NAME:
        doubt = (
            f"clips take their step from {name!r}, where it rises more slowly than the env's "
            "steps, as a count of episodes or updates does. To have another, pass step=."
        )
    elif not estimate.is_doubtful:
        return Verdict(clip, estimate.firmness, origin, series=name)
    return Verdict(clip, estimate.firmness, origin, doubt, name)


def _by_count(axis: Axis, clip: Clip, span: Span) -> Verdict:
    start, end = span
    if clip.global_step is None or clip.step_source in (LOGGED, TENSORBOARD):
        step, source = _counted(end), None if end.counted is None else "env"
        clip = replace(clip, global_step=step, start_step=_counted(start), step_source=source)
    waits = end.name or axis.may_yet_hear()
    return Verdict(clip, Firmness.UNSURE if waits else Firmness.LIKELY, origin_of(clip))


def _counted(position: Position | None) -> int | None:
    if position is None or position.counted is None:
        return None
    return max(0, position.counted - position.behind)


def doubt_about(axis: Axis, span: Span, taken: Verdict, now: Verdict, at_end: bool) -> str | None:
    """For a clip that its run has `taken`, given all that we have heard by `now`."""
    was, step = taken.clip.global_step, now.clip.global_step
    has_changed = step != was and None not in (step, was)
    was_open = taken.firmness < Firmness.FINAL or taken.doubt or now.series != taken.series
    if has_changed and was_open:
        return (
            f"a clip was logged with step {was:,}, but {now.origin} has since put it at {step:,}. "
            "To have steps right from the start, pass step=."
        )
    if taken.doubt and now.doubt and (at_end or now.firmness == Firmness.FINAL):
        return taken.doubt
    if span.end.name and not now.follows_script:
        return never_logged(span.end.name)
    if now.origin == _COUNTING and (why := _why_count_is_doubtful(axis, span.end)):
        return (
            f"the steps of clips are counted, and may be wrong: {why}. Pass step=, or log a "
            '"global_step" that only rises.'
        )
    return None


def _why_count_is_doubtful(axis: Axis, position: Position) -> str | None:
    if name := axis.wandering():
        return f"the step of {name!r} goes back and forth"
    if axis.is_resumed:
        return "this run was resumed"
    if position.counted and not any(position.counts):
        return "each worker process has only its own count"
    return next(iter(axis.doubts_on_count), None)


def never_logged(name: str) -> str:
    return f"step={name!r} names a metric that the script has not logged, so clips don't follow it."
