"""When each frame of an mp4 file begins. A browser tells a page neither that nor their number."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from .._base.lazy_numpy import Integers, np


class FrameTimes(NamedTuple):
    per_second: int  # how many units of time
    start: int
    durations: list[tuple[int, int]]  # so many frames in a row, and how long each one lasts

    @property
    def frames(self) -> int:
        return sum(frames for frames, _ in self.durations)

    @property
    def rate(self) -> float | None:
        """The mean. The last frame's length is left out, since some writers give it none."""
        last = self.durations[-1][1]
        span = sum(frames * length for frames, length in self.durations) - last
        frames, span = (self.frames - 1, span) if span else (1, last)
        return float(f"{frames * self.per_second / span:.6g}") if span else None


def read(video: Path) -> FrameTimes | None:
    """None if the file is missing or damaged."""
    try:
        with video.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _frame_times(_Box(data, 0, len(data)))
    except (OSError, ValueError, IndexError, ZeroDivisionError, struct.error):
        return None


class _Box(NamedTuple):
    """The contents of one of the nested boxes of ISO 14496-12, whose names are used below."""

    data: mmap.mmap
    start: int
    end: int

    def find(self, path: str) -> list[_Box]:
        name, _, rest = path.partition("/")
        found = [box for kind, box in self._children() if kind == name.encode()]
        return [inner for box in found for inner in box.find(rest)] if rest else found

    def _children(self) -> Iterator[tuple[bytes, _Box]]:
        at = self.start
        while at + 8 <= self.end:
            size, kind = struct.unpack_from(">I4s", self.data, at)
            head = 16 if size == 1 else 8
            if size == 1:
                (size,) = struct.unpack_from(">Q", self.data, at + 8)
            if (end := at + max(size, head) if size else self.end) > self.end:
                raise ValueError("the file was cut short")
            yield kind, _Box(self.data, at + head, end)
            at = end

    def number(self, offset: int) -> int:
        return int(struct.unpack_from(">I", self.data, self.start + offset)[0])

    @property
    def is_wide(self) -> bool:
        return self.data[self.start] == 1

    def after_dates(self) -> int:
        """The time scale in an mvhd or mdhd, and the track's id in a tkhd."""
        return self.number(20 if self.is_wide else 12)

    def table(self, row: str) -> list[tuple[int, ...]]:
        end = self.start + 8 + self.number(4) * struct.calcsize(row)
        return list(struct.iter_unpack(row, self.data[self.start + 8 : end]))


def _frame_times(file: _Box) -> FrameTimes:
    movie = file.find("moov")[0]
    is_video = int.from_bytes(b"vide", "big")
    tracks = [box for box in movie.find("trak") if box.find("mdia/hdlr")[0].number(8) == is_video]
    track = tracks[0]
    per_second = track.find("mdia/mdhd")[0].after_dates()
    tables = track.find("mdia/minf/stbl")[0]

    # Frames are stored in the order of decoding, and each is shown after a delay of its own.
    durations = _expand(tables.find("stts"))
    delays = _expand(delay_tables) if (delay_tables := tables.find("ctts")) else 0 * durations
    if later := list(_fragments(file, track.find("tkhd")[0].after_dates())):
        durations, delays = np.hstack([[durations, delays], np.transpose(later)])
    times = np.sort(durations.cumsum() - durations + delays)

    pause, skipped = _edits(track)
    times = times[times >= skipped] - skipped
    start = int(times[0]) + pause * per_second // movie.find("mvhd")[0].after_dates()
    lengths = np.append(np.diff(times), durations[-1])
    changes = [0, *(np.flatnonzero(np.diff(lengths)) + 1).tolist(), len(lengths)]
    return FrameTimes(per_second, start, [(b - a, int(lengths[a])) for a, b in pairwise(changes)])


def _expand(tables: list[_Box]) -> Integers:
    """A value for each frame, from rows that say how many frames have each value."""
    counts, values = np.array(tables[0].table(">Ii"), np.int64).reshape(-1, 2).T
    if counts.sum() > tables[0].data.size():
        raise ValueError("more frames than bytes")
    return np.repeat(values, counts)


def _edits(track: _Box) -> tuple[int, int]:
    """The pause before the track, in the movie's units, and the time skipped, in its own."""
    pause = 0
    for box in track.find("edts/elst"):
        for length, start, _ in box.table(">Qqi" if box.is_wide else ">Iii"):
            if start >= 0:
                return pause, start
            pause += length
    return pause, 0


def _fragments(file: _Box, track_id: int) -> Iterator[tuple[int, int]]:
    """The duration and the delay of each frame, in a file that was written as a stream."""
    defaults = {box.number(4): box.number(12) for box in file.find("moov/mvex/trex")}
    for fragment in file.find("moof/traf"):
        head = fragment.find("tfhd")[0]
        if head.number(4) != track_id:
            continue
        flags, usual = head.number(0), defaults.get(track_id, 0)
        if flags & 8:
            usual = head.number(8 + 8 * (flags & 1) + 2 * (flags & 2))
        for run in fragment.find("trun"):
            flags = run.number(0)
            first, fields = 8 + 4 * (flags & 5).bit_count(), (flags & 0xF00).bit_count()
            for frame in range(run.number(4)):
                row = struct.unpack_from(
                    f">{fields}i", run.data, run.start + first + 4 * fields * frame
                )
                yield row[0] if flags & 0x100 else usual, row[-1] if flags & 0x800 else 0
