"""`grid` and `filmstrip`, by the stamps in their pixels."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import wandb
from click.testing import CliRunner
from PIL import Image

from support.painted import PaintedEnv, decode, play, read_stamp
from support.runs import stored
from wandb_rlvideo import clips, filmstrip, grid, record
from wandb_rlvideo._cli import cli
from wandb_rlvideo._video.repair import inspect
from wandb_rlvideo._video.text import BACKGROUND
from wandb_rlvideo._view import figures
from wandb_rlvideo._view.grid import plan_grid


def run(*arguments, code=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def train(lane, lengths=(4, 8), **config):
    with wandb.init(id=f"r{lane}", config=config):
        play(record(PaintedEnv(lengths, lane=lane), every_episodes=1), len(lengths))


def stamps_in(frame, rows, columns):
    """A cell's picture is the square at its foot. None stands for a hatched one."""
    side = (frame.shape[1] + 8) // columns - 8
    cells = [
        band[-side:, left : left + side]
        for band in np.split(frame, rows)
        for left in range(0, frame.shape[1], side + 8)
    ]
    return [read_stamp(cell) if cell.max() > 200 else None for cell in cells]


def plan(rows=None, columns=None, step=None, among=None):
    film, _ = plan_grid(among or clips(), Path("a.mp4"), rows, columns, step, 1, None)
    ((cells, _),) = film._scenes
    return [(cell.title, " ".join(map(" ".join, cell.label)).strip()) for cell in cells]


@pytest.fixture
def sweep():
    """Three learning rates and two seeds, less one run. As text, 1e-05 would sort last."""
    for lane, (lr, seed) in enumerate([(0.1, 10), (1e-5, 2), (0.1, 2), (0.002, 10), (1e-5, 10)]):
        train(lane, lr=lr, seed=seed)


def test_a_sweep_by_rows_and_columns(sweep):
    assert grid(clips(), "grid.mp4", rows="seed", columns="lr") == Path("grid.mp4").absolute()
    frames, lanes = decode("grid.mp4"), [1, None, 2, 4, 3, 0]
    for frame, step in ((frames[0], 0), (frames[5], 5), (frames[-1], 8)):
        assert stamps_in(frame, 2, 3) == [
            lane if lane is None else (lane, 1, step) for lane in lanes
        ]
    assert inspect(Path("grid.mp4")).playable
    assert plan("seed", "lr")[:2] == [
        ("seed=2 · lr=1e-05", "step 12 return 16"),
        ("seed=2 · lr=0.002", "no clip"),
    ]
    heads = [band[:30, :256].tobytes() for band in np.split(frames[0], 2)]
    assert heads[0] != heads[1]
    assert np.abs(frames[0][-200:, 270:500].astype(int) - BACKGROUND).max() > 30

    output = run(
        "grid", "--columns", "lr", "--step", 5, "--run", "r0", "--run", "r1", "-o", "a.gif"
    )
    assert stamps_in(decode("a.gif")[-1], 1, 2) == [(1, 0, 4), (0, 0, 4)]
    assert "lr=1e-05 · seed=2: step 4 · episode 0 · return 8" in output


def test_runs_fill_the_direction_that_is_not_named(sweep, capsys):
    by_rate = ["lr=1e-05 · seed=2", "lr=1e-05 · seed=10", "lr=0.002 · seed=10", "lr=0.002"]
    assert [title for title, _ in plan(rows="lr")][:4] == by_rate
    assert [title for title, _ in plan(columns="lr")][::3] == by_rate[:2]
    assert len(plan()) == 5
    train(5, lr=0.1, seed=2)
    train(6, seed=2)
    capsys.readouterr()
    assert plan("lr", "seed")[-2:] == [
        ("no lr · seed=2", "step 12 return 16"),
        ("no lr · seed=10", "no clip"),
    ]
    assert "took the latest of several runs for lr=0.1 · seed=2." in capsys.readouterr().err


def test_labels_name_cells_too_and_a_damaged_clip_gives_way(capsys):
    env = record(PaintedEnv([3]), every_episodes=1)
    for task in ("push", "open", "push"):
        env.label(task=task)
        play(env)
    stored()[-1].path.write_text("damaged")
    assert plan(columns="task") == [
        ("task=open", "step 6 return 6"),
        ("task=push", "step 3 return 6"),
    ]
    assert "skipped a clip" in capsys.readouterr().err


