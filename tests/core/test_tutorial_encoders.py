"""Pillow's animated gifs, and an ffmpeg that the script feeds by itself."""

import io
import os
import shlex
import subprocess
from pathlib import Path

import imageio_ffmpeg
import pytest
from PIL import Image

from support.painted import SIDE, filmed_by_hand, made, paint, play, stamps, whole_episode
from support.runs import finish, notices, numbers, script, stored
from wandb_rlvideo import monitor

FFMPEG = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error"]
RAW = [*FFMPEG, "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{SIDE}x{SIDE}", "-i"]


def with_pillow(target, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(target, save_all=True, append_images=rest, **options)


def into_an_open_file(frames):
    with Path("a.gif").open("wb") as file:
        with_pillow(file, frames, format="GIF", duration=40)


def fed(frames, command=(*RAW, "-", "a.mp4"), **options):
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, **options)
    for frame in frames:
        ffmpeg.stdin.write(frame.tobytes())
    ffmpeg.stdin.close()
    return ffmpeg


def polled(frames):
    ffmpeg = fed(frames, bufsize=0)
    while ffmpeg.poll() is None:
        pass
    os.remove("a.mp4")


def in_a_with_block(frames):
    Path("sub").mkdir()
    command = [*RAW, "pipe:", Path("it's a.webm"), "-nostats"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd="sub") as ffmpeg:
        for frame in frames:
            ffmpeg.stdin.write(frame.tobytes())
    ffmpeg.wait()


def as_pngs(frames, *options):
    data = io.BytesIO()
    for frame in frames:
        Image.fromarray(frame).save(data, "PNG")
    subprocess.run([*FFMPEG, *options, "-i", "pipe:0", "a.mp4"], input=data.getvalue(), check=True)


WAYS = {
    "gif": lambda frames: with_pillow("a.gif", frames, duration=40, loop=0),
    "gif with no delays": lambda frames: with_pillow(Path("A.GIF"), frames),
    "gif in an open file": into_an_open_file,
    "waited for": lambda frames: fed(frames).wait(),
    "never waited for": fed,
    "polled, and then removed": polled,
    "with": in_a_with_block,
    "shell": lambda f: fed(f, shlex.join([*RAW, "-", "a $b.mp4"]) + " 2>log", shell=True).wait(),
    "pngs": lambda frames: as_pngs(frames, "-f", "image2pipe"),
    "pngs of no stated format": lambda frames: as_pngs(frames, "-framerate", "25"),
}


@pytest.mark.parametrize("way", WAYS)
def test_logged_once_with_its_episode(run, way, capsys):
    monitor()
    env = made(lengths=[3, 11, 4])
    play(env)
    WAYS[way](filmed_by_hand(env))
    play(env)

    (clip,) = finish(run).clips()
    assert clip.numbers == (14, 1, 22.0, 11)
    assert stamps(clip.path) == whole_episode(1, 11)
    assert notices(capsys.readouterr().err) == ["1 clip recorded, 1 logged."]


def test_one_file_that_is_written_over_with_no_wait():
    monitor()
    env = made(lengths=[4, 6, 5])
    for _ in range(3):
        fed(filmed_by_hand(env))
    assert numbers(clips := stored()) == [(4, 0, 8.0, 4), (10, 1, 12.0, 6), (15, 2, 10.0, 5)]
    assert [stamps(clip.path)[-1] for clip in clips] == [(0, 0, 4), (0, 1, 6), (0, 2, 5)]


def test_stills_sound_and_conversions_are_not_clips(capsys):
    frames = filmed_by_hand(made())
    fed(frames, [*RAW, "-", "source.mkv"]).wait()
    monitor()
    for name in ("still.gif", "still.png"):
        Image.fromarray(frames[0]).save(name)
        fed(frames[:1], [*RAW, "-", name]).wait()
    with_pillow("one.gif", frames[:1])
    with_pillow("pages.pdf", frames)
    with_pillow(io.BytesIO(), frames, format="GIF")
    source = Path("source.mkv").read_bytes()
    for arguments, data in [
        (["-i", "source.mkv", "b.mp4"], b""),
        (["-i", "-", "-r", "10", "c.mp4"], source),
        (["-f", "matroska", "-r", "10", "-i", "-", "d.gif"], source),
        (["-f", "s16le", "-i", "-", "sound.ogg"], bytes(9000)),
    ]:
        subprocess.run([*FFMPEG, *arguments], input=data, check=True)
    assert stored() == []
    assert notices(capsys.readouterr().err) == []


def test_a_failed_ffmpeg_and_an_exception_are_named(capsys):
    monitor()
    with pytest.raises(ZeroDivisionError):  # noqa: PT012, SIM117
        with subprocess.Popen([*RAW, "-", "cut.mp4"], stdin=subprocess.PIPE) as ffmpeg:
            ffmpeg.stdin.write(paint(0, 0, 0).tobytes() * 3)
            raise ZeroDivisionError
    subprocess.run([*RAW, "-", "-c:v", "nonsense", "bad.mp4"], input=b"", capture_output=True)
    assert stored() == []
    cut, bad = notices(capsys.readouterr().err)
    assert "cut.mp4 was not logged: its writer was left by ZeroDivisionError" in cut
    assert "bad.mp4 was not logged: its ffmpeg exited with code" in bad


def test_a_pipe_that_is_still_open_at_exit_is_named():
    result = script(f"""
        import subprocess
        wandb_rlvideo.monitor()
        ffmpeg = subprocess.Popen({[*RAW, "-", "a.mp4"]}, stdin=subprocess.PIPE)
        ffmpeg.stdin.write(paint(0, 0, 0).tobytes())
    """)
    assert "a.mp4 was not logged: its ffmpeg was still waiting for frames" in result.stderr


def test_other_commands_run_and_fail_as_without_us():
    monitor()
    echo = subprocess.run(iter(["cat"]), input="it's", capture_output=True, text=True)
    assert echo.stdout == "it's"
    assert subprocess.run("echo 'ffmpeg", shell=True, input=b"", capture_output=True).returncode
    with pytest.raises(TypeError, match="not int"):
        subprocess.Popen(["ffmpeg", "-r", 30], stdin=subprocess.PIPE)
