import pytest

from support.runs import ROOT, history, python


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("atari_whole_games", ["videos"]),
        ("envpool_async", ["videos"]),
        ("pettingzoo_team", ["videos"]),
        ("sb3_callbacks", ["videos", "best", "checkpoint"]),
    ],
)
def test_example_logs_whole_episodes(name, keys):
    python(ROOT / f"examples/{name}.py")
    for key in keys:
        assert history().clips(key)[0]["episode_length"] > 0
