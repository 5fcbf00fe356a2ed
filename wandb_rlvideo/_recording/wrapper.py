"""`record()`, and the wrapper that it returns."""

from __future__ import annotations

import copy
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import wrapt

from .._envs.adapter import reset_options
from .._envs.counting import counts_itself
from .._envs.single import SingleAdapter
from .._envs.taps import takes_action_only
from .._wandb.destination import Destination
from .plan import EnvIndex, Frames, Keep, Overlay, Plan
from .recording import Recording

if TYPE_CHECKING:
    _Proxy = Any
else:
    _Proxy = getattr(wrapt, "BaseObjectProxy", wrapt.ObjectProxy)


def record(
    env: Any,
    directory: str | os.PathLike[str] | None = None,
    *,
    every_steps: int | None = None,
    every_episodes: int | None = None,
    every_seconds: float | None = None,
    episodes: int = 1,
    max_frames: int | None = None,
    frames: Frames = "auto",
    env_index: EnvIndex = 0,
    fps: float | None = None,
    scale: int | Literal["auto"] = "auto",
    overlay: Overlay = False,
    keep: Keep = None,
    replay: bool = False,
    key: str = "videos",
    step: Callable[[], int] | None = None,
    run: Any = None,
    commit: bool = False,
    max_disk_mb: float | None = None,
) -> Any:
    """Wrap `env` so that some of its episodes are filmed and logged to the live W&B run.

    The first episode is filmed, and then the next one to start whenever a clip falls due: every
    five minutes, unless you give a schedule. `env.request_clip()` makes one due now.

    Args:
        env: A Gymnasium, gym, SB3, procgen, envpool, ale-py or PettingZoo env, single or vector.
        directory: The clip store. By default, `rlvideo` in the wandb folder.
        every_steps: A clip is due each time the global step passes a multiple of this.
        every_episodes: A clip is due at each multiple of this in the filmed env's episodes.
        every_seconds: A clip is due this long after the last one began.
        episodes: How many episodes a clip holds.
        max_frames: Cut a clip at this many frames.
        frames: "render", "obs", a function from an observation to a picture, or "auto": render
            if the env can, else show its image observation.
        env_index: The sub-env to follow, a list of those to film separately, or "all" for a grid.
        fps: The playback rate. By default the env's `render_fps`, or else 30.
        scale: A whole factor to enlarge frames by. "auto" enlarges those under 320 pixels.
        overlay: Draw step, episode, reward and return beside the picture. A function from an
            observation to a string, a list or a dict adds lines of your own.
        keep: "best" or "worst" keeps one episode, by return, from each window of the schedule.
            A function from a `Clip` to a bool keeps those that it accepts.
        replay: Render nothing during training; replay chosen episodes in another process.
        key: The W&B key of the video, and the prefix of its metadata.
        step: A function that returns the global step. By default, steps are counted.
        run: The run to log to. By default, `wandb.run` when the clip is recorded.
        commit: Give each clip a history row of its own at once. This moves the run's step.
        max_disk_mb: Keep the store under this size, by removing logged clips.

    Returns:
        A wrapper that passes for `env` in `isinstance` checks and forwards its attributes.

    Raises:
        TypeError, ValueError: An argument is wrong, or the env can't be filmed.
        RuntimeError: ffmpeg can't be run.
    """
    plan = Plan(
        every_steps=every_steps,
        every_episodes=every_episodes,
        every_seconds=every_seconds,
        episodes=episodes,
        max_frames=max_frames,
        frames=frames,
        env_index=env_index,
        fps=fps,
        scale=scale,
        overlay=overlay,
        keep=keep,
        replay=replay,
    )
    destination = Destination(key, step, run, commit, directory, max_disk_mb)
    return wrap(env, Recording(env, plan, destination))


def wrap(env: Any, recording: Recording) -> Any:
    if hasattr(env.__class__, "recv"):
        return _RecordedPool(env, recording)
    if hasattr(env.__class__, "step_wait"):
        return _RecordedVector(env, recording)
    if recording.adapter.step_method == "act":
        return _RecordedGym3(env, recording)
    if isinstance(recording.adapter, SingleAdapter) and takes_action_only(env):
        return _RecordedSingle(env, recording)
    return Recorded(env, recording)