def test_other_labels_and_runs_without_the_key_are_named():
    for lr, task, key in [(1, "push", "videos"), (2, "open", "videos"), (3, "open", "eval")]:
        with wandb.init(id=f"r{lr}", config={"lr": lr}):
            (env := record(PaintedEnv(), key=key)).label(task=task)
            play(env)
    cells = plan(columns="lr", among=clips(key="videos"))
    assert [title for title, _ in cells] == ["lr=1 · push", "lr=2 · open"]
    for options in ([], ["--key", "videos"]):
        assert "left out uncategorized/r3, with no clip under videos" in run("grid", *options)


def test_cells_keep_to_one_env_time_and_hold_their_last_frame():
    for lane, (length, stride) in enumerate([(40, 1), (40, 4), (10, 1)], 1):
        with wandb.init(config={"lane": lane}):
            play(record(PaintedEnv([length], lane=lane), frame_stride=stride))
    grid(clips(), "grid.mp4", columns="lane")
    steps = [[stamp[2] for stamp in stamps_in(frame, 1, 3)] for frame in decode("grid.mp4")]
    assert steps[:41] == [[n, n // 4 * 4, min(n, 10)] for n in range(41)]
    assert steps[-1] == [40, 40, 10]


def rows_in(path):
    """The stamps in each row of a filmstrip, whose pictures have grey edges."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    is_edge = (pixels == 170).all(axis=2)

    def spans(flags):
        return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)

    rows = [(top, end) for top, end in spans(is_edge[:, 0]) if end - top > 50]
    return [
        [read_stamp(pixels[top + 1 : end - 1, a + 1 : b - 1]) for a, b in spans(is_edge[top])]
        for top, end in rows
    ]


def test_a_filmstrip_has_evenly_spaced_frames_in_the_order_given():
    train(1, [2, 20, 100])
    filmstrip(clips()[::-1], "strip.png")
    assert rows_in("strip.png") == [
        [(1, 2, step) for step in range(0, 101, 20)],
        [(1, 1, step) for step in range(0, 21, 4)],
        [(1, 0, step) for step in range(3)],
    ]
    with Image.open("strip.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(6.75, abs=0.05)
    filmstrip(clips()[0], "strip.pdf", frames=1)
    pdf = Path("strip.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(6.75 * 72, abs=3)


def test_several_runs_in_a_filmstrip_and_in_a_reel(sweep):
    run("filmstrip", "--run", "r3", "--run", "r1", "--count", 1, "--frames", 2)
    assert rows_in("filmstrip.png") == [[(lane, 1, 0), (lane, 1, 8)] for lane in (3, 1)]
    run("reel", "--run", "r3", "--run", "r1", "--count", 2, "--layout", "side-by-side")
    assert stamps_in(decode("reel.mp4")[0], 2, 2) == [(n, e, 0) for n in (3, 1) for e in (0, 1)]
    cells = figures.cells_of(dict.fromkeys(clips()[:3:2]))
    assert [cell.title for cell in cells] == ["lr=0.1 · seed=10", "lr=1e-05 · seed=2"]


def test_clear_errors_and_no_file():
    train(0, lr=1), train(1, lr=2)
    found = clips()
    many = [dataclasses.replace(found[0], id=f"{n:x}", run_id=f"{n}") for n in range(65)]
    for call, words in [
        (
            lambda: grid(found, "a.mp4", rows="lr_"),
            "or a label 'lr_'. These tell the clips apart: lr",
        ),
        (lambda: grid(found, "a.webm"), "must end in .mp4 or .gif"),
        (lambda: grid(found, found[0].path), "is a clip in a store"),
        (lambda: grid([], "a.mp4"), "no clips"),
        (lambda: grid(found, "a.mp4", step=float("nan")), "step must be"),
        (lambda: grid(many, "a.mp4"), "at most 64 cells"),
        (lambda: grid("wandb", "a.mp4"), "clips must be"),
        (lambda: filmstrip([], "a.png"), "no clips"),
        (lambda: filmstrip(found, "a.jpg"), "must end in .png or .pdf"),
        (lambda: filmstrip(found, "a.png", frames=0), "from 1 to 32"),
        (lambda: filmstrip(many, "a.png"), "at most 50 rows"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()
    assert "--frames must be" in run("filmstrip", "--frames", 99, code=1)
    assert [file.name for file in Path().iterdir()] == ["wandb"]
