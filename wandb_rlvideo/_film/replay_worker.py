"""The process that rebuilds an env, plays tapes back on it, and films them if they match."""

from __future__ import annotations

import gc
import os
import pickle
import sys
from collections.abc import Iterator
from ctypes.util import find_library

from .._envs.layers import Env
from .._envs.rendering import render
from .._envs.tape import Tape, checksum, picture_checksum, restore
from .._recorder.episode import Episode, Notes
from .._recorder.labels import Given
from .._recorder.step import Step
from .._recorder.timeline import FrameRate, Timeline
from .._recorder.video import readout_of
from .._video import helper
from .._video.encoder import Encoder, encoding
from .._video.helper import has_display
from .._video.scene import lower_quality
from .replay import Diverged, Job, Outcome


def play(env: Env, tape: Tape, episode: Episode, labels: Given) -> Iterator[Episode]:
    """Yield after the reset and after each step, each checked against the original."""
    if tape.fault:
        raise Diverged(f"the episode can't be replayed: {tape.fault}")
    state, arguments = pickle.loads(tape.start)
    restore(env.unwrapped, state)
    if checksum(env.reset(**arguments)[0]) != tape.checksums[0]:
        raise Diverged("the replay diverged from the episode at its first observation")
    notes = Notes()
    notes.given = (labels,)
    notes.gather_terms(None, True, is_at_start=True)
    yield notes.add_to(episode)
    # A step that raised has left an action with no checksum.
    for action, original in zip(tape.actions, tape.checksums[1:], strict=False):
        steps, picture = tape.picture or (None, None)
        if steps == episode.length and picture_checksum(env.unwrapped) != picture:
            raise Diverged("the replay's picture differs from the episode's")
        result = env.step(action)
        episode = episode.plus(result[1])
        if checksum(*result[:3]) != original:
            raise Diverged(f"the replay diverged from the episode at step {episode.length:,}")
        notes.hear_terms(result[-1], result[1])
        yield notes.add_to(episode)


def choose_opengl() -> None:
    """MuJoCo's default needs a display, and a script that never renders has chosen no other."""
    if not has_display():
        for library in filter(find_library, ("EGL", "OSMesa")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


def make_draft() -> bool:
    """Returns whether it took effect. Each library keeps its MuJoCo model in another place."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        return False
    held = gc.get_referents(*gc.get_objects())  # the collector doesn't list models themselves
    models = [each for each in held if type(each) is mujoco.MjModel]
    for model in models:
        lower_quality(model)
    return bool(models) and not any(type(each) is mujoco.MjrContext for each in held)


def film(job: Job, encoder: Encoder, timeline: Timeline, beat: helper.Beat) -> bool:
    """Returns whether the pictures are drafts."""
    choose_opengl()
    create, keywords = pickle.loads(job.blueprint)
    env, is_draft = create(**keywords), False
    rate, time_step = FrameRate(job.video_format.fps), job.video_format.time_step
    for tape, number, global_step, annotated, labels in job.episodes:
        wanted, actions_after = tape.frames(job.stride), set(tape.actions_after)
        for episode in play(env, tape, Episode(number), labels):
            beat()
            if job.draft and not episode.length:  # a reset may have built a new model
                is_draft |= make_draft()
            is_full = encoder.frames == job.most_frames or encoder.cut_at
            if is_full or episode.length < tape.frames_after[0]:  # a reset may take steps
                continue
            timeline.add_step(step := Step(episode, first=episode.length == tape.frames_after[0]))
            if episode.length in wanted:
                rate.add(step, episode.length * (time_step or 0))
                encoder.fps = rate.fps
                encoder.write(render(env), readout_of(job.overlay, timeline, step, global_step))
            if episode.length in actions_after:
                timeline.begin_action(annotated.get(episode.length, {}))
    return is_draft


def work(job: Job, beat: helper.Beat) -> Outcome:
    with encoding(job.path, job.video_format) as encoder:
        is_draft = film(job, encoder, timeline := Timeline(), beat)
    signals = timeline.signals(encoder.cut_at)
    return Outcome(encoder.frames, encoder.cut_at, encoder.is_blank, is_draft, signals)


if __name__ == "__main__":
    helper.serve(work)
