"""imitation, on the Gymnasium 0.29 and SB3 2.2 that it pins."""

from pathlib import Path

import pytest
from imitation.util.video_wrapper import VideoWrapper

from support.painted import made, play
from support.runs import ROOT, finish, history, python
from wandb_rlvideo import monitor


@pytest.mark.parametrize(
    ("single_video", "expected"),
    [(False, [(5, 0, 10, 5), (13, 1, 16, 8)]), (True, [(13, 0, 13, 6.5)])],
)
def test_video_wrapper(run, single_video, expected):
    monitor()
    play(VideoWrapper(made(lengths=[5, 8]), Path("videos"), single_video), 2)
    assert finish(run).numbers() == expected


def test_the_example_films_bc_and_gail_during_and_after_training():
    python(ROOT / "examples/imitation_bc_gail.py")
    logged = history()
    assert [clip["global_step"] for clip in logged.clips("bc")] == [0, 1, 2, 3]
    assert [clip["global_step"] for clip in logged.clips("gail")] == [1024, 2048, 2560]
    assert logged.clips("bc")[-1]["episode_return"] > logged.clips("bc")[0]["episode_return"]
