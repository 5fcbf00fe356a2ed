"""A listener beneath an env's wrappers, where rewards are raw and a reset means a new game."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._base.lazy_numpy import np
from .._base.messages import guard
from .._recorder import labels
from .._recorder.episode import Episode
from .._recorder.infos import SUCCESS_KEYS
from .._video.cameras import cameras_in
from .._video.scene import Scene
from . import opengl
from .intercept import Interceptions, Method
from .layers import Env, as_made, attribute, weak_env, wrapped
from .rendering import render, skip_render
from .results import five_values
from .simulators import camera_of
from .tap import Tap, sum_rewards
from .tape import Tape, Taping

_INFO_KEYS = (*SUCCESS_KEYS, "lives", "TimeLimit.truncated")


class Follow(NamedTuple):
    """What a probe is to keep, besides the game's numbers."""

    replay: bool = False
    substeps: bool = False
    stride: int = 1
    reads_simulator: bool | None = False  # in the place of `render()`; None: if that has no OpenGL


NUMBERS_ONLY = Follow()


class Reading(NamedTuple):
    resets: int
    current: Episode
    previous: Episode | None  # the game that was under way at the last reading, if it has gone
    last_picture: object  # that game's, if it was being filmed
    tape: Tape | None  # of `previous`, or else of `current` once that is over
    has_lives: bool
    substeps: list[tuple[Episode, object]]  # since the last reading; a picture if one is wanted
    seconds: float  # that it took to draw these pictures