class Recorded(_Proxy):  # type: ignore[misc]
    """A proxy and not a subclass of some Wrapper, so that one class serves every env API."""

    def __init__(self, env: Any, recording: Recording) -> None:
        super().__init__(env)
        self._self_recording = recording
        self._self_counter = counts_itself(self)
        self._self_batch_size = recording.adapter.batch_size()
        # An env that is dropped without `close` must not leave its ffmpeg waiting.
        weakref.finalize(self, recording.wrap_up, None).atexit = False

    def request_clip(self) -> None:
        """Film the next episode to start."""
        self._self_recording.request_clip()

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._self_reset(self.__wrapped__.reset, args, kwargs)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        self._self_counter.advance(self._self_batch_size)
        result = self.__wrapped__.step(*args, **kwargs)
        self._self_recording.after_step(result)
        return result

    def close(self, *args: Any, **kwargs: Any) -> Any:
        self._self_recording.close()
        return self.__wrapped__.close(*args, **kwargs)

    def _self_reset(self, reset: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        options = reset_options(kwargs)
        self._self_recording.before_reset(self)
        result = reset(*args, **kwargs)
        self._self_recording.after_reset(result, options)
        return result

    # Outer wrappers ask these for the attributes of inner ones.
    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name) if name in _OURS else self.__wrapped__.get_wrapper_attr(name)

    def has_wrapper_attr(self, name: str) -> Any:
        return name in _OURS or self.__wrapped__.has_wrapper_attr(name)

    def __enter__(self) -> Recorded:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<record({self.__wrapped__!r})>"

    # Copies are for planning or saving, so they are not filmed.
    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return next, (iter([self.__wrapped__]),)


_OURS = ("request_clip", "reset", "step", "close")


class _RecordedSingle(Recorded):
    """Between clips, a step costs one call and two checks. Simple envs would notice any more."""

    def __init__(self, env: Any, recording: Recording) -> None:
        super().__init__(env, recording)
        counter, lane = self._self_counter, recording.adapter.lanes[0]
        quiet, told = False, 0

        def catch_up(steps: int) -> None:
            nonlocal quiet, told
            if quiet and steps > told:
                lane.skip(steps - told)
            quiet, told = False, counter.steps

        def step(action: Any) -> Any:
            nonlocal quiet
            counter.advance(1)
            result = env.step(action)
            if not quiet or result[2] or result[-2]:
                catch_up(counter.steps - 1)
                quiet = recording.after_step(result) and len(result) <= 5 and lane.is_quiet()
            return result

        self._self_catch_up = catch_up
        self.step = step  # type: ignore[method-assign]

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self._self_catch_up(self._self_counter.steps)
        return super().reset(*args, **kwargs)


class _RecordedVector(Recorded):
    def reset_wait(self, *args: Any, **kwargs: Any) -> Any:
        return self._self_reset(self.__wrapped__.reset_wait, args, kwargs)

    def step_async(self, *args: Any, **kwargs: Any) -> Any:
        self._self_counter.advance(self._self_batch_size)
        return self.__wrapped__.step_async(*args, **kwargs)

    def step_wait(self, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__.step_wait(*args, **kwargs)
        self._self_recording.after_step(result)
        return result

    @property
    def getattr_recursive(self) -> Callable[[str], Any]:
        """SB3's way to ask for an inner wrapper's attribute."""
        ask_inner = self.__wrapped__.getattr_recursive
        return lambda name: getattr(self, name) if name in _OURS else ask_inner(name)


class _RecordedPool(Recorded):
    def async_reset(self) -> Any:
        return self._self_reset(self.__wrapped__.async_reset, (), {})

    def recv(self, *args: Any, **kwargs: Any) -> Any:
        self._self_counter.advance(self._self_batch_size)
        result = self.__wrapped__.recv(*args, **kwargs)
        self._self_recording.after_step(result)
        return result


class _RecordedGym3(Recorded):
    _self_started = False

    def act(self, action: Any) -> None:
        if not self._self_started:
            self._self_started = True
            self._self_reset(lambda: None, (), {})
        self._self_counter.advance(self._self_batch_size)
        self.__wrapped__.act(action)
        self._self_recording.after_step(None)
