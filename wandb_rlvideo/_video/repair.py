"""Looking into other people's video files, and making them playable."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .. import _background
from . import ffmpeg

SUFFIXES = frozenset(
    (".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogg", ".ogv")
) | {".webm", ".wmv"}
_SLOWEST_FRAMES_PER_SECOND = 5


@dataclass(frozen=True)
class Contents:
    frames: int
    playable: bool


def inspect(path: Path) -> Contents:
    """Count the file's frames without decoding them. Raises EncoderError if it is unreadable."""
    arguments = ["-i", ffmpeg.file_argument(path), "-map", "0:v:0", "-c", "copy"]
    packets, report = _run([*arguments, "-f", "framecrc", "-"], _background.patience())
    stream = re.search(r"Stream #0.*Video: (.*)", report)
    codec = stream[1] if stream else ""
    playable = (
        re.search(r"major_brand\s*: (iso|mp4|avc)", report) is not None
        and codec.startswith("h264")
        and re.search(r"yuvj?420p[(,]", codec) is not None
        and "4:4:4" not in codec  # lossless H.264 has this profile, whatever its pixels
    )
    return Contents(sum(not line.startswith(b"#") for line in packets.splitlines()), playable)


def make_playable(path: Path) -> int:
    """Convert our copy at `path` in place if browsers can't play it. Returns its frame count."""
    contents = inspect(path)
    if contents.frames and not contents.playable:
        converted = path.with_name(f"converted-{path.name}")
        seconds = _background.patience() + contents.frames / _SLOWEST_FRAMES_PER_SECOND
        try:
            output = ffmpeg.h264_output(converted, ["scale=out_range=tv"])  # MJPEG is full range
            _run(["-i", ffmpeg.file_argument(path), *output], seconds)
            converted.replace(path)
        finally:
            converted.unlink(missing_ok=True)
    return contents.frames


def _run(arguments: list[str], seconds: float) -> tuple[bytes, str]:
    process = ffmpeg.start_helper(
        [ffmpeg.executable(), "-nostdin", "-hide_banner", "-nostats", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    return ffmpeg.wait_for(process, seconds)
