import itertools
import math
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import wandb
from click.testing import CliRunner
from PIL import Image, ImageSequence

import wandb_rlvideo
from support.painted import decode, made, paint, play, read_stamp, stream_info
from support.runs import command, fake_ffmpeg, stored, wait_for_orphans
from wandb_rlvideo import Clip
from wandb_rlvideo._cli import cli
from wandb_rlvideo._video.repair import inspect
from wandb_rlvideo._video.text import BACKGROUND
from wandb_rlvideo._view.figures import label_of
from wandb_rlvideo._view.reel import Cell, Footage, Layout
from wandb_rlvideo._view.selection import spread

SIDE_BY_SIDE = ("--layout", "side-by-side")


def reel(*arguments, code=0):
    result = CliRunner().invoke(cli, ["reel", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def record(*lengths, lane=0, **options):
    env = wandb_rlvideo.record(made(lengths=lengths, lane=lane), every_episodes=1, **options)
    play(env, len(lengths))
    env.close()
    return stored(options.get("directory"))


def timed_frames(path):
    """Each frame, with the time at which it appears."""
    if path.endswith(".gif"):
        with Image.open(path) as gif:
            frames = [(np.array(f.convert("RGB")), f.info) for f in ImageSequence.Iterator(gif)]
        assert frames[0][1]["loop"] == 0
        delays = [info["duration"] / 1000 for _, info in frames]
        assert min(delays) >= 0.02  # or browsers slow it down
        return zip(np.cumsum([0, *delays[:-1]]), [frame for frame, _ in frames], strict=True)
    rate = float(stream_info(path).partition(" fps")[0].split()[-1])
    return [(index / rate, frame) for index, frame in enumerate(decode(path))]


def picture(cell):
    """What is under the label, less the bars. Painted pictures are pure black and white."""
    is_paint = (cell[..., 1] < 8) | (cell[..., 1] > 245)
    rows = np.flatnonzero(is_paint.sum(axis=1) > 0.7 * is_paint.sum(axis=1).max())
    columns = np.flatnonzero(is_paint[rows].mean(axis=0) > 0.7)
    return cell[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def timeline(path, column=0, columns=1):
    """When each stamp first appears in a cell."""
    times = {}
    for time, frame in timed_frames(path):
        cell = np.array_split(frame, columns, axis=1)[column]
        times.setdefault(read_stamp(picture(cell)), time)
    return times


def episodes(path="reel.mp4"):
    return list(dict.fromkeys(stamp[:2] for stamp in timeline(path)))


def test_a_sequence_cuts_long_clips_and_holds_short_ones(monkeypatch):
    record(3, 40, 40, 40, 90)
    monkeypatch.setenv("WANDB_RLVIDEO_DISABLED", "1")
    output = reel("--count", 3, "--length", 2)
    shown = {0: (0, 4), 3: (1.5, 41), 4: (3.25, 64)}  # each episode's start and frames
    due = {(0, e, n): at + n / 32 for e, (at, frames) in shown.items() for n in range(frames)}
    assert timeline("reel.mp4") == pytest.approx(due)
    assert inspect(Path("reel.mp4")).playable
    assert "168/168" in output
    assert "step 213 · episode 4 · return 180" in output
    assert "Wrote 3 clips to reel.mp4 (5.2 s, 512x550" in output


@pytest.mark.parametrize("name", ["reel.mp4", "reel.gif"])
def test_side_by_side_each_has_its_own_shape_and_speed(name):
    videos = [(4, 3, (33, 65)), (30, 45, (401, 333)), (125, 110, (64, 64))]
    for lane, (fps, frames, size) in enumerate(videos):
        pictures = [Image.fromarray(paint(lane, 0, n)).resize(size[::-1], 0) for n in range(frames)]
        with wandb_rlvideo.Recorder(fps=fps) as recorder:
            recorder.episode(np.stack(pictures), step=lane)
    reel("-o", name, *SIDE_BY_SIDE, "--width", 600)
    (_, first), *_ = timed_frames(name)
    assert first.shape[1] == 600
    for lane, (fps, frames, size) in enumerate(videos):
        times = timeline(name, lane, 3)
        assert (min(times), max(times)) == ((lane, 0, 0), (lane, 0, frames - 1))
        assert len(times) == frames or fps == 125
        assert times == pytest.approx({stamp: stamp[2] / fps for stamp in times}, abs=0.04)
        height, width, _ = picture(np.array_split(first, 3, axis=1)[lane]).shape
        assert height / width == pytest.approx(size[0] / size[1], rel=0.06)


@pytest.mark.parametrize("options", [(), ("--width", 700)])
def test_pixel_art_stays_sharp(options):
    record(2, lane=5, scale=1)
    reel("-o", "reel.gif", "--length", 0.2, *options)
    art = picture(decode("reel.gif")[0])
    assert len(art) >= 256
    assert read_stamp(art) == (5, 0, 0)
    assert np.mean((art > 30) & (art < 225)) < 0.005


@pytest.mark.parametrize(
    ("steps", "wanted", "chosen"),
    [
        ("0 1 2 3 4 30 64 70 100", 4, [0, 5, 6, 8]),  # by step, not by rank
        ("30 10 20", 2, [1, 0]),
        ("0 10 20", 1, [2]),
        ("0 10 20 30 40p", 4, [0, 1, 2, 3]),
        ("0 40 50p 100", 3, [0, 1, 3]),
        ("0 10 50p 100p", 3, [0, 2, 3]),  # late clips are not given up for being partial
        ("0 10 20 100 100", 4, [0, 1, 2, 4]),
        ("7 7 7 7 7", 3, [0, 2, 4]),
        ("- - - - -", 3, [0, 2, 4]),
        ("- 5 9 -", 2, [1, 2]),
        ("- 5 9", 4, [0, 1, 2]),
    ],
)
def test_spread(steps, wanted, chosen):
    clips = [
        Clip(path=Path(), key="videos", id=str(n), global_step=step, partial="p" in word)
        for n, word in enumerate(steps.split())
        for step in [None if word == "-" else int(word.rstrip("p"))]
    ]
    assert [int(clip.id) for clip in spread(clips, wanted)] == chosen


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"global_step": 12800, "episode_return": -3.5}, "step 12,800 return -3.5"),
        ({"global_step": 0, "episode_return": math.nan}, "step 0 return nan"),
        ({"episode": 4, "partial": True}, "episode 4 partial"),
        ({}, "clip 2"),
    ],
)
def test_a_label_has_only_what_is_known(facts, words):
    label = label_of(Clip(path=Path(), key="videos", **facts), 2)
    assert " ".join(itertools.chain(*label)).strip() == words