class Probe:
    """Lives in the env's process, which may be a vector env's worker."""

    def __init__(self, env: Env, follow: Follow, info_keys: Sequence[str]) -> None:
        self._env = weak_env(env)
        self._info_keys = info_keys
        self._resets = 0
        self._gone: tuple[Episode, object, Tape | None] | None = None
        self._is_filmed = False  # whether the recorder has shown so, since the last reading
        self._drawn_at: int | None = None  # the game's length at its latest picture
        # It listens beneath us, so that we can take a tape before a reset replaces it.
        self._taping = Taping(env) if follow.replay else None
        self._follow = follow
        self._camera = camera_of(env, past_own_render=True) if follow.reads_simulator else None
        self._substeps: list[tuple[Episode, object]] = []
        self._seconds = 0.0
        self._interceptions, self._on_wrappers = Interceptions(), Interceptions()
        self._tap = tap = sum_rewards(base := self.base(env), self._interceptions, self._at_end)
        tap.read, tap.info_keys = self.spell, tuple({*tap.info_keys, *_INFO_KEYS, *info_keys})
        # Innermost first. One of them may make a number of a reward that is a vector.
        above = (
            [] if self.spell else reversed(wrapped(env)[: len(wrapped(env)) - len(wrapped(base))])
        )
        self._above: list[Tap] = [sum_rewards(e, self._on_wrappers, lambda _: None) for e in above]
        if self._above:
            tap.add("before", self._leave_wrappers_if_scalar)
        if follow.substeps:
            tap.add("before", self._take_substep)
        self._interceptions.add(base, "reset", self._reset)
        if env is not base and hasattr(type(env), "reset"):  # a wrapper may add the task
            self._interceptions.add(env, "reset", tap.hear_reset)

    # How to find, draw and read the base env. An API that is not Gymnasium's overrides these.
    base = staticmethod(as_made)
    draw = staticmethod(render)
    spell: Callable[[Any], Any] | None = None  # it may give None, for a step that was a reset

    def read(self, done: bool) -> Reading:
        """`done`: the wrappers have just ended an episode, which may or may not be the game."""
        current = self._episode(is_left=done)
        previous, picture, tape = self._gone or (None, None, None)
        if not previous and (done or current.ended):
            tape = self.tape()
        self._gone, self._is_filmed = None, False
        has_lives = done and self._has_lives()
        substeps, seconds, self._substeps, self._seconds = self._substeps, self._seconds, [], 0.0
        return Reading(self._resets, current, previous, picture, tape, has_lives, substeps, seconds)

    def render(self) -> object:
        self._is_filmed, self._drawn_at = True, self._tap.game.length
        return self._picture()

    def _picture(self) -> object:
        return (self._camera.picture if self._camera else self.draw)(self._env())

    def fall_back_on_states(self) -> bool:
        """Returns whether it has to, since the env's own `render()` finds no OpenGL."""
        try:
            self.draw(self._env())
        except opengl.Unavailable:
            self._camera = self._camera or camera_of(self._env(), past_own_render=True)
        return self._camera is not None

    def gather_terms(self, is_wanted: bool, is_at_start: bool) -> None:
        self._tap.game.notes.gather_terms(id(self), is_wanted, is_at_start=is_at_start)

    def check_picture(self) -> None:
        if self._taping:
            self._taping.check_picture()

    def skip_frame(self) -> None:
        """In the place of `render`: the picture is wanted only if it is the game's last."""
        self._is_filmed = self._drawn_at is not None  # or else the clip is not of rendered frames
        if self._is_filmed:
            skip_render(self._env())

    def join(self) -> None:
        """Pick up a game whose reset came just before we did."""
        if not (game := self._tap.game).length:
            for reward in attribute(self._env(), "rewards") or ():  # SB3's Monitor saw the no-ops
                game.add(reward)
        game.notes.given = labels.current(self._tap.labels)
        self._resets += 1

    def tape(self) -> Tape | None:
        return self._taping.tape() if self._taping else None

    def stop_taping(self) -> None:
        if self._taping:
            self._taping.close()
            self._taping = None

    def close(self) -> None:
        self.gather_terms(False, False)
        self.stop_taping()
        self._leave_wrappers()
        self._tap.remove("before", self._take_substep)
        self._interceptions.remove()

    def _take_substep(self, env: Env) -> None:
        if self._is_filmed:
            picture = self._unseen_picture(self._follow.stride)
            self._substeps.append((self._tap.game.noted(), picture))

    def _at_end(self, values: object) -> None:
        if values is None and (self._tap.game.length or not self._resets):
            self._begin_game()

    def _leave_wrappers_if_scalar(self, env: Env) -> None:
        if self._tap.game.length and self._tap.game.score is not None:
            self._leave_wrappers()

    def _leave_wrappers(self) -> None:
        self._tap.remove("before", self._leave_wrappers_if_scalar)
        self._on_wrappers.remove()
        self._above = []

    def _reset(self, reset: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._begin_game()
        return self._tap.hear_reset(reset, *args, **kwargs)

    def _begin_game(self) -> None:
        if self._gone is None and self._resets:
            with guard("following the env's reset"):
                self._gone = (self._episode(is_left=True), self._unseen_picture(), self.tape())
        self._resets += 1
        self._is_filmed, self._drawn_at = False, None
        for tap in (self._tap, *self._above):
            tap.restart()
        if self._camera:
            self._camera.begin_episode()

    def _unseen_picture(self, stride: int = 1) -> object:
        """That of a filmed game which is about to step on, or to be reset by a vector env."""
        if not self._is_filmed or self._tap.game.length < (self._drawn_at or 0) + stride:
            return None
        self._drawn_at, began = self._tap.game.length, time.monotonic()
        try:
            if isinstance(picture := self._picture(), Scene):
                return picture
            return {name: np.array(each) for name, each in cameras_in(picture).items()}
        except Exception:  # the recorder meets it at its next render, and says so
            return None
        finally:
            self._seconds += time.monotonic() - began

    def _episode(self, is_left: bool) -> Episode:
        """`is_left`: whether the wrappers have ended the game, even if the base env has not."""
        tapped = self._tap.game
        if (game := tapped.noted()).score is None:
            # Wrappers above the first that gives numbers may clip or scale them.
            scores = (tap.game.score for tap in self._above)
            game = replace(game, score=next((each for each in scores if each is not None), None))
        if not tapped.flags:
            return game
        *_, terminated, truncated, info = five_values((None, None, *tapped.flags, tapped.info))
        # Reading a tensor would wait for its device, so not at every filmed step.
        is_last = terminated or truncated or is_left
        return game.with_ending(terminated, truncated, info if is_last else None, self._info_keys)

    def _has_lives(self) -> bool:
        info = self._tap.game.info
        return bool(info.get("lives")) or attribute(self._env(), "was_real_done") is False
