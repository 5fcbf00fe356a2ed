"""A video that collects tapes, and has a worker film them if its clip is kept."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from .._base import forks
from .._base.messages import describe, option, say_once
from .._base.signal_file import Signals, Values
from .._envs.adapter import Adapter
from .._envs.layers import Env, is_a, wrapped
from .._envs.tape import Tape, snapshot
from .._recorder.clock import ShownStep
from .._recorder.episode import Episode
from .._recorder.labels import Given
from .._recorder.options import RecordOptions
from .._recorder.step import Step
from .._recorder.timeline import Timeline
from .._recorder.video import Video
from .._video import helper
from .._video.encoder import VideoFormat

_waiting: set[object] = forks.emptied_after_fork(set())

MOST_WAITING = 32


class Diverged(helper.Refusal):
    """The replay did not reproduce the episode."""


class TapedEpisode(NamedTuple):
    tape: Tape
    number: int
    global_step: ShownStep
    annotations: dict[int, Mapping[str, Values]]  # by the base env's steps before their action
    labels: Given


@dataclass
class Job:
    blueprint: bytes  # pickled: the env's constructor and its keywords
    video_format: VideoFormat
    overlay: bool
    most_frames: int | None
    stride: int
    draft: bool
    path: Path
    episodes: list[TapedEpisode] = field(default_factory=list)


class Outcome(NamedTuple):
    frames: int
    cut_at: int | None
    is_blank: bool
    is_draft: bool
    signals: Signals | None


class Replayer:
    """What the replays of one env share. Raises ValueError if the env can't be rebuilt."""

    def __init__(self, adapter: Adapter, index: int, options: RecordOptions) -> None:
        sub_env = adapter.sub_env(index)
        if sub_env is None:
            raise ValueError(
                f"{option('replay=True')} needs a Gymnasium env, or a sync or async vector env of "
                "them. This one has to be filmed live."
            )
        self.has_diverged = False
        self._adapter, self._index = adapter, index
        self.new_job = partial(
            Job,
            blueprint=sub_env.run(_blueprint),
            video_format=options.video_format(adapter.fps(), adapter.time_step(index)),
            overlay=bool(options.overlay),
            most_frames=options.max_frames,
            stride=options.stride,
            draft=options.draft is True,
        )

    def check_picture(self) -> None:
        self._adapter.trackers[self._index].check_picture()

    def tape(self) -> Tape:
        tape = self._adapter.trackers[self._index].tape()
        return tape.copy() if tape else Tape(b"", fault="it has no tape")

    def run(self, job: Job) -> Outcome:
        try:
            outcome: Outcome = helper.run("the replay worker", f"{__package__}.replay_worker", job)
        except Diverged as verdict:
            self.has_diverged = True
            raise Diverged(
                f"{verdict}, so the clip was not logged. The env has state or randomness that its "
                "reset and np_random don't cover, so later clips are filmed without a replay."
            ) from None
        return outcome


def _blueprint(env: Env) -> bytes:
    from gymnasium.envs.registration import load_env_creator

    base = wrapped(env)[-1]
    problem = f"{option('replay=True')} can't rebuild {type(base).__name__}"
    is_gyms = is_a(base, "gymnasium.Env", "gym.Env") and hasattr(base, "render_mode")
    if not is_gyms or base.spec is None or base.spec.entry_point is None:
        raise ValueError(f"{problem}: it has no spec. Register it, and use gymnasium.make().")
    if "rgb_array" not in base.metadata.get("render_modes", ()):
        raise ValueError(f'{problem} for filming: it has no render_mode="rgb_array".')
    try:
        entry = base.spec.entry_point
        # Resolved here: a class from the user's script travels by value, not by running it again.
        create = entry if callable(entry) else load_env_creator(entry)
        pickle.dumps(snapshot(base))
        return bytes(cloudpickle.dumps((create, {**base.spec.kwargs, "render_mode": "rgb_array"})))
    except Exception as error:
        raise ValueError(f"{problem} in another process ({describe(error)}).") from None


class ReplayVideo(Video):
    activity = "replaying an episode"
    is_made_at_once = has_signals_at_once = False

    def __init__(self, replayer: Replayer, path: Path) -> None:
        self.path = path
        self.frames = 0
        self.timeline = Timeline()  # not the one that counts, which the worker makes from the tapes
        self._annotations: list[Mapping[str, Values] | None] = []  # for each action of the episode
        self._replayer, self._job = replayer, replayer.new_job(path=path)
        self.needs_every_step = self._job.most_frames is not None  # to see where it is cut
        self._episode, self._is_queued = Episode(), False
        self._outcome: Outcome | None = None

    def begin_action(self, annotations: Mapping[str, Values]) -> None:
        self._annotations.append(annotations or None)

    def add(self, step: Step, global_step: ShownStep) -> None:
        self.frames += 1
        self._episode = step.episode
        if step.first:
            self._annotations = []
            self._replayer.check_picture()

    def end_episode(self, global_step: ShownStep) -> None:
        annotations = _placed(self._annotations, tape := self._replayer.tape())
        self._job.episodes.append(
            TapedEpisode(tape, self._episode.number, global_step, annotations, self._episode.given)
        )
        if not self.needs_every_step:
            job = self._job
            self.frames = sum(len(each.tape.frames(job.stride)) for each in job.episodes)

    def signals(self) -> Signals | None:
        return self._outcome.signals if self._outcome else None

    def then(self, task: Callable[[], None]) -> None:
        if not self._is_queued:  # a clip that is held comes again, to be released
            if len(_waiting) >= MOST_WAITING:
                raise RuntimeError(
                    f"{MOST_WAITING} replays are waiting already; ask for fewer clips"
                )
            _waiting.add(self)
            self._is_queued = True
        helper.queue().submit(task)
        helper.queue().submit(partial(_waiting.discard, self))

    def complete(self) -> None:
        self._outcome = self._outcome or self._replayer.run(self._job)
        self.frames, self.cut_at, self.is_blank, is_draft, _ = self._outcome
        if self._job.draft and not is_draft:
            say_once(
                "draft",
                f"{option('draft=True')} has no effect here. It needs a MuJoCo env that doesn't "
                "render as it is made or reset.",
            )

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def _placed(
    annotations: list[Mapping[str, Values] | None], tape: Tape
) -> dict[int, Mapping[str, Values]]:
    """The tape may have one action more, which raised or has not been answered yet."""
    if len(tape.actions_after) - len(annotations) in (0, 1):
        return {n: each for n, each in zip(tape.actions_after, annotations, strict=False) if each}
    if any(annotations) and not tape.fault:
        say_once(
            "annotations in a replay",
            "a replayed clip goes without its annotations, since actions are repeated outside the "
            "env that is replayed. Skip frames with a wrapper on that env, or film it live.",
        )
    return {}