@pytest.mark.parametrize("width", [None, 130, 200, 300, 2000])
def test_a_long_label_is_drawn_whole(width):
    footage = Footage(Path(), 2000, 20, [0])
    drawn = set()
    for a, b in ["00", "01", "10"]:
        label = [("step", f"1,000,000,00{a}"), ("return", f"-123,456.7{b}")]
        layout = Layout([Cell(footage, label)], 1, None, width, 1920)
        layout.open_cell(canvas := layout.canvas(), 0, Cell(footage, label))
        assert (canvas[:, -2:] == BACKGROUND).all()
        drawn.add(canvas.tobytes())
    assert len(drawn) == 3  # so each last digit shows


def test_runs_and_keys():
    for lane, (project, id_, name) in enumerate(["axn", "bxn", "byz"]):
        with wandb.init(project=project, id=id_, name=name):
            record(2, 2, lane=lane)
            if lane == 1:
                record(2, 2, 2, lane=7, key="eval")

    def chosen(*options):
        output = reel("--count", 1, "--length", 0.1, *options)
        return episodes()[0][0], output

    lane, output = chosen()
    assert lane == 2
    assert "took b/y (z), the latest of 3 runs. --run chooses another: b/x (n), a/x (n)" in output
    for twice in "xn":
        lane, output = chosen("--run", twice)
        assert lane == 1
        assert "took b/x (n), the latest of 2 runs that match" in output
        assert "took the key videos. --key chooses another: eval (3 clips)" in output
    lane, output = chosen("--run", "a/x")
    assert (lane, "took" in output) == (0, False)
    assert chosen("--key", "eval")[0] == 7
    assert "These do: b/y (z), b/x (n), a/x (n)" in reel("--run", "other", code=1)
    assert "The keys are: eval, videos" in reel("--run", "b/x", "--key", "other", code=1)


