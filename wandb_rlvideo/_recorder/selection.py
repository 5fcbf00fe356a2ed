"""`keep=`: which of the filmed clips reach the store."""

from __future__ import annotations

import math

from .episode import mean_return
from .open_clip import OpenClip
from .options import Keep


class Selection:
    def __init__(self, keep: Keep) -> None:
        self.ranks = keep in ("best", "worst")
        self.leader: OpenClip | None = None  # of this window of the schedule, so far
        self._keep = keep

    def offer(self, clip: OpenClip) -> bool:
        """Returns False if the `keep=` function rejected it."""
        if self.ranks:
            self._rank(clip)
            return True
        try:
            wanted = not callable(self._keep) or bool(self._keep(clip.describe()))
        except Exception as error:
            clip.lose("the keep= function", error)
            return True
        if wanted:
            clip.keep()
        else:
            clip.discard()
        return wanted

    def close_window(self) -> None:
        leader, self.leader = self.leader, None
        if leader:
            leader.keep()

    def _rank(self, clip: OpenClip) -> None:
        if self.leader and self._merit(clip) <= self._merit(self.leader):
            clip.discard()
            return
        if self.leader:
            self.leader.discard()
        clip.video.close()
        self.leader = clip

    def _merit(self, clip: OpenClip) -> float:
        score = mean_return(clip.episodes)
        if score is None or math.isnan(score):
            return -math.inf
        return score if self._keep == "best" else -score
