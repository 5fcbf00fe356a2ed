"""A clip in the making, from its first step to the store, and the choice that `keep=` makes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread

from .._base import signal_file
from .._base.background import Backlog
from .._base.messages import option, say_once
from .._base.torch_compile import uncompiled
from .._store.clip import Clip
from .._store.draft import Draft
from .._store.format import ClipRecord
from .._store.store import Entry
from .._video.frames import mention_blank
from .._wandb.destination import Destination
from .annotations import AnnotationReader, Annotations
from .clock import Moment
from .episode import Episode, mean_return, with_outcome
from .labels import Given
from .options import Keep
from .schedule import MOST_TASKS
from .step import Step
from .video import NotDrawn, Video


class _Preview(Clip):
    """A clip that has no files yet."""

    early_signals: dict[str, signal_file.Values] | None = None  # None until it has been replayed

    def signals(self) -> dict[str, signal_file.Values]:
        if self.early_signals is None:
            say_once("early signals", "with replay=True, a clip has no signals until it is kept.")
        return self.early_signals or {}


class OpenClip:
    """It ends in `keep` or `discard`, unless a fault of its own loses it first."""

    def __init__(
        self,
        destination: Destination,
        start: Moment,
        new_video: Callable[[Path], Video],
        episode: int,
        env_index: int | None = None,
    ) -> None:
        self._draft = Draft(destination.store(start.session))
        start.session.mark_alive(self._draft.store)
        self._destination = destination
        self._start, self._episode, self._env_index = start, episode, env_index
        self._is_cut = False  # whether its frames stop short of its episodes' end
        self._steps: list[int | None] = []  # for each frame, if the video may be cut short
        self._entry: Entry | None = None
        self._reader = AnnotationReader()
        self.video = new_video(self._draft.path)
        self.end = start
        self.episodes: list[Episode] = []  # those that ended in it
        self.latest: Episode | None = None  # as at its latest frame
        self.is_lost = False
        self.has_steps = False  # whether it holds more than a reset

    def begin_action(self, annotations: Annotations | None) -> None:
        if not (self._is_cut or self.is_lost):
            self.video.begin_action(self._reader.read(annotations) if annotations else {})

    def add_step(
        self, step: Step, now: Moment, *, past_limit: bool = False, is_skipped: bool = False
    ) -> None:
        self._is_cut |= past_limit
        if not self._is_cut:
            self.video.timeline.add_step(step)
        self.add_frame(step, now, is_skipped=is_skipped or self._is_cut)
        self.has_steps |= not step.first

    @uncompiled
    def add_frame(self, step: Step, now: Moment, *, is_skipped: bool = False) -> None:
        self.end, self.latest = now, step.episode
        if self.video.error:
            self.lose(self.video.activity, self.video.error)
        elif not is_skipped:
            with self._losing("taking a frame"):
                self.video.add(step, now.shown)
            if self._destination.max_disk_mb:
                self._steps += [now.scheduled_step] * (self.video.frames - len(self._steps))

    @uncompiled
    def add_last_frame(self, step: Step) -> None:
        """For the step that was added last, and skipped."""
        with suppress(Exception):  # the env may be closed by now, and the clip can do without
            self.video.add(step, self.end.shown)

    def add_episode(self, episode: Episode) -> None:
        self.episodes.append(episode)

    def end_episode(self, now: Moment | None = None) -> None:
        """`now` says how far an episode has come whose steps the video had no need of."""
        if now:
            self.end = now._replace(session=self.end.session)
        with self._losing(self.video.activity):
            self.video.end_episode(self.end.shown)
        self.has_steps |= self.video.frames > 1

    def preview(self) -> Clip:
        """For a `keep=` function, which must be able to compare steps before they are settled."""
        end, start = self.end.scheduled_step, self._start.scheduled_step
        clip, config = self._describe(), self.end.session.config()
        clip = dataclasses.replace(clip, global_step=end, start_step=start, config=config)
        preview = _Preview(**vars(clip))
        if self.video.has_signals_at_once:
            signals = self.video.signals()
            preview.early_signals = signals.by_name if signals else {}
        return preview

    def _describe(self) -> Clip:
        run = self.end.session.reference
        clip = Clip(
            id=self._draft.id,
            path=self._draft.path,
            key=self._destination.key,
            global_step=self.end.step,
            step_source=self.end.step_source,
            iteration=self.end.iteration,
            frames=self.video.frames,
            run_id=run.id if run else None,
            run_name=run.name if run else None,
            run_path=self.end.session.run_path,
            start_step=self._start.step,
            episode=self._episode,
            env_index=self._env_index,
            partial=self._is_cut,
        )
        clip = with_outcome(clip, self.episodes, self.latest, self._found_labels())
        return self._draft.store.place(clip, run)

    def _found_labels(self) -> Given:
        return {}

    def keep(self, replacing: OpenClip | None = None) -> None:
        """Send the clip to the store, in the background. Then `replacing` is removed from it."""
        self.end.session.account.expect(self._draft.id)
        self._submit(replacing, held=False)

    def hold(self, replacing: OpenClip | None) -> None:
        """Like `keep`, but the clip goes to its run only after `keep`, or after a crash."""
        self._submit(replacing, held=True)

    def discard(self) -> None:
        self.video.discard()

    def lose(self, doing: str, error: Exception) -> None:
        self.is_lost = True
        self.video.discard()
        self.end.session.account.settle(self._draft.id)
        self.end.session.account.lose(doing, error)

    @contextmanager
    def _losing(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.lose(doing, error)

    def _submit(self, replacing: OpenClip | None, *, held: bool) -> None:
        session = self.end.session
        with self._losing(self.video.activity):
            self._draft.set_span(self.end.span(self._start))
            self.video.close()
            clip, own_row = self._describe(), self._destination.commit
            if self.video.has_states:
                record = ClipRecord(clip, session.reference, own_row, span=self._draft.span)
                self.video.save(self._draft.store, record)
                session.note_states(self._draft.store, clip)
            self.video.then(partial(self._store, clip, replacing, held))
        is_quick = self.video.is_made_at_once  # a replay would hold a whole vector env back
        waits = session.may_end_abruptly or (session.is_in_worker and is_quick)
        # Not on a thread of ours, where the collector may have dropped an env.
        if waits and current_thread() is main_thread():
            Backlog().wait()

    def _store(self, clip: Clip, replacing: OpenClip | None, held: bool) -> None:
        session = self.end.session
        is_made = False
        try:
            if not self.is_lost:
                with self._losing(self.video.activity), suppress(NotDrawn):
                    self.video.complete()
                    is_made = True
        finally:
            session.account.cost.being_drawn.pop(clip.id, None)
        if not is_made:
            session.account.settle(clip.id)
        elif self._entry and not held:
            session.release(self._draft.store, self._entry)
        elif not self._entry:
            complete, own_row = partial(self._complete, clip), self._destination.commit
            self._entry = session.store(self._draft, complete, own_row=own_row, held=held)
            self.is_lost = held and self._entry is None
            if self._entry:
                self.video.drop_states()
        if replacing and (self._entry or not (is_made or self.is_lost)):
            replacing._remove()

    def _remove(self) -> None:
        self.video.drop_states()
        if self._entry:
            self._entry.remove()

    def _complete(self, clip: Clip) -> Clip | None:
        if self.video.is_blank and self.video.frames > 1:
            mention_blank("a clip")
        if signals := self.video.signals():
            self._draft.add_signals(signal_file.dumps(signals))
        if (frames := self.video.cut_at) is None:
            return dataclasses.replace(clip, frames=self.video.frames)
        say_once(
            "cut",
            f"a clip was cut at {frames:,} frames, since it alone would fill "
            f"{option(f'max_disk_mb={self._destination.max_disk_mb:g}')}. To bound clips yourself, "
            f"pass {option('max_frames=')}.",
        )
        end = self.end
        if not self.episodes and frames <= len(self._steps):
            end = end.earlier((end.scheduled_step or 0) - (self._steps[frames - 1] or 0))
            self._draft.set_span(end.span(self._start))
        return dataclasses.replace(clip, frames=frames, partial=True, global_step=end.step)


Deliver = Callable[[OpenClip, OpenClip | None], None]  # a chosen clip, and one that it replaces


class Selection:
    def __init__(self, keep: Keep, deliver: Deliver = OpenClip.keep) -> None:
        self._deliver = deliver
        self.ranks = keep in ("best", "worst")
        self.leaders: dict[str | None, OpenClip] = {}  # of each task's window, so far
        self._keep = keep
        self._saved: dict[str | None, OpenClip] = {}  # on disk, until a later leader is

    def offer(self, clip: OpenClip) -> bool:
        """Returns False if the `keep=` function rejected it."""
        if self.ranks:
            self._rank(clip)
            return True
        try:
            wanted = not callable(self._keep) or bool(self._keep(clip.preview()))
        except Exception as error:
            clip.lose("the keep= function", error)
            return True
        if wanted:
            self._deliver(clip, None)
        else:
            clip.discard()
        return wanted

    def save_leaders(self) -> None:
        for task in self.leaders:
            self._save(task)

    def close_window(self, task: str | None = None) -> None:
        """With no `task` it closes all, since an episode may tell its task only as it goes."""
        for each in list(self.leaders) if task is None else self.leaders.keys() & {task}:
            leader, saved = self.leaders.pop(each), self._saved.pop(each, None)
            self._deliver(leader, None if saved is leader else saved)

    def _save(self, task: str | None) -> None:
        if (leader := self.leaders[task]) is not (saved := self._saved.get(task)):
            self._saved[task] = leader
            leader.hold(replacing=saved)

    def _rank(self, clip: OpenClip) -> None:
        task = clip.episodes[0].task
        task = task if task in self.leaders or len(self.leaders) < MOST_TASKS else None
        leader = self.leaders.get(task)
        if leader and self._merit(clip) <= self._merit(leader):
            clip.discard()
            return
        if leader and leader is not self._saved.get(task):
            leader.discard()
        self.leaders[task] = clip
        if clip.video.is_made_at_once or clip.end.session.may_end_abruptly:
            self._save(task)
        elif len(self.leaders) > 1:
            clip.video.free_memory()

    def _merit(self, clip: OpenClip) -> float:
        score = mean_return(clip.episodes)
        if score is None or math.isnan(score):
            return -math.inf
        return score if self._keep == "best" else -score
