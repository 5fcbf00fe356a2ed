"""`Recorder`: the StepRecorder, for a loop that has states and rewards but no env of ours."""

from __future__ import annotations

import dataclasses
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from .. import _checks
from .._background import TaskQueue
from .._messages import guard
from .._steps.clock import CallClock
from .._video.frames import to_frame
from .._wandb import lifecycle
from .._wandb.runs import Run
from .._wandb.session import Session
from . import inputs
from .episode import Episode, success_in
from .options import Keep, Overlay, RecordOptions
from .rendered_video import RenderedVideo, keeps_up, render_queue
from .step import Step
from .step_recorder import StepRecorder
from .video import LiveVideo, Video, observing


class Recorder:
    """Film episodes from their states and rewards, and log them to the live W&B run.

    It needs no env. Call `close()` at the end, or use it in `with`. The keywords that are not
    listed here are those of `record()`; `fps` is 30 by default, and `overlay` gets the state.

    Args:
        render: Turns a state into a picture. It gets a copy, on one thread that is not yours.
            With None, the states are pictures.
        directory: The clip store. By default, `rlvideo` in the wandb folder.
        num_envs: How far the global step moves with each step that you pass in.

    Raises:
        TypeError, ValueError: An argument is wrong. The methods raise ValueError too, and then
            record nothing of that call, if lengths or shapes don't match.
    """

    def __init__(
        self,
        render: Callable[[Any], object] | None = None,
        directory: str | os.PathLike[str] | None = None,
        *,
        num_envs: int = 1,
        every_steps: int | None = None,
        every_episodes: int | None = None,
        every_seconds: float | None = None,
        episodes: int = 1,
        max_frames: int | None = None,
        fps: float | None = None,
        scale: int | Literal["auto"] = "auto",
        overlay: Overlay = False,
        keep: Keep = None,
        key: str = "videos",
        step: Callable[[], int] | None = None,
        run: Run | None = None,
        commit: bool = False,
        max_disk_mb: float | None = None,
    ) -> None:
        keywords = {k: v for k, v in locals().items() if k not in ("self", "render", "num_envs")}
        options, num_envs = RecordOptions(**keywords), _checks.whole_number("num_envs", num_envs)
        self._render, self._queue = render, TaskQueue()
        new_video: Callable[..., Video]
        if render is None:
            camera = observing(lambda state: state)
            new_video = partial(LiveVideo, options.video_format(), self._queue, camera, overlay)
        else:
            _checks.function("render", render, arguments=1, example="lambda state: picture")
            new_video = partial(RenderedVideo, options, render)
        make = partial(_Feed, new_video=new_video, num_envs=num_envs, numbers=itertools.count())
        self._training = make(options, is_training=True)
        self._rollouts = make(dataclasses.replace(options, episodes=1), is_training=False)
        self._shape: object = None  # of the pictures of the episode under way
        for feed in (self._training, self._rollouts):
            weakref.finalize(self, feed.end_clips).atexit = False  # if it is dropped unclosed

    def add(
        self,
        state: object,
        reward: object,
        done: object,
        *,
        step: object = None,
        info: Mapping[str, object] | None = None,
        last: object = None,
    ) -> None:
        """Add one step.

        Args:
            state: The state before the action.
            reward: The action's reward.
            done: Whether the episode has ended, by termination or by truncation.
            step: The global step after this step. By default, steps are counted.
            info: At the episode's end, its "is_success" is read.
            last: The state after the action. At the episode's end, it gives the last frame.
        """
        rewards, dones = [inputs.number("reward", reward)], [inputs.number("done", done)]
        last = last if dones[0] else None
        self._check_pictures([state] if last is None else [state, last], self._training)
        success = success_in(info) if dones[0] else None
        self._training.feed([state], rewards, dones, step, last, is_success=success)

    def extend(
        self, states: object, rewards: object, dones: object, *, step: object = None
    ) -> None:
        """Add T steps of one env, time first. Episodes may span calls.

        Args:
            states: The state before each action: a list, an array, or a dict, tuple or dataclass
                of arrays.
            rewards: T rewards.
            dones: For each step, whether it ended an episode.
            step: The global step after the last of them. Each before it lies `num_envs` lower.
        """
        rewards, dones = inputs.numbers("reward", rewards), inputs.numbers("done", dones)
        states = inputs.rows(states, [inputs.common_length(rewards, dones)])
        self._check_pictures(states, self._training)
        self._training.feed(states, rewards, dones, step)

    def episode(
        self, states: object, rewards: object = None, *, dones: object = None, step: object = None
    ) -> None:
        """Film one rollout as a clip of its own, whatever the schedule. It is not counted as steps.

        Args:
            states: T states as for `extend`, or T + 1 with the final one.
            rewards: T rewards. Without them, the clip has no return.
            dones: T flags. The rollout is cut at the first that is true.
            step: The global step at its end. By default, that of training, if it is known.
        """
        rewards = None if rewards is None else inputs.numbers("reward", rewards)
        dones = None if dones is None else inputs.numbers("done", dones)
        given = [each for each in (rewards, dones) if each is not None]
        steps = inputs.common_length(*given) if given else 0
        states = inputs.rows(states, [steps, steps + 1] if given else [])
        if not (steps if given else len(states)):
            raise ValueError("an episode needs at least one step, got none")
        self._check_pictures(states, self._rollouts)
        length = next((n + 1 for n, done in enumerate(dones or ()) if done), steps or len(states))
        last = states[length] if len(states) == steps + 1 and given else None
        rewards, dones = (rewards or [None] * length)[:length], [False] * (length - 1) + [True]
        # With states alone, there is no telling whether the last one is the final state.
        self._rollouts.feed(states, rewards, dones, step, last, length=length if given else 0)

    def request_clip(self) -> None:
        """Film the next episode to start."""
        self._training.schedule.request()

    def close(self) -> None:
        """End the open clip, and wait until every clip is in the store."""
        with guard("closing the recorder"):
            self._training.end_clips()
            self._rollouts.end_clips()
            self._queue.wait()
            if self._render:
                render_queue().wait_until_below(1, "render=")

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_pictures(self, states: Sequence[object], feed: _Feed) -> None:
        if self._render or not len(states):
            return
        each = states if isinstance(states, list | tuple) else [states[0]]
        shapes = {getattr(state, "shape", None) or type(state) for state in each}
        if shapes == {self._shape}:
            return
        if feed.episode:
            shapes.add(self._shape)
        try:
            if len(shapes) > 1:
                raise ValueError(
                    f"an episode's pictures must be alike, got {sorted(map(str, shapes))}"
                )
            to_frame(each[0])
        except (TypeError, ValueError) as error:
            raise ValueError(f"{error}. If states are not pictures, pass render=.") from None
        if feed is self._training:
            (self._shape,) = shapes


