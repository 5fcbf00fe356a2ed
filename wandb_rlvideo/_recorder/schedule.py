"""When a clip is due. If that costs much, the default is stretched, and a given one reported."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from .._base.messages import duration, option, percentage, say_once
from .._wandb import worker_channel
from .._wandb.account import Cost
from .._wandb.session import Session

FIRST_SECONDS, DEFAULT_SECONDS = 10.0, 300.0  # by default, the gap doubles from one to the other
_DEFAULT_SHARE = 0.045  # 5% is promised, and some of the cost can't be timed
_NOTABLE_SHARE = 0.1
_NOTABLE_SECONDS = 2.0  # a renderer's start-up alone can take one
_ENDLESS_SECONDS = 300.0  # a clip that has cost this much is judged before it ends
_NEW_TASKS_SECONDS = 60.0  # how far the first clips of tasks may take filming over its share
MOST_TASKS = 100

COSTLY = "costly schedule"  # the topic of that notice


_requested_at = _served_at = 0  # the latest call of `request_clip()`, and the latest that was taken


def request_everywhere() -> None:
    global _requested_at
    _requested_at = time.perf_counter_ns()
    if channel := worker_channel.own:
        channel.post_request(_requested_at)


class Requests:
    """One recorder's view of the calls of `request_clip()`, also those of a parent process."""

    def __init__(self) -> None:
        self._taken_at = _served_at

    def take(self) -> bool:
        global _served_at
        channel = worker_channel.parents
        latest = max(_requested_at, channel.latest_request()) if channel else _requested_at
        if is_new := latest > self._taken_at:
            self._taken_at = _served_at = latest
        return is_new


@dataclass
class _NextClip:
    """When one task's next clip is due."""

    step: float
    episode: float
    since: float  # the time of its last
    seconds: float


class _Taken(NamedTuple):
    """The latest clip to fall due, and how things stood before it."""

    task: str | None
    due: _NextClip | None
    was_requested: bool


class Schedule:
    """Each task has thresholds of its own, and its first clip is due at once."""

    def __init__(self, steps: int | None, episodes: int | None, seconds: float | None) -> None:
        self._every_steps, self._every_episodes = steps, episodes
        self.is_default = not (steps or episodes or seconds)
        self._first_seconds = FIRST_SECONDS if self.is_default else seconds or math.inf
        self._requests = Requests()
        self.task: str | None = None  # of the episode under way
        self.restart()

    def request(self) -> None:
        self.requested = True

    def restart(self) -> None:
        """For a new run, which gets its first episode too."""
        self._next: dict[str | None, _NextClip] = {}
        self._episodes: Counter[str | None] = Counter()
        self._ended_at: dict[str | None, float] = {}  # each task's latest episode
        self._taken = _Taken(None, None, was_requested=True)
        self.request()

    def begin_episode(self, task: str | None) -> None:
        if task is not None and task not in self._next and len(self._next) >= MOST_TASKS:
            say_once("many tasks", f"tasks after the first {MOST_TASKS} share one schedule.")
            task = None
        self.task = task

    def end_episode(self, time: float) -> None:
        if self.task in self._next:
            self._episodes[self.task] += 1
            self._ended_at[self.task] = time

    def restate(self, step: int) -> None:
        """The last clip has turned out to have fallen due at `step`."""
        if due := self._next.get(self._taken.task):
            due.step = _next_multiple(step, self._every_steps)

    def is_due(self, step: int, episode: int, time: float) -> bool:
        self.requested |= self._requests.take()
        if (due := self._next.get(self.task)) is None:
            return self.requested or self._affords_new_task(time)
        # The step may have gone back, as to a checkpoint.
        due.step = min(due.step, _next_multiple(step, self._every_steps))
        crossed = step >= due.step or self._count(episode) >= due.episode
        return self.requested or crossed or self._is_time(due, time)

    def take_due(self, step: int | None, episode: int, time: float) -> bool:
        """Whether a clip is due. If so, the schedule moves on to the next thresholds."""
        if not self.is_due(step := step or 0, episode, time):
            return False
        due = self._next.get(self.task)
        seconds = due.seconds if due else self._first_seconds
        if self.is_default and due and not self.requested:
            seconds = min(2 * seconds, DEFAULT_SECONDS)
        self._taken, self.requested = _Taken(self.task, due, self.requested), False
        next_step = _next_multiple(step, self._every_steps)
        next_episode = _next_multiple(self._count(episode), self._every_episodes)
        self._next[self.task] = _NextClip(next_step, next_episode, time, seconds)
        return True

    def retry(self) -> None:
        """The latest clip came to nothing, so it is due again."""
        task, due, was_requested = self._taken
        self.requested |= was_requested
        if due:
            self._next[task] = due
        else:
            self._next.pop(task, None)

    def _count(self, episode: int) -> int:
        return episode if self.task is None else self._episodes[self.task]

    def _affords_new_task(self, time: float) -> bool:
        return True

    def _is_time(self, due: _NextClip, time: float) -> bool:
        """By default, the tasks that are being played take turns, at the rate of one."""
        if time < due.since + due.seconds:
            return False
        if not self.is_default:
            return True
        others = [t for t, end in self._ended_at.items() if t != self.task and end > due.since]
        return time >= due.since + due.seconds * (1 + len(others))


