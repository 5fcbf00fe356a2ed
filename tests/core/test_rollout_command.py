from pathlib import Path

import pytest

from support.painted import stamps, whole_episode
from support.runs import command, histories, history

POLICY = """
from support.painted import made
act = lambda observation: 0
env = lambda: made(lengths=[3, 6])
"""


@pytest.fixture(autouse=True)
def policy():
    Path("mine.py").write_text(POLICY)


def test_every_episode_in_full_with_a_table_of_returns():
    result = command("rollout", "mine:act", "--env", "mine:env", "--episodes", 3)
    clips = history().clips()
    assert [stamps(c.path) for c in clips] == [whole_episode(*e) for e in enumerate([3, 6, 3])]
    assert clips[1].numbers == (None, 1, 12, 6)
    table = [" ".join(line.split()) for line in result.stdout.strip().splitlines()]
    assert table[:5] == ["episode return length", "0 6 3", "1 12 6", "2 6 3", "mean 8 4"]
    assert "3/3" in result.stderr


def test_an_existing_run_at_a_given_step():
    arguments = "--env support.painted:Painted-v0 --episodes 1 --run abc --step 900 --key final"
    result = command("rollout", "mine:act", *arguments.split())
    assert history().id == "abc"
    assert history().numbers("final") == [(900, 0, 10, 5)]
    assert "after the run's earlier folders: wandb login && wandb sync" in result.stdout


@pytest.mark.parametrize(
    ("checkpoint", "env", "words"),
    [
        ("gone.zip", "mine:env", "there is no checkpoint at gone.zip"),
        ("mine.py", "mine:env", "is not a model that SB3 saved"),
        (".", "mine:env", "not the checkpoint of a single-agent RLlib algorithm"),
        ("mine:nothing", "mine:env", "has no attribute 'nothing'"),
        ("os:sep", "mine:env", "os:sep"),
        ("mine:act", "NoSuchEnv-v0", "the env NoSuchEnv-v0 can't be made"),
    ],
)
def test_clear_errors(checkpoint, env, words):
    error = command("rollout", checkpoint, "--env", env, code=1).stderr
    assert words in error
    assert "Traceback" not in error
    assert histories() == []