class _Feed(StepRecorder):
    """Makes Steps of plain numbers. Training and rollouts each have one, and may interleave."""

    def __init__(
        self,
        options: RecordOptions,
        new_video: Callable[..., Video],
        num_envs: int,
        numbers: Iterator[int],
        is_training: bool,
    ) -> None:
        self._clock = CallClock(options, num_envs, counts=is_training)
        super().__init__(options, self._clock, new_video)
        self._why_no_clip = self._why_unused = "the Recorder was given no steps"
        self._numbers, self._is_training = numbers, is_training
        self.episode: Episode | None = None
        lifecycle.register(self)

    def feed(
        self,
        states: Sequence[object],
        rewards: Sequence[object],
        dones: Sequence[object],
        step: object,
        last: object = None,
        **ending: Any,
    ) -> None:
        if step is not None:
            step = _checks.whole_number("step", inputs.number("step", step), least=0)
        with self._lock:
            self._clock.begin_call(len(rewards), step)
            for index, reward in enumerate(rewards):
                if self.episode is None or not (index or self._is_training):
                    self.episode = self._begin_episode()
                if self.is_filming:
                    self.on_step(Step(self.episode, states[index]))
                self._clock.tick()
                episode = self.episode.plus(reward)
                self.episode = None if dones[index] else episode
                if dones[index]:
                    self.on_step(Step(dataclasses.replace(episode, ended=True, **ending), last))
                elif self.is_filming:
                    self.on_step(Step(episode))

    def _begin_episode(self) -> Episode:
        lifecycle.register(self)  # a forked child may have made it its own
        if not (self._is_training or self._selection.ranks):
            self.schedule.request()
        self.on_step(Step(episode := Episode(next(self._numbers)), first=True))
        return episode

    def _has_room(self, session: Session) -> bool:
        return super()._has_room(session) and (not self._is_training or keeps_up(session))