def _next_multiple(value: int, every: int | None) -> float:
    return math.inf if every is None else (value // every + 1) * every


class PacedSchedule(Schedule):
    """A clip is "chosen" if the user asked for it. We hold back only those that are not."""

    _name: Hashable = None
    _is_chosen = _is_retry = False  # of the latest clip,
    _fell_due_at = 0.0  # and when that was
    _not_before = _before_latest = -math.inf  # for the next clip; and as it was for the latest
    _run: object = None  # that of the latest clip
    _key = ""
    _cost: Cost | None = None

    def enter(self, session: Session, *, has_clip: bool = False) -> None:
        """A run may begin at any time, and the clips before it are not its own."""
        if session.reference not in (None, self._run):
            self._run = session.reference
            if not has_clip:
                self.restart()

    def restart(self) -> None:
        super().restart()
        self._not_before = -math.inf

    def forget(self) -> None:
        """In a forked child, which would wait for ever for the parent's clip to be drawn."""
        self._cost = None

    def take_due(self, step: int | None, episode: int, time: float) -> bool:
        if is_due := super().take_due(step, episode, time):
            self._fell_due_at, self._before_latest = time, self._not_before
        return is_due

    def retry(self) -> None:
        super().retry()
        self._is_retry, self._not_before = True, self._before_latest

    def begin_clip(
        self, cost: Cost, key: str, env_index: int | None = None, *, is_chosen: bool = False
    ) -> None:
        name = key, env_index  # the same for recorders that film one thing, one after another
        self._key, self._cost = key, cost
        if not self._is_retry:
            is_first = name not in cost.latest_chosen  # of the run, which is always requested
            is_extra = self._taken.was_requested and not is_first
            self._is_chosen = is_chosen or is_extra or not self.is_default
        self._name, self._is_retry = name, False
        # Only now has the clip before this one had its share of the time.
        latest, cost.latest_chosen[name] = cost.latest_chosen.get(name), 0.0
        if latest:
            cost.earlier_chosen += latest
            _mention_if_costly(cost, cost.earlier_chosen)

    def charge(self, cost: Cost, seconds: float) -> None:
        """The latest clip has just taken this much more of the training thread's time."""
        cost.add(seconds)
        if self._is_chosen:
            latest = cost.latest_chosen[self._name] = (
                cost.latest_chosen.get(self._name, 0.0) + seconds
            )
            if latest >= _ENDLESS_SECONDS:
                _mention_if_costly(cost, cost.earlier_chosen + latest)
            return
        # One debt for the whole run, so that several recorders stay within the share together.
        cost.affordable_at = max(cost.affordable_at, self._fell_due_at) + seconds / _DEFAULT_SHARE
        self._not_before = cost.affordable_at
        if self._not_before > max(self._fell_due_at + DEFAULT_SECONDS, time.monotonic()):
            say_once(
                "stretched schedule",
                f"filming is slow here: it has taken {duration(cost.seconds)} so far. To keep it "
                "under 5% of the run's time, scheduled clips will come less often than every five "
                f"minutes, unless you give a schedule of your own. {_advice()}",
            )

    def _affords_new_task(self, time: float) -> bool:
        if not (self.is_default and self._cost):
            return True
        return time >= self._cost.affordable_at - _NEW_TASKS_SECONDS / _DEFAULT_SHARE

    def _is_time(self, due: _NextClip, time: float) -> bool:
        if time < self._not_before or not super()._is_time(due, time):
            return False
        being_drawn = list(self._cost.being_drawn.values()) if self._cost else []
        return not (self.is_default and self._key in being_drawn)


def _advice() -> str:
    stride, limit = option("frame_stride="), option("max_frames=")
    return f"To make it cheaper, render fewer frames with {stride} or {limit}."


def _mention_if_costly(cost: Cost, seconds: float) -> None:
    if seconds >= _NOTABLE_SECONDS and (share := seconds / cost.elapsed) > _NOTABLE_SHARE:
        say_once(
            COSTLY,
            f"filming the episodes that you asked for has taken {percentage(share)} of the run's "
            f"time so far. A schedule, {option('keep=')}, request_clip() and each new recorder all "
            f"ask for some. {_advice()}",
        )
