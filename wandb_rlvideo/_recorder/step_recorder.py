"""The core of `Recorder`, `record()` and the callbacks: it hears steps, and makes clips."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path

from .._base.messages import option, say_once
from .._step.counts import names_evaluation
from .._video import ffmpeg
from .._wandb.session import Session
from .annotations import Annotations
from .clock import Clock, Moment
from .episode import Episode, count_success
from .open_clip import OpenClip, Selection
from .options import RecordOptions
from .step import Step, StepListener
from .timeline import Stride
from .video import Video

# For each episode, without `max_frames`. Atari's time limit is 27,000 steps under frame skip.
MOST_FRAMES = 30_000


class StepRecorder(StepListener):
    """A fault costs the open clip, and nothing else."""

    _WHY_UNUSED = "the recorded env was never reset; a copy of it, as in a worker, is not filmed"
    _STARTS_TRAINING = True  # with no run, whether making one starts the count of steps anew
    # For videos that wait on disk before they are made: asked with the run's folder and its limit.
    has_room_to_wait: Callable[[Path, float | None], bool] | None = None

    def __init__(
        self,
        options: RecordOptions,
        clock: Clock,
        new_video: Callable[[Path], Video],
        env_index: int | None = None,
    ) -> None:
        """Raises if clips can't be encoded or stored."""
        ffmpeg.executable()
        session = options.session()
        options.store(session).check_writable()
        if session.has_run:  # a resumed run may have clips there already
            session.watch(options.store(session))
        if self._STARTS_TRAINING and not names_evaluation(options.key):
            session.start_training()
        self.schedule, self.info_keys = options.schedule(), options.info_keys
        self._clip: OpenClip | None = None
        self._options, self._now, self._plot = options, clock.now, clock.plot
        self._new_video, self._env_index = new_video, env_index
        self._selection = Selection(options.keep)
        self._stride = Stride(options.stride)
        self._last_due: Moment | None = None  # while its step is provisional
        self._episodes_left = 0  # for the open clip
        self._in_episode, self._episode_number = False, 0
        self._why_no_clip: str | None = self._WHY_UNUSED  # None after any clip
        self._lock = threading.RLock()  # a run can be finished from any thread

    @property
    def clip(self) -> OpenClip | None:
        clip = self._clip
        return None if clip is None or clip.is_lost else clip

    @property
    def is_filming(self) -> bool:
        return (clip := self._clip) is not None and clip.video.needs_every_step and not clip.is_lost

    @property
    def wants_step(self) -> bool:
        return self.is_filming or (self._options.mid_episode and self._is_due())

    @property
    def is_idle(self) -> bool:
        return self._clip is None and not self._options.mid_episode

    @property
    def wants_details(self) -> bool:
        return self.clip is not None

    @property
    def has_skipped_frame(self) -> bool:
        return self._stride.has_skipped and self.clip is not None and not self._is_full(self.clip)

    def on_action(self, annotations: Annotations | None) -> None:
        if clip := self._clip:
            began = time.monotonic()
            clip.begin_action(annotations)
            if annotations:  # reading them may have waited for a device
                self._charge(clip.end.session, time.monotonic() - began)

    def on_step(self, step: Step) -> None:
        with self._lock:
            began, earlier = time.monotonic(), self.clip
            self._follow(step)
            if clip := self.clip or earlier:
                self._charge(clip.end.session, time.monotonic() - began)

    def on_relabel(self, first: Step) -> None:
        """It begins again, since it may now be another task's turn."""
        if not (self.clip and self.clip.has_steps):
            self.on_step(first)

    def charge(self, seconds: float) -> None:
        self._charge(self.session(), seconds)

    def on_other_episode(self, episode: Episode) -> None:
        if clip := self.clip:
            clip.add_episode(episode)

    def count(self, episode: Episode) -> None:
        count_success(self._options.session(), self._options.key, episode)
        self._plot(episode, self._options.key)

    def lose_clip(self, doing: str, error: Exception) -> None:
        if clip := self.clip:
            clip.lose(doing, error)

    def request_clip(self) -> None:
        self.schedule.request()

    def continue_from(self, earlier: StepRecorder) -> None:
        self.schedule = earlier.schedule

    def session(self) -> Session:
        held = self.clip or next(iter(self._selection.leaders.values()), None)
        return held.end.session if held else self._options.session()

    def end_clips(self) -> None:
        with self._lock:
            self._end_clip()
            self._selection.close_window()
            if self._why_no_clip and not self._clip:  # one that is left was lost, and counted
                is_used = self._why_no_clip != self._WHY_UNUSED
                self._options.session().account.explain(self._why_no_clip, overrule=is_used)
            self._why_no_clip = None

    def wrap_up(self, session: Session | None) -> None:
        with self._lock:
            if session in (None, self.session()):
                self.end_clips()
                self.schedule.restart()

    def save_best(self) -> None:
        with self._lock:
            self._selection.save_leaders()

    def forget(self) -> None:
        self._lock = threading.RLock()
        self._selection = Selection(self._options.keep)
        self._clip = self._why_no_clip = self._last_due = None
        self.schedule.forget()

    def _charge(self, session: Session, seconds: float) -> None:
        self.schedule.charge(session.account.cost, seconds)

    def _films_on_demand(self) -> bool:
        """Whether episodes are filmed whatever the schedule, so that stretching it is no use."""
        return self._options.keep is not None

    def _follow(self, step: Step) -> None:
        if step.first:
            if self._in_episode:
                self._end_clip()
            self._in_episode, self._episode_number = True, step.episode.number
            if self.clip is None:
                self._start_clip_if_due(step.episode)
        if self.clip and step.moved:
            self._add_step(self.clip, step)
        elif self.clip and self.has_skipped_frame:
            self._stride.take_skipped()
            self.clip.add_last_frame(step)
        if self._options.mid_episode and not (self.clip or step.first or step.episode.ended):
            self._start_in_mid_episode(step)
        if step.episode.ended:
            self._in_episode = False
            self.schedule.end_episode(time.monotonic())
            if self.clip:
                self._end_episode(self.clip, step.episode)

    def _start_clip_if_due(self, episode: Episode) -> None:
        now = self._now()
        self.schedule.enter(now.session)
        self.schedule.begin_episode(episode.task)
        due = self._take_due(now, episode)
        if due:
            self._selection.close_window(self.schedule.task)
        if (due or self._selection.ranks) and self._has_room(now.session):
            cost, key = now.session.account.cost, self._options.key
            self.schedule.begin_clip(cost, key, self._env_index, is_chosen=self._films_on_demand())
            self._clip = OpenClip(
                self._options, now, self._new_video, episode.number, self._env_index
            )
            self._episodes_left = self._options.episodes
            self._stride = Stride(self._options.stride)

    def _start_in_mid_episode(self, step: Step) -> None:
        if step.has_picture:
            self._in_episode = True
            self._start_clip_if_due(step.episode)
            if self.clip:
                self._add_step(self.clip, step)

    def _is_due(self) -> bool:
        with self._lock:  # reading the global step takes longer than all else at an idle step
            step = self._scheduled_step(self._now()) if self._options.every_steps else None
            return self.schedule.is_due(step or 0, self._episode_number, time.monotonic())

    def _take_due(self, now: Moment, episode: Episode) -> bool:
        step = self._scheduled_step(now)
        if due := self.schedule.take_due(step, episode.number, time.monotonic()):
            self._last_due = now
        return due

    def _scheduled_step(self, now: Moment) -> int | None:
        """The last clip's step is restated, or a jump to a resumed script's would make one due."""
        due = self._last_due
        if self._options.every_steps and due and due.position:
            verdict = due.session.rule.judge(due.position)
            if verdict and verdict.series and verdict.step is not None:
                self.schedule.restate(verdict.step)
                self._last_due = None if verdict.is_final else due
        return now.scheduled_step

    def _has_room(self, session: Session) -> bool:
        options = self._options
        folder = options.store(session).run_folder(session.reference)
        if self.has_room_to_wait and not self.has_room_to_wait(folder, options.max_disk_mb):
            return False
        return options.has_room(session)

    def _is_full(self, clip: OpenClip) -> bool:
        video, most = clip.video, self._options.max_frames or MOST_FRAMES * self._options.episodes
        return video.cut_at is not None or video.is_full or video.frames >= most

    def _add_step(self, clip: OpenClip, step: Step) -> None:
        past_limit = self._is_full(clip) and (step.has_picture or not step.episode.ended)
        if past_limit and not self._options.max_frames and clip.video.frames >= MOST_FRAMES:
            say_once(
                "long",
                f"a clip was cut at {clip.video.frames:,} frames, since its episode has not ended. "
                f"Pass {option('max_frames=')} for another limit. To have more clips of it, use "
                "record() with mid_episode=True.",
            )
        if past_limit and self._options.keep is None:  # a choice would need the outcome
            self._end_clip()
        else:
            is_skipped = self._stride.skips(step)
            clip.add_step(step, self._now(), past_limit=past_limit, is_skipped=is_skipped)

    def _end_episode(self, clip: OpenClip, episode: Episode) -> None:
        self._episodes_left -= 1
        for key in set(self.info_keys).difference(episode.info or (), episode.given):
            say_once(
                ("info key", key),
                f"info_keys names {key!r}, but a filmed episode's last info has no text or single "
                "number for that env under it, so that clip goes without.",
            )
        clip.add_episode(episode)
        clip.end_episode()
        if not self._episodes_left:
            self._end_clip()

    def _discard_clip(self) -> None:
        if clip := self.clip:
            self._clip = self._why_no_clip = None
            clip.discard()

    def _end_clip(self) -> None:
        if self.clip and self._in_episode:
            self.clip.end_episode(None if self.is_filming else self._now())
        if (clip := self.clip) is None:
            return
        self._clip, why_not = None, None
        self.schedule.enter(clip.end.session, has_clip=True)
        if not (clip.has_steps or self._options.max_frames == 1):
            why_not = "no step followed the recorded env's reset"
            clip.discard()
            if not self._selection.ranks:
                self.schedule.retry()
        elif self._options.keep and not clip.episodes:
            why_not = f"{option('keep=')} chooses among finished episodes, and none was chosen"
            clip.discard()
        elif not self._selection.offer(clip):
            why_not = "the keep= function rejected every episode"
        self._why_no_clip = self._why_no_clip and why_not
