"""Other people's video files: those that are damaged, and those that browsers can't play."""

import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from support.painted import SIDE, paint, stamps, whole_episode
from support.runs import command, history, notices

RAW = f"-f rawvideo -pix_fmt rgb24 -s {SIDE}x{SIDE} -r 30 -i -"


def write(name, options, frames=None):
    frames = [paint(0, 0, step) for step in range(30)] if frames is None else frames
    Path("old").mkdir(exist_ok=True)
    arguments = [imageio_ffmpeg.get_ffmpeg_exe(), *f"-v error {RAW} {options} old/{name}".split()]
    subprocess.run(arguments, input=np.stack(frames).tobytes(), check=True)
    return Path("old", name)


def logged():
    command("sync", "old")
    (clip,) = history().clips()
    return clip.path


def test_a_file_that_is_cut_short_is_refused_though_its_index_comes_first():
    noise = np.random.default_rng(0).integers(256, size=(30, SIDE, SIDE, 3), dtype=np.uint8)
    file = write("cut.mp4", "-pix_fmt yuv420p -movflags faststart", noise)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
    result = command("sync", "old")
    assert "cut short" in notices(result.stderr)[0]
    assert "Nothing to send" in result.stdout


def test_sound_that_browsers_cannot_play_is_converted():
    write("sound.mp4", "-f lavfi -i sine=duration=1 -pix_fmt yuv420p -c:a ac3")
    arguments = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", logged()]
    assert "Audio: aac" in subprocess.run(arguments, capture_output=True, text=True).stderr


def test_a_variable_rate_keeps_every_frame():
    times = r"settb=1/1000,setpts=if(lt(N\,20)\,N*5\,N*90)"
    write("uneven.mkv", f"-vf {times} -fps_mode passthrough -enc_time_base 1/1000")
    assert stamps(logged()) == whole_episode(0, 29)


def test_a_blank_file_is_logged_with_a_notice():
    write("blank.mp4", "-pix_fmt yuv420p", np.zeros((5, SIDE, SIDE, 3), np.uint8))
    assert "SDL_VIDEODRIVER" in notices(command("sync", "old").stderr)[0]
    assert len(history().clips()) == 1
