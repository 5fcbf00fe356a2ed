"""The one driver of an env, for `record()`, the drop-in, `monitor()` and the callbacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._base.interrupts import passing_on_ctrl_c
from .._base.messages import guard, report, say_once
from .._recorder.annotations import shared
from .._recorder.episode import Episode
from .._recorder.labels import Row
from .._recorder.step import Step, StepListener
from .._wandb import lifecycle
from .._wandb.session import Session
from .adapter import Adapter
from .counting import EnvClock
from .intercept import Interceptions, Method
from .layers import Env, named_arguments, weak_env
from .probe import NUMBERS_ONLY, Follow
from .tap import labels_of
from .tracker import EpisodeTracker


class Binding(lifecycle.ClipSource):
    """Turns an env's resets and steps into Steps for listeners. After set-up, nothing raises."""

    def __init__(self, adapter: Adapter, clock: EnvClock) -> None:
        self.adapter = adapter
        self.trackers: list[EpisodeTracker] = []  # one for each listener
        self.interceptions = Interceptions()  # removed at `detach`
        self._clock = clock
        clock.of_trainer = lambda: adapter.framework_step
        clock.iteration = lambda: adapter.iteration
        adapter.on_training = partial(_start_anew, clock, self.trackers)
        self._was_reset = self.is_closed = False
        self.depth = 0  # of the env's own resets and steps
        self.is_quiet: Callable[[Any], bool] | None = None  # set while the listeners are idle

    @property
    def is_detached(self) -> bool:
        return not self.interceptions

    def follow(
        self, shown: Sequence[int], listener: StepListener, follow: Follow = NUMBERS_ONLY
    ) -> None:
        """`listener` hears the first of the sub-envs `shown`, and how the others' episodes end."""
        for index in reversed(shown[1:]):
            pictures = Follow(reads_simulator=follow.reads_simulator)
            self.adapter.follow(index, _OtherSubEnv(listener), pictures)
        # It goes last, so that a grid sees the new picture of every other.
        self.adapter.follow(shown[0], listener, follow)
        self.trackers.append(self.adapter.trackers[shown[0]])
        for index in shown:
            tracker, size = self.adapter.trackers[index], self.adapter.num_envs
            tracker.own_labels = labels_of(self.adapter.env)
            tracker.row = partial(_row, index, size, self._clock, weak_env(self.adapter.env))
        lifecycle.register(self)

    def reset(self, reset: Method, outer: Env, /, *args: Any, **kwargs: Any) -> Any:
        """Call `reset(outer, ...)`. `outer` is the wrapper around our env that is being reset."""
        options = named_arguments(outer, self.adapter.reset_methods[0], args, kwargs)
        self._was_reset = True
        self.count(outer, in_reset=True)
        result = reset(outer, *args, **kwargs)
        self.after_reset(result, options)
        return result

    def before_step(self, outer: Env) -> None:
        """Where its API allows, an env that we never saw reset is joined."""
        with guard("following the env's step"):
            self.adapter.before_step()
        if not self._was_reset and self.adapter.can_join:
            self._was_reset = True
            self.count(outer)
            self.after_reset(None, {})

    def count(self, outer: Env, *, in_reset: bool = False) -> None:
        """Have the steps of `outer` counted from now on."""
        with guard("counting steps"):
            lifecycle.register(self)  # a forked child may have made this env its own
            if self.is_closed:  # many envs work on after `close`, and evaluation relies on it
                self.is_closed = False
                self.adapter.reopen()
            self._clock.follow(outer, self.interceptions, in_reset=in_reset)

    def after_reset(self, result: object, options: Mapping[str, object]) -> None:
        with guard("following the env's reset"):
            self.wake()
            self.adapter.on_reset(result, options)
            self._rest_if_idle()

    def after_step(self, result: object) -> None:
        try:  # cheaper than a guard, which matters at every step
            if shared.is_in_use:
                self._take_shared_annotations()
            self.adapter.on_step(result)
            self._rest_if_idle()
        except Exception as error:
            for tracker in self.trackers:
                tracker.listener.lose_clip("following the env's step", error)
            report("following the env's step", error)

    def wake(self) -> None:
        """Have the tap tell us of the next step."""
        self.is_quiet = None

    def note_labels(self) -> None:
        for tracker in self.trackers if not (self.is_closed or self.depth) else ():
            tracker.note_labels()

    def _take_shared_annotations(self) -> None:
        """They have a row for each sub-env of the env that the script steps."""
        if taken := shared.take_for(self._clock.counter or self, self):
            if self.adapter.num_envs > 1:
                self.adapter.annotate(taken.given)
            elif self.trackers[0].listener.wants_details:
                self.trackers[0].annotate(taken.given, *self.trackers[0].row())

    def _rest_if_idle(self) -> None:
        self.is_quiet = self.adapter.is_quiet if self.adapter.is_idle() else None

    def mention_sudden_exit(self) -> None:
        """Call when the env has been closed."""
        if (simulator := self.adapter.viewer.ends_process) and self.trackers:
            with guard("closing the recorder"):
                session = self.trackers[0].listener.session() or lifecycle.session_for()
                session.prepare_for_exit(simulator)

    def wrap_up(self, session: Session | None) -> None:
        for tracker in self.trackers:
            with guard("closing the open clip"):
                if session in (None, tracker.listener.session()):
                    tracker.settle()
                    self.count_cut_off()
                    tracker.listener.wrap_up(session)

    def end_clips(self) -> None:
        self.count_cut_off()
        for tracker in self.trackers:
            with guard("closing the open clip"):
                tracker.settle()
                tracker.listener.end_clips()

    def count_cut_off(self) -> None:
        """Not in a vector env, which has always begun another episode when the script stops."""
        for tracker in self.trackers if not (self.is_closed or self.adapter.resets_itself) else ():
            with guard("counting an episode"):
                if tracker.row()[1] <= 1:
                    tracker.settle()
                    tracker.count_cut_off()

    def save_best(self) -> None:
        for tracker in self.trackers:
            tracker.listener.save_best()

    def forget(self) -> None:
        for tracker in self.trackers:
            tracker.listener.forget()

    def detach(self) -> None:
        """Leave the env and its classes as they were."""
        with guard("closing the recorder"):
            self.interceptions.remove()
            if not self.is_closed:
                self.is_closed = True
                self.adapter.close()

    def drop(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """For an env that is dropped unclosed, which can happen even while a worker is asked."""
        if is_exiting():  # our exit handler has run, and this module may be gone
            return
        with passing_on_ctrl_c():
            self.end_clips()
            if self.adapter.has_workers:
                self.interceptions.remove()
            else:
                self.detach()


def _row(index: int, size: int, clock: EnvClock, env: Callable[[], Env]) -> Row:
    return (index, size) if size > 1 else clock.row_of(env)


def _start_anew(clock: EnvClock, trackers: Sequence[EpisodeTracker]) -> None:
    """Steps that came before a trainer, such as a warm-up, are not on its curves."""
    if clock.counter is None:
        return
    steps, clock.counter.steps = clock.counter.steps, 0
    clock.counter.counts.clear()
    if steps:
        say_once(
            "steps before training",
            f"training starts from step 0, though the env has taken {steps:,} steps. Clips of "
            "those may carry that count. To leave them out, use record(env), after them.",
        )
        for tracker in trackers:
            tracker.listener.request_clip()


class _OtherSubEnv(StepListener):
    def __init__(self, listener: StepListener) -> None:
        self._listener, self.info_keys = listener, listener.info_keys

    def count(self, episode: Episode) -> None:
        self._listener.count(episode)

    def on_step(self, step: Step) -> None:
        if step.episode.ended:
            self._listener.on_other_episode(step.episode)
