"""What a user's type checker makes of the package."""

import re
from importlib import metadata
from pathlib import Path

import wandb_rlvideo
from support.runs import ROOT, python

PROGRAM = """\
import gymnasium as gym
import wandb_rlvideo

class Mine(gym.Env[int, int]): ...

reveal_type(wandb_rlvideo.record(Mine(), every_steps=10))
reveal_type(wandb_rlvideo.clips()[0].episode_return)
wandb_rlvideo.recrod(Mine())
wandb_rlvideo.record(Mine(), keep="good")
wandb_rlvideo.Recorder(every_step=10)
wandb_rlvideo.record(Mine(), run="abc123")
with wandb_rlvideo.Recorder(lambda state: state.image) as recorder, wandb_rlvideo.monitor():
    recorder.add(0, 1.0, False, step=len(wandb_rlvideo.__version__))
wandb_rlvideo.sb3.VideoCallback, wandb_rlvideo.RecordVideo
"""


def test_the_env_keeps_its_type_and_mistakes_are_errors():
    Path("program.py").write_text(PROGRAM)
    # From the project's folder, with its settings, mypy can use what `make lint` has cached.
    report = python("-m", "mypy", Path("program.py").absolute(), cwd=ROOT, code=1).stdout
    assert re.findall(r'Revealed type is "(?:builtins\.)?(.*)"', report) == [
        "program.Mine",
        "float | None",
    ]
    assert re.findall(r"program.py:(\d+): error", report) == ["8", "9", "10", "11"]


def test_the_version_is_the_installed_one():
    assert wandb_rlvideo.__version__ == metadata.version("wandb-rlvideo")
