"""The videos that the script gives its run itself, which the run is not to get from us too.

The script's rows are never changed, and ours can't be taken back. So a clip that the script may be
about to log waits for a while. docs/monitor.md states the rule.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from .._base.messages import option, say_once
from .._step.counts import Tally
from .._store.format import ClipRecord
from .._store.store import Entry

PATIENCE_SECONDS = 30.0


class Share(Enum):
    """What the run gets of a clip."""

    ALL = auto()
    NUMBERS = auto()  # it has the script's own video
    NOTHING = auto()  # it gets the script's file, with the same numbers


@dataclass
class Arrival:
    """A clip that has reached the publisher."""

    entry: Entry
    logs: int  # how often the script had logged by then
    steps: Tally | None = None  # the envs' counts, once the script has logged again
    time: float = field(default_factory=time.monotonic)


class ScriptsVideos:
    def __init__(self) -> None:
        self.logged: set[str] = set()  # SHA-256 digests, as wandb takes them
        self.caught: set[str] = set()  # those of the files that became clips in this process
        self.being_read: set[str] = set()  # ids of drafts that may show an episode that we filmed
        # By the id of a clip that we filmed:
        self.rendered_too: dict[str, bool] = {}  # False if the script only has its observations
        self._replaced: dict[str, tuple[Share, int, str]] = {}
        self._sent: dict[str, float] = {}  # when each file arrived that we have logged, by digest
        self._lateness = 0.0  # the longest that the script has taken to log one of those

    def hear(self, digest: str) -> None:
        """The script is logging a video."""
        self.logged.add(digest)
        if (arrived := self._sent.pop(digest, None)) is not None:
            self._lateness = max(self._lateness, time.monotonic() - arrived)
            say_once(
                "logged late",
                "the script has logged one of its video files after we had, so the run has it "
                "twice. Later files wait longer for the script. To leave them to it altogether, "
                f"pass {option('exclude=')} a path glob.",
            )

    def replace(self, clip_ids: Iterable[str], length: int, share: Share, digest: str) -> None:
        """A video of the script's shows the first `length` steps of these clips' episode."""
        self._replaced.update(dict.fromkeys(clip_ids, (share, length, digest)))

    def digest_for(self, record: ClipRecord) -> str | None:
        """That of the script's video, for a clip of which the run does not get all."""
        replaced = self._replaced.get(record.clip.id)
        return replaced[2] if replaced else record.original

    def is_decided(self, arrival: Arrival, logs: int, steps: Tally) -> bool:
        """Call now and then. `logs` and `steps` tell how far the script has come."""
        record = arrival.entry.record
        is_rendered = self.rendered_too.get(record.clip.id)
        if self._share(arrival) is not Share.ALL or (is_rendered is None and not record.original):
            return True
        if self.being_read and not record.original:
            return False
        if arrival.steps is None and logs != arrival.logs:
            arrival.steps = steps
        has_moved_on = arrival.steps not in (None, steps) and not (is_rendered or self._lateness)
        patience = max(PATIENCE_SECONDS, 2 * self._lateness)
        return has_moved_on or time.monotonic() > arrival.time + patience

    def take(self, arrival: Arrival) -> Share:
        share, record = self._share(arrival), arrival.entry.record
        self.rendered_too.pop(record.clip.id, None)
        if share is Share.ALL and record.original:
            self._sent[record.original] = arrival.time
        elif share is Share.NUMBERS:
            key = record.clip.key
            say_once(share, f"the script logs a video itself, so {key!r} gets only its numbers.")
        elif share is Share.NOTHING:
            say_once(
                share, "the script saves an episode that we filmed, so we log its video alone."
            )
        return share

    def _share(self, arrival: Arrival) -> Share:
        record = arrival.entry.record
        if record.replaced or record.original in self.logged:
            return Share.NUMBERS
        share, length, _ = self._replaced.get(record.clip.id, (Share.ALL, 0, ""))
        is_all_shown = (record.clip.episode_length or (record.clip.frames or 0) - 1) <= length
        return share if is_all_shown else Share.ALL
