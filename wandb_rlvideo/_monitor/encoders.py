"""Encoder hooks. Each reports a file once it has closed, and mutes the encoders beneath it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import wrapt

from .._base.interrupts import passing_on_ctrl_c
from .._base.messages import describe, guard
from .._envs.intercept import Method
from .._recorder.episode import Episode
from .._wandb import runs
from .closing import closing_file, exiting, video_path
from .intake import compare
from .matching import matcher
from .monitor import Monitor

# Notes on a writer. They go in its own __dict__, since they must last until its __del__.
_CLOSED, _WRITTEN, _FAILURE = (
    f"_wandb_rlvideo_{note}" for note in ("closed", "written", "failure")
)


@dataclass(frozen=True)
class WriterClose:
    """The hook for a writer's `close` method. The functions are given the writer."""

    path: Callable[[Any], Any]  # None where there is nothing to close
    is_empty: Callable[[Any], Any] = lambda writer: False  # asked first: an old file may be there
    process: Callable[[Any], Any] = lambda writer: None  # an ffmpeg whose failure it ignores
    episodes: Callable[[Any], list[Episode]] = lambda writer: []
    lossy: bool = False  # whether the last frame can go missing

    def __call__(
        self, monitor: Monitor, close: Method, writer: object, /, *args: Any, **kwargs: Any
    ) -> Any:
        if vars(writer).get(_CLOSED):
            return close(writer, *args, **kwargs)
        vars(writer)[_CLOSED] = True
        try:
            path, empty, ffmpeg = self.path(writer), self.is_empty(writer), self.process(writer)
        except AttributeError:  # its constructor failed, or its library has changed
            return close(writer, *args, **kwargs)
        with closing_file(monitor, path, lambda: self.episodes(writer), self.lossy) as closing:
            result = close(writer, *args, **kwargs)
            if empty or _FAILURE in vars(writer):
                closing.failure = vars(writer).get(_FAILURE, "it has no frames")
            elif code := getattr(ffmpeg, "returncode", None):
                closing.failure = f"its ffmpeg exited with code {code}"
        return result


def writer_exit(monitor: Monitor, exit_: Method, writer: object, *exception: Any) -> Any:
    """For `__exit__`: a writer that is left by an exception has failed, whenever it closes."""
    error = exception[1]
    if error and hasattr(writer, "__dict__"):
        vars(writer)[_FAILURE] = f"its writer was left by {describe(error)}"
    with exiting(error):
        return exit_(writer, *exception)


def writer_append(_: Monitor, append: Method, writer: object, /, *args: Any, **kw: Any) -> Any:
    """For a writer that doesn't count its frames: see `nothing_appended`."""
    vars(writer)[_WRITTEN] = True
    return append(writer, *args, **kw)


def nothing_appended(writer: object) -> bool:
    return _WRITTEN not in vars(writer)


def stated_episodes(recorder: Any) -> list[Episode]:
    """The statistics that callers of gym's VideoRecorder put in its `metadata["episodes"]`."""
    stated = (recorder.metadata or {}).get("episodes")
    # Either a list of RecordEpisodeStatistics' dicts, or one dict of lists.
    if isinstance(stated, dict):
        columns = {k: v if isinstance(v, list | tuple) else [v] for k, v in stated.items()}
        stated = [
            dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)
        ]
    try:
        rows = [row.get("episode", row) for row in stated or ()]
        return [Episode(length=int(row["l"]), score=float(row["r"])) for row in rows]
    except (AttributeError, KeyError, TypeError, ValueError):
        return []


def mute(monitor: Monitor, encode: Method, /, *args: Any, **kwargs: Any) -> Any:
    """For code whose files are logged already, such as `wandb.Video(array)`."""
    with closing_file(monitor, None):
        return encode(*args, **kwargs)


def wandb_video(monitor: Monitor, to_json: Method, video: Any, /, *args: Any, **kw: Any) -> Any:
    """For `Video.to_json`, which wandb calls whether a video is in a row, a list or a table."""
    with guard("looking at the script's video"):
        if file := runs.scripts_file(video):
            (path, digest), moment = file, monitor.clock.now()
            if digest not in moment.session.scripts_videos.logged:
                moment.session.scripts_videos.hear(digest)
                compare(monitor, path, moment, matcher(moment, lossy=True), digest)
    return to_json(video, *args, **kw)


def temporary_file(monitor: Monitor, make: Method, /, *args: Any, **kwargs: Any) -> Any:
    """One in a folder of the script's choice is likely to be given its real name afterwards."""
    made = make(*args, **kwargs)
    name = os.fsdecode(made[1] if isinstance(made, tuple) else made)
    if os.path.dirname(name) == tempfile.gettempdir():
        monitor.temporary_names.append(name)
    return made


