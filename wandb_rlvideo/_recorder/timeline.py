"""A clip's steps and frames on one line of time: which are taken, how fast, with which signals."""

from __future__ import annotations

import bisect
import math
import statistics
from array import array
from collections.abc import Callable, Mapping
from functools import partial

from .._base.lazy_numpy import np
from .._base.signal_file import REWARD, TERM_PREFIX, Signals, Values
from .episode import Episode
from .step import Step

_LEAST_FPS = 24
_INTERVALS = 32


class Stride:
    """Takes the first picture of each episode, every n-th after it, and the last."""

    def __init__(self, n: int) -> None:
        self._n = n
        self._to_skip = 0
        self.has_skipped = False  # the latest picture, which may yet turn out to be the last

    def skips(self, step: Step) -> bool:
        """Call once for each step that has moved."""
        if step.first:
            self._to_skip, self.has_skipped = 0, False
        if not step.has_picture:
            return False
        is_last = step.episode.ended or step.is_last_picture
        self.has_skipped = self._to_skip > 0 and not is_last
        self._to_skip = (self._to_skip - 1) % self._n
        return self.has_skipped

    def take_skipped(self) -> None:
        """The latest picture has turned out to be the last."""
        self.has_skipped = False


def auto_stride(fps: float) -> int:
    """The widest that leaves 24 of that many frames a second, which looks smooth."""
    return max(1, int(fps // _LEAST_FPS))


class FrameRate:
    """Real time, by the usual gap between a clip's first frames, which frame skip may widen."""

    def __init__(self, declared: float) -> None:
        self.fps = declared
        self._gaps: list[float] = []
        self._time: float | None = None

    def add(self, step: Step, time: float) -> None:
        """`time` is the env's at this frame, in seconds."""
        earlier, self._time = self._time, time
        if (
            earlier is not None
            and time > earlier
            and not step.first
            and len(self._gaps) < _INTERVALS
        ):
            self._gaps.append(time - earlier)
            self.fps = float(f"{1 / statistics.median_high(self._gaps):.6g}")


class Timeline:
    """Time counts the base env's steps, and one more between two episodes.

    An action is one step as the agent sees it, which under frame skip is several of the base
    env's. Its arrays only grow, so the thread that draws the overlay may read them meanwhile.
    """

    def __init__(self) -> None:
        self._now = 0
        self._episode: Episode | None = None
        self._starts, self._ends, self._rewards = array("i"), array("i"), array("d")  # of actions
        self._is_rewarded = bytearray()  # since a reward may itself be NaN
        self._terms: dict[str, array[float]] = {}  # of actions, up to the last that had the term
        self._annotations: dict[int, Mapping[str, Values]] = {}  # by action
        self._frames = array("i")  # the time of each
        self._first_frames = [0]  # of each episode
        self._unshown_reward: float | None = None  # what was earned since the latest frame

    @property
    def frames(self) -> int:
        return len(self._frames)

    def begin_action(self, annotations: Mapping[str, Values]) -> None:
        """Whatever is earned from here to the next action is this one's reward."""
        if self._episode and not self._episode.ended:
            if not (self._starts and self._starts[-1] == self._now):
                self._add_action()
            if annotations:
                index = len(self._starts) - 1
                self._annotations[index] = {**self._annotations.get(index, {}), **annotations}

    def add_step(self, step: Step) -> None:
        earlier, episode, self._episode = self._episode, step.episode, step.episode
        if earlier is None or _place(earlier) == _place(episode):
            return
        if step.first:
            self._now, self._unshown_reward = self._now + 1, None
            self._first_frames.append(len(self._frames))
            return
        # An episode whose length is not known ends with a length of 0.
        if not (steps := episode.length - earlier.length if episode.length else int(episode.ended)):
            return
        if not (self._ends and self._ends[-1] == self._now):
            self._add_action()
        self._ends[-1] = self._now = self._now + steps
        if (reward := _gain(earlier.score, episode.score, episode.reward, steps)) is not None:
            self._rewards[-1] += reward
            self._is_rewarded[-1] = True
            self._unshown_reward = (self._unshown_reward or 0.0) + reward
        if terms := episode.terms:
            for name, total in terms.totals.items():
                before = earlier.terms.totals.get(name, 0.0) if earlier.terms else 0.0
                values = self._terms.setdefault(name, array("d"))
                values.extend([0.0] * (len(self._starts) - len(values)))
                gain = _gain(before, total, terms.latest.get(name, 0.0), steps)
                values[-1] += math.nan if gain is None else gain

    def add_frame(self) -> Callable[[], dict[str, Values]]:
        """Returns a function that gives this frame's signals, once the next frame has come.

        They are the reward that led to the frame, and the annotations of the action that follows.
        """
        self._frames.append(self._now)
        reward, self._unshown_reward = self._unshown_reward, None
        return partial(self._signals_at, self._now, reward)

    def signals(self, cut_at: int | None = None) -> Signals | None:
        """`cut_at` is the number of frames, if the video took fewer than it was given."""
        frames = np.array(self._frames[:cut_at], np.int64)
        last = frames[-1] if cut_at and len(frames) else self._now
        starts, ends = np.array(self._starts, np.int64), np.array(self._ends, np.int64)
        actions = np.flatnonzero(starts < np.minimum(ends, last))
        by_name: dict[str, Values] = {}
        if (is_rewarded := np.array(self._is_rewarded, bool)[actions]).any():
            by_name[REWARD] = np.where(is_rewarded, np.array(self._rewards)[actions], np.nan)
        annotated = {name for each in self._annotations.values() for name in each}
        terms = {f"{TERM_PREFIX}{name}": values for name, values in self._terms.items()}
        terms = {name: gains for name, gains in terms.items() if name not in annotated}
        for name, gains in terms.items():
            by_name[name] = np.pad(np.array(gains), (0, len(starts) - len(gains)))[actions]
        for row, action in enumerate(actions.tolist() if self._annotations else ()):
            for name, values in self._annotations.get(action, {}).items():
                if name not in by_name:
                    by_name[name] = np.full((len(actions), *np.shape(values)), np.nan)
                by_name[name][row] = values
        if not by_name:
            return None
        starts, ends = starts[actions], ends[actions]
        done = np.searchsorted(ends, frames, side="right")
        following = np.minimum(done, len(actions) - 1)
        share = (frames - starts[following]) / (ends - starts)[following]
        is_within = (share >= 0) & (share < 1)
        positions, steps = done + share * is_within, np.where(is_within, done, -1)
        firsts = np.unique([first for first in self._first_frames if first < len(frames)])
        return Signals(by_name, positions, steps, firsts, list(terms))

    def _add_action(self) -> None:
        self._ends.append(self._now)  # first, for a reader that goes by the starts
        self._starts.append(self._now)
        self._rewards.append(0.0)
        self._is_rewarded.append(False)

    def _signals_at(self, time: int, reward: float | None) -> dict[str, Values]:
        index = bisect.bisect_right(self._starts, time) - 1
        is_its_own = index >= 0 and (time == self._starts[index] or time < self._ends[index])
        signals = {**(self._annotations.get(index, {}) if is_its_own else {}), REWARD: reward}
        return {name: np.asarray(values) for name, values in signals.items() if values is not None}


def _place(episode: Episode) -> tuple[int, int, bool]:
    return episode.number, episode.length, episode.ended


def _gain(
    before: float | None, after: float | None, latest: float | None, steps: int
) -> float | None:
    """Of a sum. It is the env's own number where that accounts for it: a difference is rounded."""
    if before is None or after is None or not math.isfinite(before):
        return latest if steps == 1 else None
    is_whole = latest is not None and before + latest == after
    return latest if is_whole and steps == 1 else after - before
