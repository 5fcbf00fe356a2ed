"""The notebooks, and notebook habits, in a real kernel."""

import re

import nbformat
import pytest

from support.notebooks import execute, returns, shipped
from support.runs import PRELUDE, TESTS, histories


@pytest.fixture(autouse=True)
def support_on_the_kernels_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))


def test_quick_start():
    training, single, extremes = shipped("quick_start")
    assert returns(training)[0] < 50 < 400 < returns(training)[-1]
    assert single == training[-1:]
    by_key = dict(zip((caption.split()[0] for caption in extremes), returns(extremes), strict=True))
    assert by_key["worst"] < 50 < 400 < by_key["best"]


def test_cleanrl_benchmark():
    seeds, one_seed = shipped("cleanrl_benchmark")
    assert [re.search(r"step ([\d,]+)", caption)[1] for caption in seeds] == ["20,032"] * 3
    assert len(one_seed) >= 4


def test_sb3_images():
    (row,) = shipped("sb3_images")
    assert sorted(caption.split()[0] for caption in row) == ["eval", "eval", "seen"]
    assert len(returns(row)) == 3


def test_cells_can_be_run_again_and_interrupted():
    train = """
wandb_rlvideo.monitor()
run = wandb.init(reinit=True)
play(gym.wrappers.RecordVideo(made(), "videos"))
play(wandb_rlvideo.record(made(lengths=[3]), key="ours"))
run.finish()
wandb_rlvideo.show()
"""
    interrupted = """
run = wandb.init(reinit=True)
env = wandb_rlvideo.record(made(lengths=[900]))
play(env, after_step=lambda: env.unwrapped.steps == 50 and os.kill(os.getpid(), signal.SIGINT))
"""
    sources = [PRELUDE, train, train, interrupted, train, "wandb.teardown()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    first, second, third = execute(notebook, allow_errors=True)
    errors = [o.ename for cell in notebook.cells for o in cell.outputs if o.output_type == "error"]
    assert errors == ["KeyboardInterrupt"]
    assert sorted(first) == sorted(second) == sorted(third)
    assert sorted(returns(first)) == [6, 10]
    assert sorted(len(run.rows) for run in histories()) == [1, 1, 1, 1]
    assert [(50, 0, None, None)] in [run.numbers() for run in histories()]
