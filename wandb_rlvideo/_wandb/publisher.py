"""Giving a run its clips, one for each key and history row.

Closing a row would move the user's steps, and a second clip under the same key would replace the
first. So each clip joins the open row, and the next one waits until that row has closed.
"""

from __future__ import annotations

import io
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from operator import itemgetter
from typing import TYPE_CHECKING

from .._base import signal_file
from .._base.messages import count, guard, option, say_once
from .._step.rule import StepRule
from .._store.clip import Clip, new_clip_id
from .._store.store import Entry
from . import listening, runs
from .open_row import OpenRow, ScriptsRows, open_rows
from .scripts_videos import Arrival, ScriptsVideos, Share
from .settling import Settler
from .side_files import SideRecord, SideWriter

if TYPE_CHECKING:
    from wandb import Video

_PILE = 3
_ADVISED_FILES = 1000
# wandb reads TensorBoard files for the first time after 10 s, and then every 5 s.
_TENSORBOARD_FIRST_SECONDS, _TENSORBOARD_LATER_SECONDS = 10.5, 5.5


@dataclass
class _Key:
    undecided: dict[str, Arrival] = field(default_factory=dict)  # the script may yet log these
    waiting: deque[tuple[Entry, Video | None]] = field(default_factory=deque)
    claiming: str | None = None  # the id of the clip that we last began to claim
    claimed: Entry | None = None
    is_open: bool = False  # whether the open row may have a clip of this key
    opened: str = ""  # when it got there, as a clip id
    opened_after: object = None  # the step of the last closed row at that time


