"""`Recorder`: the StepRecorder, for a loop that has states and rewards but no env of ours."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from .._base import checks
from .._base.checks import is_off
from .._base.interrupts import passing_on_ctrl_c
from .._base.messages import guard
from .._step.counts import StepCounter
from .._wandb.destination import StepOption
from .._wandb.runs import Run
from . import inputs, labels
from .annotations import Annotations, PendingAnnotations, merged, shared
from .clock import CallClock
from .feed import Call, Feed
from .options import FrameStride, Keep, Overlay, RecordOptions
from .traced import Reader, TracedCalls, holds_tracer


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
            record nothing of that call, if lengths or shapes don't match, or if another thread's
            episode is under way.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> with wandb_rlvideo.Recorder(render=lambda x: np.full((64, 64), x)) as recorder:
        ...     recorder.episode(states=[0.1, 0.5, 0.9], rewards=[1, 1])
        >>> wandb_rlvideo.clips()[0].frames
        3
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
        frame_stride: FrameStride = "auto",
        mid_episode: bool = False,
        fps: float | None = None,
        scale: int | Literal["auto"] = "auto",
        overlay: Overlay = False,
        keep: Keep = None,
        info_keys: Sequence[str] = (),
        key: str = "videos",
        step: StepOption = None,
        run: Run | None = None,
        commit: bool = False,
        max_disk_mb: float | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self._is_off = is_off()
        if self._is_off:
            return
        keywords = {k: v for k, v in self._arguments.items() if k not in ("render", "num_envs")}
        options, num_envs = RecordOptions(**keywords), checks.whole_number("num_envs", num_envs)
        if render is not None:
            checks.function("render", render, arguments=1, example="lambda state: picture")
        self._takes_pictures = render is None
        self._shape: object = None  # of training's latest pictures
        self._pending, self._labels = PendingAnnotations(), labels.Labels()
        self._counter = StepCounter(size=num_envs, is_recorders=True)
        self._counter.mark_name(key)
        clock = partial(CallClock, options, self._counter)
        self._training = Feed(options, render, clock(is_training=True), self._labels)
        whole = dataclasses.replace(options, episodes=1, mid_episode=False)
        self._rollouts = Feed(whole, render, clock(is_training=False), self._labels, self._training)
        self._traced = {
            feed: TracedCalls(feed, clock(is_training=feed is self._training))
            for feed in (self._training, self._rollouts)
        }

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
            info: It is read for success, reward terms and labels, and at the end for `info_keys`.
            last: The state after the action. At the episode's end, it gives the last frame.

        Example:
            >>> import numpy as np, wandb_rlvideo
            >>> with wandb_rlvideo.Recorder() as recorder:
            ...     for t in range(3):
            ...         recorder.add(np.random.rand(64, 64, 3), reward=1, done=t == 2)
            >>> wandb_rlvideo.clips()[0].episode_return
            3.0
        """
        if self._is_off:
            return
        if "jax" in sys.modules and holds_tracer(state, reward, done, step):
            raise ValueError("under jax.jit, pass all the steps of an update to extend()")
        reward, done = inputs.number("reward", reward), inputs.number("done", done)
        if state is None:
            raise ValueError("state must be what the frame is made from, got None")
        if not (info is None or hasattr(info, "get")):
            raise ValueError(f"info must be one env's dict, got a {type(info).__name__}")
        last = last if done else None
        step = inputs.step(step)
        self._check_pictures([state] if last is None else [state, last])
        annotations = _joined(shared.take_for_step(), self._pending.take_for_step())
        self._training.feed(Call([state], [reward], [done], annotations, last, [info]), step)

    def extend(
        self, states: object, rewards: object, dones: object, *, step: object = None
    ) -> None:
        """Add T steps of one env, time first. Episodes may span calls.

        It works inside `jax.jit` and `lax.scan`. Under `vmap` or `pmap`, it films the first seed.

        Args:
            states: The state before each action: a list, an array, or a dict, tuple or dataclass
                of arrays.
            rewards: T rewards.
            dones: For each step, whether it ended an episode.
            step: The global step after the last of them. Each before it lies `num_envs` lower.

        Example:
            >>> import numpy as np, wandb_rlvideo
            >>> with wandb_rlvideo.Recorder(num_envs=8) as recorder:
            ...     recorder.extend(np.random.rand(3, 64, 64, 3), [1, 1, 1], [0, 1, 0])
            >>> wandb_rlvideo.clips()[0].global_step
            16
        """
        if not self._is_off:
            self._feed(self._training, self._read_steps, (states, rewards, dones), step)

    def episode(
        self,
        states: object,
        rewards: object = None,
        *,
        dones: object = None,
        step: object = None,
        info: Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        """Film one rollout as a clip of its own, whatever the schedule.

        `keep=` still chooses among rollouts. They don't move the count of steps. Like `extend`,
        it works inside `jax.jit`.

        Args:
            states: T states as for `extend`, or T + 1 with the final one.
            rewards: T rewards. Without them, the clip has no return.
            dones: T flags. The rollout is cut at the first that is true.
            step: The global step at its end. By default, that of training, if it is known.
            info: Its last step's, such as `{"success": True}`. For success at any step and for
                reward terms, give a list of T dicts, or values with an entry for each step.

        Example:
            >>> import numpy as np, wandb_rlvideo
            >>> with wandb_rlvideo.Recorder() as recorder:
            ...     recorder.episode(np.random.rand(3, 64, 64, 3), [1, 2, 3], step=500)
            >>> wandb_rlvideo.clips()[0].caption
            'step 500 · episode 0 · return 6 · length 3'
        """
        if not self._is_off:
            self._feed(self._rollouts, self._read_rollout, (states, rewards, dones, info), step)

    def annotate(self, /, **signals: object) -> None:
        """Attach numbers or short vectors to the next step, as in `annotate(value=v)`.

        Before `extend` or `episode`, a value with an entry for each of that call's steps gives
        each step its own. Under `jax.jit`, call it right beside them, and not inside a scan.

        Example:
            >>> import numpy as np, wandb_rlvideo
            >>> with wandb_rlvideo.Recorder() as recorder:
            ...     recorder.annotate(value=[0.5, 0.25])
            ...     recorder.episode(np.random.rand(2, 64, 64, 3), [1, 1])
            >>> wandb_rlvideo.clips()[0].signals()["value"].tolist()
            [0.5, 0.25]
        """
        if not self._is_off:
            with guard("annotate()"):
                self._pending.add(signals)

    def label(self, /, **texts: object) -> None:
        """Give text to the episode under way and those after it, as `wandb_rlvideo.label` does.

        Example:
            >>> import numpy as np, wandb_rlvideo
            >>> with wandb_rlvideo.Recorder() as recorder:
            ...     recorder.label(task="reach")
            ...     recorder.episode(np.random.rand(2, 64, 64, 3), info={"success": True})
            >>> wandb_rlvideo.clips()[0].caption
            'episode 0 · task: reach · success'
        """
        if not self._is_off:
            with guard("label()"):
                for calls in self._traced.values():
                    calls.catch_up()
                self._labels.change(labels.parsed(texts))

    def request_clip(self) -> None:
        """Film the next episode to start."""
        if not self._is_off:
            self._training.request_clip()

    def close(self) -> None:
        """End the open clip, and wait until every clip is in the store."""
        if self._is_off:
            return
        with guard("closing the recorder"):
            for calls in self._traced.values():
                calls.catch_up()
            self._training.close()
            self._rollouts.close()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is KeyboardInterrupt:  # it must get through; the wait is left to the run's finish
            self._end_clips()
        else:
            self.close()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "_rollouts") and not is_exiting():
            with passing_on_ctrl_c():
                self._end_clips()

    def __getstate__(self) -> tuple[object, ...]:
        """A copy, as in a checkpoint, carries the counts on, and leaves the open clip to us."""
        if self._is_off:
            return self._arguments, 0, None, (None, 0), (None, 0)
        feeds = [(feed.episode, feed.episodes_begun) for feed in (self._training, self._rollouts)]
        return self._arguments, self._counter.steps, self._shape, *feeds

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        arguments, steps, shape, training, rollouts = state
        Recorder.__init__(self, **arguments)
        if self._is_off:
            return
        self._shape = shape
        self._counter.steps = steps
        self._training.resume(*training)
        self._rollouts.resume(*rollouts)

    def _end_clips(self) -> None:
        if self._is_off:
            return
        with guard("closing the recorder"):
            self._training.end_clips()
            self._rollouts.end_clips()

    def _feed(self, feed: Feed, read: Reader, steps: tuple[object, ...], step: object) -> None:
        is_traced = holds_tracer(*steps, step)
        annotations = _joined(
            *(each.take_for_steps(is_traced=is_traced) for each in (shared, self._pending))
        )
        if is_traced:
            self._traced[feed].send(read, steps, annotations, step)
        else:
            step = inputs.step(step)
            feed.feed(read(*steps, annotations), step)

    def _read_steps(
        self, states: object, rewards: object, dones: object, annotations: Annotations | None
    ) -> Call:
        rewards, dones = inputs.numbers("reward", rewards), inputs.numbers("done", dones)
        states = inputs.rows(states, [inputs.common_length(rewards, dones)])
        self._check_pictures(states)
        return Call(states, rewards, dones, annotations and annotations._replace(steps=len(dones)))

    def _read_rollout(
        self,
        states: object,
        rewards: object,
        dones: object,
        info: object,
        annotations: Annotations | None,
    ) -> Call:
        rewards = None if rewards is None else inputs.numbers("reward", rewards)
        dones = None if dones is None else inputs.numbers("done", dones)
        given = [each for each in (rewards, dones) if each is not None]
        steps = inputs.common_length(*given) if given else 0
        if self._takes_pictures and type(states) is tuple:
            states = list(states)
        states = inputs.rows(states, [steps, steps + 1] if given else [])
        if not (steps if given else len(states)):
            raise ValueError("an episode needs at least one step, got none")
        if self._takes_pictures:
            inputs.picture_shape(states, None, None)
        length = next((n + 1 for n, done in enumerate(dones or ()) if done), steps or len(states))
        last = states[length] if len(states) == steps + 1 and given else None
        rewards, dones = (rewards or [None] * length)[:length], [False] * (length - 1) + [True]
        annotations = annotations and annotations._replace(steps=steps or len(states))
        infos = () if info is None else inputs.infos(info, steps or len(states), length)
        # With states alone, there is no telling whether the last one is the final state.
        return Call(states, rewards, dones, annotations, last, infos, is_length_known=bool(given))

    def _check_pictures(self, states: Sequence[object]) -> None:
        if self._takes_pictures and len(states):
            under_way = self._shape if self._training.episode else None
            self._shape = inputs.picture_shape(states, under_way, self._shape)


def _joined(first: Annotations | None, second: Annotations | None) -> Annotations | None:
    return Annotations(merged(first, second.given)) if first and second else first or second
