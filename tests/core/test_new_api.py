"""An env API is one class and a line in the registry. This one is CONTRIBUTING.md's example."""

import re
import types

import pytest

from support.contract import Contract
from support.runs import ROOT
from wandb_rlvideo._envs import registry


class Game:
    """An API with methods, results and a way to draw that are all its own."""

    def __init__(self, painted):
        self.painted, self.metadata = painted, painted.metadata
        self.observation_space = painted.observation_space

    def restart(self):
        return types.SimpleNamespace(view=self.painted.reset()[0])

    def move(self, action):
        view, points, over, _, _ = self.painted.step(action)
        return types.SimpleNamespace(view=view, points=points, over=over)

    def screenshot(self):
        return self.painted.render()

    def close(self):
        pass


class TestTheExample(Contract):
    test_monitor_finds_it_and_films_it_as_record_does = None  # there is no such library to import

    @pytest.fixture(autouse=True)
    def registered(self, monkeypatch):
        page = (ROOT / "CONTRIBUTING.md").read_text()
        module = {"__package__": "wandb_rlvideo._envs.apis", "__name__": "game"}
        exec(re.search(r"```python\n(.*?)```", page, re.S)[1], module)
        monkeypatch.setattr(registry, "APIS", (module["GameAdapter"], *registry.APIS))

    def build(self, factories):
        return Game(factories[0]())

    def drive(self, env, steps):
        env.restart()
        for _ in range(steps):
            if env.move(0).over:
                env.restart()