def temporary_folder(monitor: Monitor, init: Method, folder: Any, /, *args: Any, **kw: Any) -> None:
    init(folder, *args, **kw)
    monitor.temporary_names.append(os.path.abspath(os.fsdecode(folder.name)))


def frame_generator(
    monitor: Monitor, write_frames: Method, /, path: object, *args: Any, **kwargs: Any
) -> Generator[None, object, None]:
    """For `imageio_ffmpeg.write_frames`, whose writer is a generator."""
    writer, path = write_frames(path, *args, **kwargs), video_path(path)
    writer.send(None)
    try:
        while True:
            writer.send((yield))
    except BaseException as error:
        with closing_file(monitor, path) as closing:
            writer.close()
            if not isinstance(error, GeneratorExit):
                closing.failure = f"its writer raised {describe(error)}"
        raise


def pillow_save(
    monitor: Monitor, save: Method, image: object, /, fp: Any, *args: Any, **kwargs: Any
) -> Any:
    """For `Image.save`, which writes an animation only if it is asked to."""
    is_animation = kwargs.get("save_all") or kwargs.get("append_images")
    path = video_path(getattr(fp, "name", None) if hasattr(fp, "write") else fp)
    if not (is_animation and path and path.suffix.lower() == ".gif"):
        return save(image, fp, *args, **kwargs)
    with closing_file(monitor, path):
        return save(image, fp, *args, **kwargs)


@contextmanager
def matplotlib_saving(
    monitor: Monitor, saving: Method, writer: object, /, *args: Any, **kwargs: Any
) -> Iterator[Any]:
    """For a movie writer's `saving`, which finishes its file even after an exception."""
    with saving(writer, *args, **kwargs) as entered:
        try:
            yield entered
        except BaseException as error:
            vars(writer)[_FAILURE] = f"its writer was left by {describe(error)}"
            raise


def matplotlib_finish(monitor: Monitor, finish: Method, writer: Any) -> Any:
    """Unlike the writers that `WriterClose` is for, one of these may write file after file."""
    with closing_file(monitor, getattr(writer, "outfile", None)) as closing:
        closing.failure = vars(writer).pop(_FAILURE, closing.failure)
        return finish(writer)


def opencv_class(monitor: Monitor, original: Any) -> type:
    """For `cv2.VideoWriter`, which doesn't remember its file, and closes it when deleted."""

    # Not a subclass: OpenCV frees those wrongly, and the process crashes later.
    class VideoWriter:
        __class__ = original  # for `isinstance` in a module that has imported that
        fourcc = staticmethod(original.fourcc)
        _path = None

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._writer = original(*args, **kwargs)
            self._path = video_path(args[0] if args else kwargs.get("filename"))

        def open(self, *args: Any, **kwargs: Any) -> Any:
            self.release()
            self._path = video_path(args[0] if args else kwargs.get("filename"))
            return self._writer.open(*args, **kwargs)

        def release(self) -> None:
            path, self._path = self._path, None
            with closing_file(monitor, path) as closing:
                if not self._writer.isOpened():
                    closing.failure = "OpenCV could not open it"
                self._writer.release()

        def __del__(self) -> None:
            if self._path:
                with passing_on_ctrl_c():
                    self.release()

    def passed_on(name: str) -> Method:
        return lambda self, /, *args, **kwargs: getattr(self._writer, name)(*args, **kwargs)

    for name in dir(original):
        if not hasattr(VideoWriter, name):
            setattr(VideoWriter, name, passed_on(name))
    VideoWriter.__module__, VideoWriter.__qualname__ = "cv2", "VideoWriter"  # as pickle finds it
    return VideoWriter


def pyav_open(
    monitor: Monitor, open_: Method, /, file: object, mode: object = None, *args: Any, **kw: Any
) -> Any:
    """For `av.open`: its containers are compiled, and in most versions can't be patched."""
    container = open_(file, mode, *args, **kw)
    return _PyAVOutput(container, monitor, file) if mode == "w" and video_path(file) else container


class _PyAVOutput(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, container: object, monitor: Monitor, path: object) -> None:
        super().__init__(container)
        self._self_monitor, self._self_path = monitor, path

    def close(self) -> None:
        path, self._self_path = self._self_path, None
        with closing_file(self._self_monitor, path if path and self.streams.video else None):
            self.__wrapped__.close()

    def __enter__(self) -> _PyAVOutput:
        return self

    def __exit__(self, *exception: object) -> None:
        writer_exit(self._self_monitor, lambda *_: self.close(), self, *exception)
