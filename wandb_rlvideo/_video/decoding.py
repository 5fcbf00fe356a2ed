"""A video's frames, one at a time."""

from __future__ import annotations

import subprocess
from collections.abc import Generator
from pathlib import Path

from .._base import background
from .._base.lazy_numpy import np
from . import ffmpeg
from .frames import Frame


def strict_input(path: Path) -> list[str]:
    """Arguments under which ffmpeg gives each frame once, and fails on a damaged one."""
    strictly = ["-loglevel", "error", "-xerror", "-err_detect", "explode", "-threads", "1"]
    source = ["-i", ffmpeg.file_argument(path), "-map", "0:v:0"]
    return [*strictly, *source, *ffmpeg.keeping_timestamps()]


def frames(path: Path, *options: str) -> Generator[Frame, None, None]:
    """`options` are for ffmpeg's output. Raises EncoderError if the file is damaged."""
    command = [
        *(ffmpeg.executable(), "-nostdin", "-filter_threads", "1", *strict_input(path), *options),
        *("-threads", "1", "-f", "image2pipe", "-c:v", "ppm", "-pix_fmt", "rgb24", "-"),
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    decoder = ffmpeg.start_helper(command, **pipes)
    assert decoder.stdout
    try:
        while True:
            with background.deadline(background.patience(), lambda: ffmpeg.stop(decoder)):
                head = b"".join(decoder.stdout.readline() for _ in range(3)).split()
                width, height = map(int, head[1:3]) if len(head) == 4 else (0, 0)
                data = decoder.stdout.read(height * width * 3)
            if not data or len(data) < height * width * 3:
                break
            yield np.frombuffer(bytearray(data), np.uint8).reshape(height, width, 3)
        ffmpeg.wait_for(decoder, background.patience())
    except ffmpeg.EncoderError as error:
        raise ffmpeg.EncoderError(f"ffmpeg failed or hung while it read {path}: {error}") from None
    finally:
        ffmpeg.kill(decoder)
