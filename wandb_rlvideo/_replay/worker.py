"""The process that rebuilds an env, plays tapes back on it, and films them if they match."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from ctypes.util import find_library
from pathlib import Path

from .. import _background
from .._envs.layers import Env
from .._envs.tape import Tape, checksum, restore
from .._recorder.episode import Episode
from .._recorder.labels import label_frame
from .._recorder.step import Step
from .._recorder.timeline import Timeline
from .._video.encoder import Encoder
from .._video.mujoco_quality import lower_quality
from .video import DIVERGED, Diverged, Job, Outcome


def play(env: Env, tape: Tape, episode: Episode) -> Iterator[Episode]:
    """Yield after the reset and after each step, each checked against the original."""
    if tape.fault:
        raise Diverged(f"the episode can't be replayed: {tape.fault}")
    state, arguments = pickle.loads(tape.start)
    restore(env.unwrapped, state)
    if checksum(env.reset(**arguments)[0]) != tape.checksums[0]:
        raise Diverged("the replay diverged from the episode at its first observation")
    yield episode
    # A step that raised has left an action with no checksum.
    for action, original in zip(tape.actions, tape.checksums[1:], strict=False):
        result = env.step(action)
        episode = episode.plus(result[1])
        if checksum(*result[:3]) != original:
            raise Diverged(f"the replay diverged from the episode at step {episode.length:,}")
        yield episode


def watch_parent() -> threading.Thread:
    """Returns a thread that ends when the training process does."""
    # On Windows, a pending read of stdin itself would block the loading of some libraries.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    (thread := threading.Thread(target=os.read, args=(pipe, 1), daemon=True)).start()
    return thread


def choose_opengl() -> None:
    """MuJoCo's default needs a display, and a script that never renders has chosen no other."""
    is_settled = any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")))
    if sys.platform == "linux" and not is_settled:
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


def film(job: Job, encoder: Encoder, timeline: Timeline, heartbeat: int) -> bool:
    """Returns whether the pictures are drafts."""
    parent = watch_parent()
    choose_opengl()
    create, keywords = pickle.loads(job.blueprint)
    env, is_draft = create(**keywords), False
    for tape, number, global_step, annotated in job.episodes:
        wanted, actions_after = tape.frames(job.stride), set(tape.actions_after)
        for episode in play(env, tape, Episode(number)):
            os.write(heartbeat, b".")
            if not parent.is_alive():
                sys.exit("the training process has gone")
            if job.draft and not episode.length:  # a reset may have built a new model
                is_draft |= make_draft()
            is_full = encoder.frames == job.most_frames or encoder.cut_at
            if is_full or episode.length < tape.frames_after[0]:  # a reset may take steps
                continue
            timeline.add_step(step := Step(episode, first=episode.length == tape.frames_after[0]))
            if episode.length in wanted:
                encoder.write(env.render(), label_frame(job.overlay, timeline, step, global_step))
            if episode.length in actions_after:
                timeline.begin_action(annotated.get(episode.length, {}))
    return is_draft


def main(folder: Path) -> int:
    job: Job = pickle.loads((folder / "job").read_bytes())
    encoder, timeline = Encoder(job.path, job.video_format, _background.TaskQueue()), Timeline()
    try:
        heartbeat = os.open(folder / "heartbeat", os.O_WRONLY | os.O_CREAT)
        is_draft = film(job, encoder, timeline, heartbeat)
        encoder.close()
    except BaseException as error:
        encoder.discard()
        if not isinstance(error, Diverged):
            raise
        (folder / "verdict").write_text(str(error))
        return DIVERGED
    finally:
        _background.Backlog().wait()
    encoder.complete()
    signals = timeline.signals(encoder.cut_at)
    outcome = Outcome(encoder.frames, encoder.cut_at, encoder.is_blank, is_draft, signals)
    (folder / "outcome").write_bytes(pickle.dumps(outcome))
    return 0


if __name__ == "__main__":
    os._exit(main(Path(sys.argv[1])))  # renderers are apt to crash in their own clean-up
