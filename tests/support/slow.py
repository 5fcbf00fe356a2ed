"""A clock that jumps, and an env that makes it jump, so that a test can train for hours."""

import re
import time

from support.painted import PaintedEnv


class JumpingClock:
    def __init__(self, monkeypatch):
        self.seconds, real = 0.0, time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: real() + self.seconds)
        self.rendering = 0.0

    def env(self, render, step=10.0, **options):
        """A painted env, with the seconds that each of its methods takes."""
        clock = self

        class Slow(PaintedEnv):
            def step(self, action):
                clock.seconds += step
                return super().step(action)

            def render(self):
                clock.seconds += render
                clock.rendering += render
                return super().render()

        return Slow(**options)

    @property
    def share(self):
        return self.rendering / self.seconds


def said(stderr, words):
    return re.findall(f"wandb_rlvideo: .*{words}.*", stderr)