def test_damaged_clips_are_named_and_replaced():
    clips = record(*[30] * 6)
    clips[0].path.unlink()
    clips[1].path.write_bytes(b"")
    clips[5].path.write_bytes(clips[5].path.read_bytes()[:-200])
    head, mark, body = clips[4].path.read_bytes().partition(b"mdat")
    clips[4].path.write_bytes(head + mark + body[:-300] + b"\xff" * 300)
    output = reel("--count", 3, "--length", 1.5)
    assert episodes() == [(0, 2), (0, 3)]
    assert [n for n, clip in enumerate(clips) if clip.path.name in output] == [0, 1, 4, 5]
    assert "took 2 clips, not 3" in output
    for clip in clips[2:4]:
        clip.path.write_text("not a video")
    assert "none of the clips can be read" in reel(code=1)


@pytest.mark.parametrize("suffix", [".GIF", ".mp4"])
def test_odd_names_and_a_new_folder(suffix):
    record(2, directory="a: 'b' %d [c]")
    output = Path("-new %03d; é", f"pipe:$(x) '%d'{suffix}")
    reel("a: 'b' %d [c]", f"--output={output}", "--length", 0.2)
    assert list(output.parent.iterdir()) == [output]
    assert read_stamp(picture(decode(output.rename(f"plain{suffix}"))[-1])) == (0, 0, 2)


def test_clear_errors():
    assert "there are no clips in" in reel(code=1)
    (clip,) = record(2)
    video = clip.path.read_bytes()
    Path("link.mp4").symlink_to(clip.path)
    for arguments, code, words in [
        (("-o", "a.webm"), 2, "must end in .mp4 or .gif, got a.webm"),
        (("-o", clip.path), 1, "is a clip in a store"),
        (("-o", "link.mp4"), 1, "is a clip in a store"),
        (("-o", "link.mp4/a.gif"), 1, "is not a writable folder"),
        (("--count", 10**9), 2, "1<=x<=100"),
        (("--count", 17, *SIDE_BY_SIDE), 2, "stops at 16"),
        (("--length", "nan"), 2, "from 0.1 to 600"),
        (("--length", 0), 2, "from 0.1 to 600"),
        (("--width", 10**6), 2, "<=3840"),
    ]:
        assert words in reel(*arguments, code=code)
    assert clip.path.read_bytes() == video
    assert sorted(os.listdir()) == ["link.mp4", "wandb"]


def test_a_width_too_small_for_the_labels_names_one_that_will_do():
    record(2, 2, 2)
    error = reel(*SIDE_BY_SIDE, "--width", 64, code=1)
    least = int(error.partition("These clips need ")[2].split()[0])
    reel(*SIDE_BY_SIDE, "--width", least, "--length", 0.1)
    assert decode("reel.mp4").shape[2] == least


@pytest.mark.parametrize(
    ("misbehaviour", "code", "words"),
    [
        ("echo No space left >&2", 1, "No space left"),
        ("sleep 200", 1, "timed out"),
        (f"head -c 1 >/dev/null; kill -{signal.SIGINT:d} $PPID; sleep 200", 130, ""),
    ],
)
def test_a_failure_leaves_the_old_film(misbehaviour, code, words):
    record(60)
    Path("out").mkdir()
    Path("out/reel.mp4").write_text("old")
    variables = fake_ffmpeg(misbehaviour)
    if words == "timed out":
        variables["WANDB_RLVIDEO_TIMEOUT"] = "3"
    error = command("reel", "-o", "out/reel.mp4", env=variables, code=code).stderr
    assert words in error
    assert "Traceback" not in error
    assert [file.read_text() for file in Path("out").iterdir()] == ["old"]
    wait_for_orphans()
