"""The return of an env whose reward is a vector, which one of its wrappers makes a number."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._recorder.episode import Episode
from .dispatcher import Method
from .intercept import Interceptions
from .layers import Env, as_made, wrapped


class ScalarReward:
    """Sums the rewards of each wrapper, until the base env's turn out to be numbers."""

    def __init__(self, env: Env) -> None:
        made, stack = as_made(env), wrapped(env)
        wrappers = stack[: next(depth for depth, layer in enumerate(stack) if layer is made)]
        self._sums = [Episode()] * len(wrappers)  # innermost first
        self._interceptions = Interceptions()
        for index, wrapper in enumerate(reversed(wrappers)):
            self._interceptions.add(wrapper, "step", partial(self._step, index))

    @property
    def score(self) -> float | None:
        """That of the innermost wrapper which gives numbers: those above may clip or scale them."""
        return next((each.score for each in self._sums if each.score is not None), None)

    def restart(self) -> None:
        self._sums = [Episode()] * len(self._sums)

    def close(self) -> None:
        self._interceptions.remove()

    def _step(self, index: int, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        self._sums[index] = self._sums[index].plus(result[1])
        return result
