"""Each public name has an example that runs. Those that need a stack are run with that stack."""

from operator import attrgetter

import pytest

import wandb_rlvideo
from support.docstrings import assert_that_its_example_runs

METHODS = [f"Recorder.{name}" for name in ("add", "extend", "episode", "annotate", "label")]


@pytest.mark.parametrize("name", [*wandb_rlvideo.__all__, *METHODS])
def test_example(name):
    assert_that_its_example_runs(attrgetter(name)(wandb_rlvideo))
