"""What the file of an env API has to say: how to know the env, wrap it, count it and read it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

from .._recorder.step import StepListener
from .._step.rule import Answer
from .._video.encoder import DEFAULT_FPS
from .layers import Env, attribute, first_method, forwarded, is_a, weak_env, wrapped
from .probe import NUMBERS_ONLY, Follow
from .render_modes import can_render, may_render, render_advice
from .rendering import render
from .simulators import BoundCamera, Shows, cameras_of, time_step_of, what_is_shown
from .sub_envs import SubEnv
from .tracker import EpisodeTracker


class Adapter:
    """Passes what an env's methods returned to a tracker for each sub-env that is followed."""

    description: ClassVar[str]  # for messages
    # Those of the API's base classes, since we don't import its library.
    class_names: ClassVar[tuple[str, ...]] = ()
    # The methods that reset the env, that move the global step, and that return a step's result.
    # Of several, the first that a class has must be one through which every step passes.
    reset_methods: ClassVar[tuple[str, ...]] = ("reset",)
    counted_methods: ClassVar[tuple[str, ...]] = ("step",)
    result_methods: ClassVar[tuple[str, ...]] = ("step",)
    # "module:Class.method" for each reset at which `monitor()` starts to count such an env.
    monitored_resets: ClassVar[tuple[str, ...]] = ()
    # "module:Class" for each base class, in whose subclasses `monitor(record=)` looks for envs.
    base_classes: ClassVar[tuple[str, ...]] = ()
    # "module:Class" for each trainer that is made with an env which has no such base class.
    trainer_classes: ClassVar[tuple[str, ...]] = ()
    resets_itself: ClassVar[bool] = False
    can_join: ClassVar[bool] = False  # whether `on_reset(None, {})` takes an env up as it is
    # Whether `record()` listens to the env itself, since its framework would go round a wrapper.
    is_heard_in_place: ClassVar[bool] = False
    can_skip: ClassVar[bool] = False  # whether it has an `is_quiet`
    ends_process: ClassVar[str | None] = None  # a simulator that exits with no exit handlers
    has_one_viewport = False  # whether one picture may stand for every sub-env
    has_workers = False

    def __init__(self, env: Env) -> None:
        self._env = weak_env(env)  # only the user keeps an env alive
        self.trackers: dict[int, EpisodeTracker] = {}
        self.num_envs = 1
        self.framework_step: Answer | None = None  # if the trainer that steps it has a counter
        self.iteration: int | None = None  # if that trainer's curves go by one
        self._viewer: Adapter | None = None
        self._cameras: dict[int, BoundCamera] = {}
        # To be called once, as a trainer whose curves start from 0 takes the env over.
        self.on_training: Callable[[], None] = lambda: None

    @property
    def env(self) -> Env:
        return self._env()

    @property
    def viewer(self) -> Adapter:
        """The adapter that gives the pictures: this one, or that of an env within."""
        return self._viewer or self

    def inner_envs(self) -> Iterable[Env]:
        """If this env can't draw: what it holds, which may be an env of another API that can."""
        return ()

    def use_viewer(self, viewer: Adapter) -> None:
        self._viewer, viewer.trackers = viewer, self.trackers

    @classmethod
    def matches(cls, env: Env) -> bool:
        return is_a(wrapped(env)[-1], *cls.class_names)  # scripts put gym.Wrappers around anything

    @classmethod
    def batch_size(cls, env: Env) -> int:
        """How far each step moves the global step."""
        return int(attribute(env, "num_envs") or 1)

    @classmethod
    def beneath(cls, env: Env) -> Env | None:
        """The env to hear in the place of `env`, if that is a wrapper which tells less."""
        return None

    @classmethod
    def trains(cls, env: Env) -> bool | None:
        """Whether its framework is using `env` to train, or else to evaluate. None if unknown."""
        return None

    @classmethod
    def stepping_methods(cls, env: Env, names: Sequence[str]) -> Sequence[str]:
        """Of `names`, enough that each step of `env` passes through one."""
        return [first_method(env, names)]

    @classmethod
    def heard_methods(cls, env: Env) -> Sequence[str]:
        """Those whose result `on_step` is given, unless they are called within one another."""
        return cls.result_methods

    # Where steps differ in size: `count(advance, size, step, env, ...)` calls `advance` and `step`.
    count: ClassVar[Callable[..., Any] | None] = None

    def before_step(self) -> None:
        """It is not called while the env's recorders are idle."""

    def is_idle(self) -> bool:
        """Whether the results that `is_quiet` accepts may be left out, from now on."""
        return self.can_skip and all(tracker.is_idle for tracker in self.trackers.values())

    def is_quiet(self, result: Any) -> bool:
        """Whether the followed episodes all go on, and none reports success.

        It runs at every step, so it calls as little as it can.
        """
        raise NotImplementedError

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        """`options` are the reset's arguments by name, and the entries of its own `options`."""
        raise NotImplementedError

    def on_step(self, result: Any) -> None:
        raise NotImplementedError

    def annotate(self, given: Mapping[str, object]) -> None:
        """Its batches have the same rows as the next action."""
        for index, tracker in self.trackers.items():
            tracker.annotate(given, index, self.num_envs)

    def can_render(self, indices: Sequence[int]) -> bool:
        return can_render(self.env)

    def may_render(self, indices: Sequence[int]) -> bool:
        """Whether a `render()` that promises nothing is worth a try, for want of anything else."""
        return may_render(self.env)

    def render_advice(self) -> str:
        """For an env that can't render."""
        sub_env = self.sub_env(0)
        return sub_env.run(render_advice) if sub_env else render_advice(self.env)

    def render(self, index: int) -> object:
        return render(self.env)

    def shows(self, indices: Sequence[int]) -> Shows | None:
        """What can be read from the simulator, in the place of `render()`."""
        kinds = {each.run(what_is_shown) for each in map(self.sub_env, indices) if each}
        return kinds.pop() if len(kinds) == 1 else None

    def cameras(self, index: int) -> list[str] | None:
        """The names of the cameras in a sub-env's MuJoCo model, if it has one."""
        sub_env = self.sub_env(index)
        return sub_env.run(cameras_of) if sub_env else None

    def scene(self, index: int) -> object:
        """What it `shows`, for a tracker that has no probe to read that."""
        if index not in self._cameras and (sub_env := self.sub_env(index)):
            self._cameras[index] = sub_env.attach(BoundCamera)
        return self._cameras[index].picture()

    def sub_envs_in_render(self) -> Sequence[int]:
        """Those that the env's own `render()` shows."""
        return range(self.num_envs)

    def one_render(self) -> AbstractContextManager[None]:
        """Within this, an env that draws all its sub-envs at once is asked only once."""
        return nullcontext()

    def sub_env(self, index: int) -> SubEnv | None:
        """The way to a sub-env's own object, if it has one."""
        return None

    def observation_space(self) -> Any:
        """That of one sub-env."""
        return forwarded(self.env, "observation_space")

    def shown(self, observation: Any) -> object:
        """The part of a sub-env's observation that `observation_space` describes."""
        return observation

    def fps(self) -> float:
        return _fps_in(self._metadata())

    def time_step(self, index: int) -> float | None:
        """The seconds that a step of the base env stands for, if the env tells."""
        sub_env = self.sub_env(index)
        return sub_env.run(time_step_of) if sub_env else None

    def base_fps(self, index: int) -> float:
        """That of the base env's steps. A wrapper that skips frames may declare a lower one."""
        sub_env = self.sub_env(index)
        return _fps_in(sub_env.run(_base_metadata)) if sub_env else self.fps()

    def follow(self, index: int, listener: StepListener, follow: Follow = NUMBERS_ONLY) -> None:
        """Sub-envs hear of each step in the order in which they are followed."""
        self.trackers[index] = self._new_tracker(index, listener, follow)

    def close(self) -> None:
        """Leave the env as it was."""
        for tracker in self.trackers.values():
            tracker.close()

    def reopen(self) -> None:
        for tracker in self.trackers.values():
            tracker.reopen()

    def _metadata(self) -> Mapping[str, Any]:
        return attribute(self.env, "metadata") or {}

    def _new_tracker(self, index: int, listener: StepListener, follow: Follow) -> EpisodeTracker:
        take = self.viewer.scene if follow.reads_simulator else self.viewer.render
        return EpisodeTracker(listener, partial(take, index))


def _fps_in(metadata: Mapping[str, Any]) -> float:
    fps = metadata.get("render_fps") or metadata.get("video.frames_per_second")
    return float(fps) if fps and 0 < fps < 1e4 else DEFAULT_FPS


def _base_metadata(env: Env) -> Mapping[str, Any]:
    return attribute(wrapped(env)[-1], "metadata") or {}
