"""A listener beneath an env's wrappers, where rewards are raw and a reset means a new game."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._messages import guard
from .._video.frames import to_array
from .adapter import five_values, render
from .layers import Env, as_made, attribute
from .tally import Episode, Tally
from .tape import Tape, TapeDeck
from .taps import Taps


class Reading(NamedTuple):
    resets: int
    current: Episode
    previous: Episode | None  # the game that was under way at the last reading, if it has gone
    last_picture: Any  # that game's, if it was being filmed
    tape: Tape | None  # of `previous`, or else of `current` once that is over
    has_lives: bool


class Probe:
    """Lives in the env's process, which may be a vector env's worker."""

    def __init__(self, env: Env, replay: bool) -> None:
        self._env = env
        self._tally = Tally()
        self._resets = 0
        self._last_result: Any = None
        self._gone: tuple[Episode, Any, Tape | None] | None = None
        self._rendered_at: int | None = None  # the game's length then; None between clips
        # The deck's taps go beneath ours, so that we can take a tape before a reset replaces it.
        self._deck = TapeDeck(env) if replay else None
        self._taps = Taps()
        self._taps.add_to_step(as_made(env), self._step)
        self._taps.add(as_made(env), "reset", self._reset)

    def read(self, done: bool) -> Reading:
        """`done`: the wrappers have just ended an episode, which may or may not be the game."""
        current = self._episode()
        previous, picture, tape = self._gone or (None, None, None)
        if not previous and (done or current.terminated or current.truncated):
            tape = self.tape()
        self._gone = self._rendered_at = None
        has_lives = done and self._has_lives()
        return Reading(self._resets, current, previous, picture, tape, has_lives)

    def render(self) -> Any:
        self._rendered_at = self._tally.length
        return render(self._env)

    def join(self) -> None:
        """Pick up a game whose reset came just before we did."""
        self._tally.start()
        for reward in attribute(self._env, "rewards") or ():  # SB3's Monitor saw the no-op steps
            self._tally.step(reward)
        self._resets += 1

    def tape(self) -> Tape | None:
        return self._deck.tape() if self._deck else None

    def stop_taping(self) -> None:
        if self._deck:
            self._deck.close()
            self._deck = None

    def close(self) -> None:
        self.stop_taping()
        self._taps.remove()

    def _step(self, step: Callable[..., Any], action: Any) -> Any:
        self._last_result = result = step(action)
        self._tally.step(result[1])
        return result

    def _reset(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._gone is None and self._resets:
            with guard("following the env's reset"):
                self._gone = (self._episode(), self._last_picture(), self.tape())
        self._resets += 1
        self._last_result = self._rendered_at = None
        self._tally.start()
        return reset(*args, **kwargs)

    def _last_picture(self) -> Any:
        """Under autoreset, this is the only chance to see how a filmed game ended."""
        if self._rendered_at in (None, self._tally.length):
            return None
        try:
            return np.array(to_array(render(self._env)))
        except Exception:  # the recorder meets it at its next render, and says so
            return None

    def _episode(self) -> Episode:
        if self._last_result is None:
            return self._tally.so_far()
        return self._tally.so_far(*five_values(self._last_result)[2:])

    def _has_lives(self) -> bool:
        info = self._last_result[-1] if self._last_result else {}
        return bool(info.get("lives")) or attribute(self._env, "was_real_done") is False
