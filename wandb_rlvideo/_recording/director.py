"""Deciding, for one lane, which episodes are filmed and which takes are kept."""

from __future__ import annotations

import math
import threading
import time

from .._envs.lane import Audience
from .._envs.tally import Episode
from .._wandb.session import Session
from .plan import Plan
from .recorder import Recorder, Take


class Director(Audience):
    def __init__(self, recorder: Recorder, plan: Plan) -> None:
        self.recorder = recorder
        self.schedule = plan.schedule()
        self.why_no_clip = "the recorded env was never reset"
        self.episodes_seen = 0
        self.last_episode: Episode | None = None
        self._plan = plan
        self._ranks = plan.keep in ("best", "worst")
        self._episodes = 0  # that have ended in the open take
        self._favourite: tuple[float, Take] | None = None  # of this window so far
        self._lock = threading.RLock()  # a run can be finished from any thread

    def on_start(self, abandoned: bool) -> None:
        recorder = self.recorder
        with self._lock:
            if recorder.take and abandoned:
                self._end_take(mid_episode=True)
            if recorder.take:
                self._capture(stepped=False)
                return
            now = recorder.now()
            due = self.schedule.take_due(now.step, recorder.lane.tally.index, time.monotonic())
            if due:
                self._close_window()
            if (due or self._ranks) and recorder.destination.has_room(now.session):
                self._episodes = 0
                recorder.begin(now)
                recorder.lane.watched |= self._plan.max_frames is not None
                recorder.capture(stepped=False)

    def on_step(self) -> None:
        if self.recorder.take:
            with self._lock:
                self._capture(stepped=True)

    def on_end(self, episode: Episode) -> None:
        self.episodes_seen += 1
        self.last_episode = episode
        if self.recorder.take:
            with self._lock:
                self.recorder.note(episode)
                self._episodes += 1
                if self._episodes >= self._plan.episodes:
                    self._end_take(mid_episode=False)

    def wrap_up(self, session: Session | None, then_start_over: bool) -> None:
        with self._lock:
            recorder = self.recorder
            held = recorder.take or (self._favourite[1] if self._favourite else None)
            if session is None or (held.end if held else recorder.now()).session is session:
                recorder.lane.settle()
                self._end_take(mid_episode=recorder.lane.tally.running)
                self._close_window()
                if then_start_over:  # the next run gets its first episode too
                    self.schedule.request()

    def forget(self) -> None:
        """In a forked child: the takes are the parent's."""
        self._lock = threading.RLock()
        self.recorder.take = self._favourite = None
        self.recorder.lane.watched = False

    def _capture(self, *, stepped: bool) -> None:
        take, most = self.recorder.take, self._plan.max_frames
        if take and most is not None and take.footage.frames >= most:
            if self._plan.keep is None:
                self._end_take(mid_episode=True)
                return
            take.cut = True  # follow it to its end, since the choice needs the outcome
        self.recorder.capture(stepped=stepped)

    def _end_take(self, *, mid_episode: bool) -> None:
        recorder = self.recorder
        if mid_episode:
            recorder.note(None)
        take = recorder.end()
        if take is None:
            return
        if not (take.stepped or self._plan.max_frames == 1):
            self.why_no_clip = "no step followed the recorded env's reset"
            take.footage.discard()
            if not self._ranks:
                self.schedule.request()
        elif self._plan.keep is None:
            recorder.keep(take)
        elif not take.ended:
            self.why_no_clip = "keep= chooses among finished episodes, and none was chosen"
            take.footage.discard()
        elif self._ranks:
            self._rank(take)
        else:
            self._ask_predicate(take)

    def _ask_predicate(self, take: Take) -> None:
        assert callable(self._plan.keep)
        self.why_no_clip = "the keep= function rejected every episode"
        try:
            wanted = bool(self._plan.keep(self.recorder.describe(take)))
        except Exception as error:
            take.footage.discard()
            take.end.session.account.lose("the keep= function", error)
            return
        if wanted:
            self.recorder.keep(take)
        else:
            take.footage.discard()

    def _rank(self, take: Take) -> None:
        score = self.recorder.describe(take).episode_return
        if score is None or math.isnan(score):
            merit = -math.inf
        else:
            merit = score if self._plan.keep == "best" else -score
        if self._favourite and merit <= self._favourite[0]:
            take.footage.discard()
            return
        if self._favourite:
            self._favourite[1].footage.discard()
        take.footage.close()
        self._favourite = (merit, take)

    def _close_window(self) -> None:
        favourite, self._favourite = self._favourite, None
        if favourite:
            self.recorder.keep(favourite[1])
