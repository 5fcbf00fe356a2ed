"""Which recent episode a hand-written file shows, by its number of frames and by its pictures."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from multiprocessing import parent_process
from pathlib import Path
from typing import NamedTuple

from .._base.signal_file import Signals
from .._recorder.clock import Moment
from .._recorder.episode import Episode
from .._video import thumbnails
from .._video.thumbnails import Thumbnail
from .recent import MOST_THUMBNAILS, RecentEpisode, snapshots

_SAMPLED_FRAMES = 8
_RESET_SECONDS = 1.0


class Shown(NamedTuple):
    """What a video file is known to show."""

    episodes: Sequence[Episode]  # those that end in it
    end: Moment
    number: int | None = None  # of the episode in which it begins
    start: Moment | None = None
    key: str | None = None  # if it is known which env they are of
    recent: RecentEpisode | None = None  # as it was when the file was closed
    latest: Episode | None = None  # which may still be under way at its end
    signals: Callable[[int], Signals | None] = lambda _: None  # given its number of frames


# Given a file and its number of frames. Returns None if no episode is known to fit.
Identify = Callable[[Path, int], Shown | None]


def matcher(moment: Moment, lossy: bool) -> Identify:
    """Choose among the episodes as they are now. `lossy`: the file may lack its last frame."""
    originals = {
        then: recent
        for then, recent in snapshots().items()
        if recent.end is None or recent.end.session is moment.session
    }

    # A worker identifies the file on the thread that would reset the env.
    give_up = time.monotonic() + _RESET_SECONDS * (parent_process() is None)

    def identify(path: Path, frames: int) -> Shown | None:
        for then, original in originals.items():
            then.is_taken = original.is_taken
            if not then.end and 0 <= frames - then.episode.length <= 1 <= then.renders:
                _await_reset(then, original, give_up)
        found = _File(path, frames, lossy, list(originals)).episode()
        if not (found and found.end):
            return Shown([], moment, recent=found) if found and found.filmed else None
        originals[found].is_taken = True
        if found.loops and found.key:
            moment.session.success_rates.follow_loops(found.loops, found.key)
        return Shown([found.episode], found.end, found.episode.number, key=found.key, recent=found)

    return identify


def _await_reset(then: RecentEpisode, original: RecentEpisode, give_up: float) -> None:
    """A script that ends an episode itself may save it just before that reset."""
    length = then.episode.length
    while not original.end and original.episode.length == length and time.monotonic() < give_up:
        time.sleep(0.02)
    if original.end and original.episode.length == length:
        then.fixed, then.end, then.key = original.fixed, original.end, original.key
        then.loops = original.loops


class _File:
    def __init__(self, path: Path, frames: int, lossy: bool, recent: list[RecentEpisode]) -> None:
        self._path, self._frames, self._lossy, self._recent = path, frames, lossy, recent

    def episode(self) -> RecentEpisode | None:
        """Any episode with enough frames is a rival, since people subsample and cut."""
        rendered = [each for each in self._recent if each.renders >= self._frames]
        if not any(each.end and self._fits(each) for each in rendered):
            return self._from_observations(rendered) or self._subsampled(rendered)
        rivals = self._rivals(rendered)
        fits = [each for each in rivals if self._fits(each)]
        if len(fits) != 1:
            return None if fits else self._subsampled(rendered)
        (found,) = fits
        longer = [each for each in rivals if each is not found]
        if not longer or (self._shows(found) and self._moves):
            return found
        # The script has cropped or redrawn its frames, or they are all alike.
        is_latest = all(found.rendered_time > each.rendered_time for each in longer)
        return found if is_latest and not any(map(self._shows, longer)) else None

    def _rivals(self, rendered: list[RecentEpisode]) -> list[RecentEpisode]:
        if len([each for each in self._recent if each.renders]) > 1:
            rendered = [each for each in rendered if not self._is_ruled_out(each)]
        rivals = [each for each in rendered if not each.is_taken]
        is_saved_again = not rivals and len(rendered) == 1 and self._shows(rendered[0])
        return rendered if is_saved_again else rivals

    def _subsampled(self, rendered: list[RecentEpisode]) -> RecentEpisode | None:
        """The one episode whose pictures the file has from end to end. A gif drops repeats, too."""
        if len(rivals := self._rivals(rendered)) != 1 or not self._moves:
            return None
        (found,) = rivals
        known, margin = found.thumbnails[: found.renders], found.renders // self._frames + 1
        if len(known) < found.renders or not self._shows(found):
            return None
        own = self._nearest[found]
        ends = (own[0], known[:margin]), (own[-1], known[-margin:])
        has_ends = all(not all(thumbnails.differ(end, t) for t in near) for end, near in ends)
        return found if has_ends else None

    def _from_observations(self, rendered: list[RecentEpisode]) -> RecentEpisode | None:
        """With no sign that it was filmed, an episode has to be the very last one to end."""
        found = max(self._recent, key=lambda each: each.ended_time, default=None)
        if not (found and found.end and found.has_pictures and self._has_length_of(found)):
            return None
        if found.is_taken:
            return None
        observed = [
            e for e in self._recent if e.has_pictures and e.episode.length + 1 >= self._frames
        ]
        rivals = [each for each in {*rendered, *observed} - {found} if not each.is_taken]
        if any(self._is_rather(rival, found) for rival in rivals):
            return None
        return found

    def _is_rather(self, rival: RecentEpisode, found: RecentEpisode) -> bool:
        """Whether the file is as likely to show `rival` as the observations of `found`."""
        last, theirs = self._samples[-1], rival.last_observation
        if rival.thumbnails:
            theirs = thumbnails.nearest(last, rival.thumbnails)
        ours = found.last_observation
        if ours is None or theirs is None:
            is_ours = ours is not None and not thumbnails.differ(last, ours) and self._moves
            return self._fits(rival) and not is_ours
        if self._fits(rival):
            return not thumbnails.is_rather(last, ours, theirs)
        return thumbnails.is_rather(last, theirs, ours)

    def _has_length_of(self, recent: RecentEpisode) -> bool:
        """A frame for each step, with or without the reset's."""
        return self._frames - 1 <= recent.episode.length <= self._frames + self._lossy

    def _fits(self, recent: RecentEpisode) -> bool:
        """It may also have rendered only now and then, as under a frame skip, but to its end."""
        is_all_rendered = 0 <= recent.renders - self._frames <= self._lossy
        reaches_end = recent.episode.length - recent.rendered_at <= recent.widest_gap
        return self._has_length_of(recent) or (is_all_rendered and reaches_end)

    @cached_property
    def _samples(self) -> list[Thumbnail]:
        """Of a few frames. An env may render twice a step, so a long file gives early ones."""
        last = min(self._frames, MOST_THUMBNAILS // 2) - 1
        indices = {last * n // (_SAMPLED_FRAMES - 1) for n in range(_SAMPLED_FRAMES)}
        return thumbnails.read(self._path, sorted(indices))

    @cached_property
    def _nearest(self) -> dict[RecentEpisode, list[Thumbnail]]:
        """For each episode, what it rendered that is most like each sample."""
        return {
            recent: [thumbnails.nearest(sample, known) for sample in self._samples]
            for recent in self._recent
            if (known := recent.thumbnails[: recent.renders])
        }

    @cached_property
    def _losses(self) -> dict[RecentEpisode, int]:
        """For each episode, how many samples are clearly another's."""
        columns = zip(*self._nearest.values(), strict=True)
        best = list(map(thumbnails.nearest, self._samples, columns))
        return {
            recent: sum(map(thumbnails.is_rather, self._samples, best, own))
            for recent, own in self._nearest.items()
        }

    @property
    def _moves(self) -> bool:
        return any(thumbnails.differ(sample, self._samples[0]) for sample in self._samples)

    def _is_ruled_out(self, recent: RecentEpisode) -> bool:
        """The codec's noise may lose the right episode a sample, but not many, or the most."""
        if (losses := self._losses.get(recent)) is None:
            return False
        return 3 * losses >= len(self._samples) or losses > min(self._losses.values())

    def _shows(self, recent: RecentEpisode) -> bool:
        own = self._nearest.get(recent)
        return bool(own and all(map(thumbnails.look_alike, self._samples, own)))
