"""Clips and signals for a gallery, with no browser."""

import dataclasses
import re
import signal
from contextlib import contextmanager

import numpy as np

from wandb_rlvideo import record
from wandb_rlvideo._base import signal_file

from .painted import PaintedEnv, play
from .runs import start, stored, wait


def filmed(*lengths, fps=None):
    """A painted clip of each length, without signals."""
    play(record(PaintedEnv(lengths), every_episodes=1, fps=fps), len(lengths))
    clips = stored()[-len(lengths) :]
    for clip in clips:
        signal_file.path_beside(clip.path).unlink(missing_ok=True)
    return clips


def copies(clip, **fields):
    """Clips that share one video. Each keyword gives a field's value in each of them."""
    return [
        dataclasses.replace(clip, id=f"{n:022x}", **dict(zip(fields, values, strict=True)))
        for n, values in enumerate(zip(*fields.values(), strict=True))
    ]


def add_signals(clip, by_name, positions=None, steps=None):
    """By default, the clip is one episode with a frame before each step and after the last."""
    positions = np.arange(clip.frames) if positions is None else np.asarray(positions)
    steps = [*positions[:-1], -1] if steps is None else steps
    by_name = {name: np.array(values, float) for name, values in by_name.items()}
    firsts = np.flatnonzero(np.array([-1, *steps[:-1]]) < 0)
    signals = signal_file.Signals(
        by_name, positions.astype(float), np.array(steps, np.int64), firsts
    )
    signal_file.path_beside(clip.path).write_bytes(signal_file.dumps(signals))


@contextmanager
def serving(*arguments):
    """The address of a `gallery --serve`."""
    process = start("-m", "wandb_rlvideo", "gallery", "--serve", *arguments, fresh=True)
    try:
        address, port = re.search(r"http://127.0.0.1:(\d+)/", process.stdout.readline()).group(0, 1)
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in process.stdout.readline()
        yield address
    finally:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in wait(process).stderr