class Publisher:
    """Not thread-safe. Its calls are round trips to wandb: keep them off the training thread.

    Wherever Ctrl-C interrupts a method, calling it again carries on with no clip lost or doubled.
    """

    def __init__(
        self,
        run: runs.Run,
        on_claim: Callable[[Entry], None] = lambda _: None,
        earlier_names: Collection[str] = (),
        settler: Settler | None = None,
        scripts_videos: ScriptsVideos | None = None,
    ) -> None:
        listening.start()
        self._scripts_videos = scripts_videos or ScriptsVideos()
        self._settler = settler or Settler(StepRule(), runs.reference(run), has_publisher=True)
        self._run, self._on_claim = run, on_claim
        self.row = OpenRow(run, self._settler, earlier_names)
        self._reference = runs.reference(run)
        self.side_files = SideWriter(self._upload)
        self._settler.on_settled = self.side_files.settle
        self._keys: dict[str, _Key] = {}
        self._files = 0
        self._side_names: set[str] = set()
        self._started = time.monotonic()
        self._is_draining = False

    @property
    def logged(self) -> int:
        return self.row.written

    @property
    def waiting(self) -> int:
        return sum(len(key.waiting) for key in list(self._keys.values()))

    @property
    def rows(self) -> ScriptsRows:
        return self.row.rows

    def accept(self, entry: Entry, *, now: bool = False) -> None:
        """`now`, here and below: without waiting to see whether the script logs it itself."""
        self._settler.add(entry)
        key, arrival = self._keys.setdefault(entry.clip.key, _Key()), Arrival(entry, self._logs())
        if now or (not key.undecided and self._is_decided(arrival)):
            self._queue(key, entry, self._scripts_videos.take(arrival))
        else:
            key.undecided.setdefault(entry.clip.id, arrival)

    def decide(self, *, now: bool) -> None:
        """Queue the clips that the script has had its time to log, in their order."""
        for key in self._keys.values():
            decided = [(id_, self._is_decided(each) or now) for id_, each in key.undecided.items()]
            for clip_id, _ in takewhile(itemgetter(1), decided):
                with guard("handing a clip to its run"):  # it is tried again
                    arrival = key.undecided[clip_id]
                    if entry := arrival.entry.reread():  # a corrected step has renamed its file
                        self._queue(key, entry, self._scripts_videos.take(arrival))
                    del key.undecided[clip_id]

    def count_files(self, number: int) -> None:
        self._files += number
        if self._files > _ADVISED_FILES:
            say_once(
                ("many files", self._reference.path),
                f"this run has passed the {_ADVISED_FILES:,} files that W&B advises, and its "
                "pages may load slowly. Clips are still logged. Film less often, or pass "
                f"{option('keep=')}.",
            )

    def advance(self) -> None:
        """Log whatever can be logged without moving the user's steps."""
        for name, key in self._keys.items():
            if self.row.has_no_script:
                self._give_rows(key, name)
                continue
            sent = False
            while key.waiting and self._may_send(name, key):
                key.opened_after = self.row.last_step()
                self._send(key)
                sent = True
            # Rows from TensorBoard and from other processes close without our hearing of it.
            if self.row.holds(name) and (
                runs.syncs_tensorboard() or self.row.summary("_step") != key.opened_after
            ):
                self.row.write(now=False)
            # The row that closed put an older clip in the summary.
            if sent and key.waiting and (newest := key.waiting[-1][1]):
                self.row.show_in_summary(name, newest)
            if len(key.waiting) >= _PILE and not (self.row.has_let_rows_by or self._is_draining):
                self._mention_pile(name, key)

    def send_open_row(self) -> None:
        """At finish: close the script's last row, with the clips that are ready for it."""
        if self.rows.is_open:
            self._is_draining = True
            self.decide(now=not self._scripts_videos.being_read)
            self.advance()
        if self.rows.is_open:
            self._close_row()
        self.side_files.write(now=True)
        if self._reference.offline:
            runs.write_out(self._run)

    def drain(self) -> None:
        """At finish, log the rest: a row for each, or none if the script passes `step=`."""
        self._is_draining = True
        self.decide(now=True)
        self.advance()
        self.row.write()
        if self.waiting and runs.syncs_tensorboard():
            self._await_tensorboard()
            self.advance()
        make_room = self.row.set_aside if self.rows.passes_step else self._close_row
        while self.waiting:
            make_room()
            for key in self._keys.values():
                if key.waiting:
                    self._send(key)
        if self.rows.passes_step:
            self.row.set_aside()
        self.row.write()
        self.row.write_extra()
        self._settler.save(at_end=True)
        self.side_files.write(now=True)

    def close(self) -> None:
        """Stop listening to the run, and give back the clips that it has not taken."""
        open_rows.pop(self._run, None)
        for name, key in self._keys.items():
            if key.claimed and self.row.holds(name):
                with suppress(OSError):
                    key.claimed.release()

    def _give_rows(self, key: _Key, name: str) -> None:
        while key.waiting or self.row.holds(name):
            if not self.row.holds(name):
                self._send(key)
            self.row.write(now=self._is_draining)
            if self.row.holds(name):
                return

    def _logs(self) -> int:
        return self.rows.calls + self._settler.rule.heard  # which has TensorBoard's too

    def _is_decided(self, arrival: Arrival) -> bool:
        steps = self._settler.rule.counts.read()
        return self._scripts_videos.is_decided(arrival, self._logs(), steps)

    def _queue(self, key: _Key, entry: Entry, share: Share) -> None:
        """Give the run its copy of the video, show that in the summary, and queue the clip."""
        clip, video = entry.clip, None
        if share is Share.ALL:
            self.row.show_in_summary(clip.key, video := self._video(clip))
            self.count_files(1)
        else:
            entry = entry.mark_replaced(self._scripts_videos.digest_for(entry.record))
        with guard("giving the run a clip's record"):
            record = entry.record.for_run(self._reference)
            digest = None if video is None else runs.digest_of(video)
            side = SideRecord(record, digest, not self._settler.is_pending(clip))
            self.side_files.add(side, signal_file.read_bytes(clip.path))
        if share is Share.NOTHING:
            self._settler.take(clip, now=True)
            if claimed := entry.claim(self._reference):
                self._on_claim(claimed)
        elif not key.waiting or key.waiting[-1][0].clip.id != clip.id:
            key.waiting.append((entry, video))

    def _upload(self, name: str, data: bytes) -> None:
        runs.upload(self._run, name, data)
        if name not in self._side_names:
            self._side_names.add(name)
            self.count_files(1)
            if self._reference.offline:  # or a kill could leave the log without it, or its config
                runs.write_out(self._run)

    def _video(self, clip: Clip) -> Video:
        import wandb

        source: str | io.BytesIO = str(clip.path)
        if getattr(runs.settings(self._run), "allow_media_symlink", False):
            source = io.BytesIO(clip.path.read_bytes())  # a link would break when we prune
        video = wandb.Video(source, caption=clip.caption or None, format="mp4")
        runs.mark_as_ours(video)
        video.bind_to_run(self._run, clip.key, "summary")  # which gives it its `media_name`
        return video

    def _may_send(self, name: str, key: _Key) -> bool:
        entry, _ = key.waiting[0]
        if key.claiming == entry.clip.id:  # Ctrl-C came between
            return True
        may_wait = self._gets_own_row(entry) and not self._is_draining
        if may_wait and self._settler.awaits_its_metric(entry.clip):
            return False
        key.is_open = key.is_open and not self.row.has_closed_on(name)
        if key.is_open and self._gets_own_row(entry):
            self._close_row()
        return not key.is_open

    def _send(self, key: _Key) -> None:
        entry, video = key.waiting[0]
        is_retry, key.claiming = key.claiming == entry.clip.id, entry.clip.id
        key.claimed = entry.claim(self._reference)
        # Without its record, the clip was either taken by another process or deleted with the
        # store. In the second case the run's copy is the last one, so it is logged.
        is_ours = key.claimed or is_retry or not entry.clip.path.exists()
        if is_ours:
            key.is_open, key.opened = True, new_clip_id()
            self.row.hold(entry.clip, video)
        key.waiting.popleft()
        if is_ours and self._gets_own_row(entry):
            self._close_row()
        if key.claimed:
            self._on_claim(key.claimed)

    def _gets_own_row(self, entry: Entry) -> bool:
        if entry.record.commit and self.rows.passes_step:
            say_once(
                "commit",
                f"{option('commit=True')} is ignored, since the script passes step= to log(), and "
                "wandb would drop its rows behind ours. Clips join the script's rows.",
            )
        return entry.record.commit and not (self.rows.passes_step or self.row.has_no_script)

    def _close_row(self) -> None:
        self.row.close()
        for key in self._keys.values():
            key.is_open = False

    def _mention_pile(self, name: str, key: _Key) -> None:
        if runs.syncs_tensorboard() and time.monotonic() - self._started < 30:
            return  # its rows are on their way
        advice = f" To log each at once, in a row of its own, pass {option('commit=True')}."
        # A burst from an encoder that has caught up is no sign of a silent script.
        newer_than_row = key.waiting[-_PILE][0].clip.id > key.opened
        if newer_than_row or (self.logged <= 1 and self.row.summary("_step") is None):
            say_once(
                "pile",
                f"{count(len(key.waiting), 'clip')} under {name!r} are waiting for the script to "
                "log something, since a history row holds one clip. They will all be logged at "
                f"finish.{'' if self.rows.passes_step else advice}",
            )

    def _await_tensorboard(self) -> None:
        """Let the script's last TensorBoard rows in first, so that ours don't displace them."""
        before = self.row.summary("_step")
        seconds = _TENSORBOARD_FIRST_SECONDS if before is None else _TENSORBOARD_LATER_SECONDS
        give_up = time.monotonic() + seconds
        latest = before
        while time.monotonic() < give_up:
            time.sleep(0.25)
            previous, latest = latest, self.row.summary("_step")
            if before != latest == previous:
                return
