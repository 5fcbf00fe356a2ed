"""PyAV, OpenCV, mediapy, matplotlib and imageio's PyAV plugin."""

import pickle
from pathlib import Path

import av
import cv2
import imageio.v3 as iio
import imageio_ffmpeg
import matplotlib
import mediapy
import numpy as np
import pytest
from matplotlib import animation
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from support.painted import SIDE, filmed_by_hand, made, paint, stamps, stream_info, whole_episode
from support.runs import finish, notices, numbers, script, stored
from wandb_rlvideo import monitor


def with_pyav(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.width = stream.height = SIDE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    container.close()


def with_opencv(path, frames, release=True):
    codec = "MJPG" if path.endswith(".avi") else "mp4v"
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*codec), 25, (SIDE, SIDE))
    for frame in frames:
        writer.write(frame)
    if release:
        writer.release()
        writer.release()


def with_mediapy(path, frames):
    mediapy.set_ffmpeg(imageio_ffmpeg.get_ffmpeg_exe())
    with mediapy.VideoWriter(path, (SIDE, SIDE), fps=25) as writer:
        for frame in frames:
            writer.add_image(frame)


def animated(frames, box=(0, 0, 1, 1)):
    """With the default `box`, the picture fills the figure."""
    matplotlib.rcParams["animation.ffmpeg_path"] = imageio_ffmpeg.get_ffmpeg_exe()
    figure = FigureCanvasAgg(Figure((2, 2), dpi=SIDE)).figure
    image = figure.add_axes(box, frameon=False).imshow(paint(0, 0, 0), interpolation="nearest")
    return animation.FuncAnimation(figure, image.set_data, frames, init_func=list)


def with_matplotlib(path, frames, writer="ffmpeg"):
    animated(frames).save(path, writer=writer, fps=25)


WRITERS = {
    "pyav.mp4": with_pyav,
    "opencv.mp4": with_opencv,
    "opencv.avi": with_opencv,
    "unreleased.mp4": lambda path, frames: with_opencv(path, frames, release=False),
    "mediapy.mp4": with_mediapy,
    "matplotlib.mp4": with_matplotlib,
    "matplotlib-files.mp4": lambda path, frames: with_matplotlib(path, frames, "ffmpeg_file"),
    "matplotlib.gif": lambda path, frames: with_matplotlib(path, frames, "pillow"),
    "plugin.mp4": lambda p, frames: iio.imwrite(p, np.stack(frames), plugin="pyav", codec="h264"),
    "v3.gif": lambda path, frames: iio.imwrite(path, np.stack(frames), duration=40),
}


@pytest.mark.parametrize("name", WRITERS)
def test_logged_once_playable_and_with_its_episode(run, name):
    monitor()
    WRITERS[name](name, filmed_by_hand(made(lengths=[11])))
    written = Path(name).read_bytes()
    with av.open(name) as container:  # reading is no close of an encoder
        assert container.streams.video

    (clip,) = finish(run).clips()
    assert clip.numbers == (11, 0, 22.0, 11)
    assert stamps(clip.path) == whole_episode(0, 11)
    assert "h264" in stream_info(clip.path)
    assert "yuv420p" in stream_info(clip.path)
    assert Path(name).read_bytes() == written


def interrupted():
    yield paint(0, 0, 0)
    raise ZeroDivisionError


@pytest.mark.parametrize("write", [with_pyav, with_mediapy])
def test_an_exception_gets_one_warning(write, capsys):
    monitor()
    with pytest.raises(ZeroDivisionError):
        write("a.mp4", interrupted())
    assert stored() == []
    assert len(notices(capsys.readouterr().err)) == 1


@pytest.mark.parametrize("write", [with_pyav, with_opencv, with_mediapy])
def test_no_frames_gets_one_warning(write, capsys):
    monitor()
    write("a.mp4", [])
    assert stored() == []
    assert len(notices(capsys.readouterr().err)) == 1


def test_a_notebooks_animation_with_axes_around_its_picture():
    monitor()
    film = animated(filmed_by_hand(made(lengths=[7])), box=(0.2, 0.2, 0.7, 0.7))
    assert "<video" in film.to_html5_video()
    film.to_jshtml()  # which makes only stills
    assert numbers(stored()) == [(7, 0, 14.0, 7)]


@pytest.mark.parametrize(("name", "kind"), [("a.mp4", "ffmpeg"), ("a.gif", "pillow")])
def test_a_matplotlib_writer_is_used_again_after_an_exception(name, kind, capsys):
    monitor()
    film, writer = animated(filmed_by_hand(made())), animation.writers[kind](fps=25)
    with pytest.raises(ZeroDivisionError):
        film.save(name, writer, progress_callback=lambda frame, _: 1 / (frame - 3))
    assert "ZeroDivisionError" in "".join(notices(capsys.readouterr().err))
    film.save(name, writer)
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(0, 5)]


def test_libraries_imported_after_monitor_are_patched():
    script("""
        wandb_rlvideo.monitor()
        assert "cv2" not in sys.modules
        from cv2 import VideoWriter
        writer = VideoWriter("a.mp4", VideoWriter.fourcc(*"mp4v"), 25, (SIDE, SIDE))
        writer.write(paint(0, 0, 0))
        writer.release()
    """)
    assert len(stored()) == 1


def test_what_we_patch_can_still_be_pickled():
    monitor()
    for patched in (av.open, cv2.VideoWriter):
        assert pickle.loads(pickle.dumps(patched)) is patched


@pytest.mark.parametrize("write", [with_pyav, with_opencv])  # PyAV makes its file late
def test_a_change_of_directory_before_the_close(run, write, monkeypatch):
    def frames():
        yield from filmed_by_hand(made())
        monkeypatch.chdir("elsewhere")

    Path("elsewhere").mkdir()
    monitor()
    write("a.mp4", frames())
    assert [stamps(clip.path) for clip in finish(run).clips()] == [whole_episode(0, 5)]


def test_opencvs_writer_keeps_its_class_and_its_methods():
    original = cv2.VideoWriter
    monitor()
    writer = cv2.VideoWriter()
    assert isinstance(writer, original)
    assert cv2.VideoWriter.isOpened(writer) is False
