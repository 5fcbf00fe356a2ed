"""`frame_stride=`: which of a clip's pictures become frames. Pure."""

from __future__ import annotations

from .step import Step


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
