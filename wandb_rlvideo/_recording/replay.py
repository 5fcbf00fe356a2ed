"""`replay=True`: having a taped episode rendered later, by a process of its own."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle

from .. import _background
from .._envs.layers import Env, wrapped
from .._envs.sub_envs import SubEnv
from .._envs.tape import Tape, snapshot
from .._messages import describe
from .._process import process
from .._video import ffmpeg
from .._video.encoder import VideoFormat
from .plan import Plan

MOST_WAITING = 32
DIVERGED = 3  # the worker's exit code
_START_PATIENCES = 6  # the worker has to import the env, at low priority

_line = _background.TaskQueue()  # one worker at a time, for all recorders


class Diverged(RuntimeError):
    """The replay did not reproduce the episode."""


@dataclass
class Job:
    blueprint: bytes  # pickled: the env's constructor and its keywords
    path: Path
    look: VideoFormat
    overlay: bool
    most_frames: int | None
    episodes: list[tuple[Tape, int, int | None]] = field(default_factory=list)  # index, global step


class Replayer:
    """What the replays of one env share. Raises ValueError if the env can't be rebuilt."""

    def __init__(self, sub_env: SubEnv | None, look: VideoFormat, plan: Plan) -> None:
        if sub_env is None:
            raise ValueError(
                "replay=True needs a Gymnasium env, or a sync or async vector env of them. "
                "This one has to be filmed live."
            )
        self.blueprint: bytes = sub_env.run(_blueprint)
        self.look, self.overlay, self.most_frames = look, bool(plan.overlay), plan.max_frames
        self.diverged = False


def _blueprint(env: Env) -> bytes:
    from gymnasium import Env as GymnasiumEnv
    from gymnasium.envs.registration import load_env_creator

    base = wrapped(env)[-1]
    problem = f"replay=True can't rebuild {type(base).__name__}"
    if not isinstance(base, GymnasiumEnv) or base.spec is None or base.spec.entry_point is None:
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


class Replay:
    """Stands in for an Encoder: it collects tapes, and makes its file only if it is kept."""

    activity = "replaying an episode"

    def __init__(self, path: Path, replayer: Replayer) -> None:
        self.path = path
        self.frames = 0
        self._replayer = replayer
        self._job = Job(
            replayer.blueprint, path, replayer.look, replayer.overlay, replayer.most_frames
        )

    def add(self, tape: Tape | None, episode: int, global_step: int | None) -> None:
        copy = tape.copy() if tape else Tape(b"", fault="it has no tape")
        self._job.episodes.append((copy, episode, global_step))

    @property
    def episodes(self) -> int:
        return len(self._job.episodes)

    def has_steps(self) -> bool:
        return any(len(tape.frames_after) > 1 for tape, _, _ in self._job.episodes)

    def close(self) -> None:
        pass

    def discard(self) -> None:
        pass

    def then(self, task: Callable[[], None]) -> None:
        if len(process.waiting_replays) >= MOST_WAITING:
            raise RuntimeError(f"{MOST_WAITING} replays are waiting already; ask for fewer clips")
        process.waiting_replays.add(self)
        _line.submit(task)

    def produce(self) -> None:
        try:
            self.frames = _run_worker(self._job)
        except Diverged:
            self._replayer.diverged = True
            raise
        finally:
            process.waiting_replays.discard(self)


def _run_worker(job: Job) -> int:
    """Returns the number of frames."""
    with tempfile.TemporaryDirectory(prefix="wandb-rlvideo-") as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps(job))
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with (folder / "log").open("wb") as log:
            worker = ffmpeg.start_helper(
                [sys.executable, "-m", f"{__package__}.replay_worker", name],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "PYTHONPATH": search_path},
            )
        _wait_while_alive(worker, folder / "heartbeat")
        verdict = (folder / "verdict").read_text() if (folder / "verdict").exists() else ""
        if worker.returncode == 0:
            return int(verdict)
        if worker.returncode == DIVERGED:
            raise Diverged(
                f"{verdict}, so the clip was not logged. The env has state or randomness that "
                'its reset and np_random don\'t cover. With render_mode="rgb_array", later clips '
                "are filmed live."
            )
        last_words = ffmpeg.last_words((folder / "log").read_bytes())
        raise RuntimeError(f"the replay worker exited with code {worker.returncode}: {last_words}")


def _wait_while_alive(worker: subprocess.Popen[bytes], heartbeat: Path) -> None:
    patience = _START_PATIENCES * _background.patience()
    beats = -1
    while True:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(patience)
            return
        previous, beats = beats, heartbeat.stat().st_size if heartbeat.exists() else -1
        if beats == previous:
            ffmpeg.kill(worker)
            raise RuntimeError(f"the replay worker made no progress for {patience:g} s")
