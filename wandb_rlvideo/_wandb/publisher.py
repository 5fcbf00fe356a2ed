"""The only code that logs to wandb.

A run has one open history row, which it shares with the user's script. Closing that row would
move the user's steps, and a second clip under the same key would replace the first. So each clip
joins the open row, and the next one waits until the run's summary shows that the row has closed.
"""

from __future__ import annotations

import io
import time
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._messages import count, say_once
from .._store.clip import Clip, new_clip_id
from .._store.store import Entry
from . import runs

if TYPE_CHECKING:
    from wandb import Video

_PILE = 3
# wandb reads TensorBoard files for the first time after 10 s, and then every 5 s.
_TENSORBOARD_FIRST_SECONDS, _TENSORBOARD_LATER_SECONDS = 10.5, 5.5


@dataclass
class _Key:
    waiting: deque[tuple[Entry, Video]] = field(default_factory=deque)
    open_clip_id: str | None = None  # the clip in the open row
    opened: str = ""  # when it got there, as a clip id


class Publisher:
    """Not thread-safe. Its calls are round trips to wandb: keep them off the training thread."""

    def __init__(self, run: runs.Run) -> None:
        self.logged = 0
        self._run = run
        self._reference = runs.reference(run)
        self._keys: dict[str, _Key] = {}
        self._defined: set[str] = set()
        self._started = time.monotonic()

    @property
    def waiting(self) -> int:
        return sum(len(key.waiting) for key in self._keys.values())

    def accept(self, entry: Entry) -> None:
        """Queue a clip, and put it in the summary, which gives the run its copy of the file."""
        clip, video = entry.clip, self._video(entry.clip)
        self._define_metrics(clip)
        self._run.summary[clip.key] = video
        self._keys.setdefault(clip.key, _Key()).waiting.append((entry, video))

    def upload_file(self, clip: Clip) -> None:
        """Send the video of a clip whose row the run has, under the name that the row gives."""
        self._video(clip).bind_to_run(self._run, clip.key, "summary")

    def advance(self) -> None:
        """Log whatever can be logged without moving the user's steps."""
        for name, key in self._keys.items():
            sent = False
            while key.waiting and self._may_send(name, key):
                self._send(key)
                sent = True
            if sent and key.waiting:  # the row that closed put an older clip in the summary
                self._run.summary[name] = key.waiting[-1][1]
            if len(key.waiting) >= _PILE:
                self._mention_pile(name, key)

    def drain(self) -> int:
        """At finish, log the rest, a row for each. Returns how many rows that closed."""
        self.advance()
        if self.waiting and runs.syncs_tensorboard():
            self._await_tensorboard()
            self.advance()
        rows = 0
        while self.waiting:
            self._run.log({}, commit=True)
            rows += 1
            for key in self._keys.values():
                if key.waiting:
                    self._send(key)
        return rows

    def _video(self, clip: Clip) -> Video:
        import wandb

        source: str | io.BytesIO = str(clip.path)
        if getattr(runs.settings(self._run), "allow_media_symlink", False):
            source = io.BytesIO(clip.path.read_bytes())  # a link would break when we prune
        return wandb.Video(source, caption=clip.caption or None, format="mp4")

    def _summary(self, name: str) -> object:
        return self._run.summary.get(name)  # type: ignore[no-untyped-call]

    def _may_send(self, name: str, key: _Key) -> bool:
        if key.open_clip_id and self._summary(f"{name}/clip_id") == key.open_clip_id:
            key.open_clip_id = None
        if key.open_clip_id and key.waiting[0][0].record.commit:
            self._run.log({}, commit=True)
            key.open_clip_id = None
        return key.open_clip_id is None

    def _send(self, key: _Key) -> None:
        entry, video = key.waiting[0]
        claimed = entry.claim(self._reference)
        # Without its record, the clip was either taken by another process or deleted with the
        # store. In the second case the run's copy is the last one, so it is logged.
        if claimed or not entry.clip.path.exists():
            clip, commit = entry.clip, entry.record.commit
            try:
                self._run.log({clip.key: video, **metadata(clip)}, commit=commit)
            except Exception:
                if claimed:
                    claimed.release()
                raise
            key.open_clip_id, key.opened = None if commit else clip.id, new_clip_id()
            self.logged += 1
        key.waiting.popleft()

    def _define_metrics(self, clip: Clip) -> None:
        # By exact name, so that no "*" rule of the user's applies to our keys.
        axis = f"{clip.key}/global_step"
        for name in sorted(metadata(clip).keys() - self._defined):
            if name.endswith("/clip_id"):
                self._run.define_metric(name, hidden=True)
            elif name == axis or clip.global_step is None:
                self._run.define_metric(name)
            else:
                self._run.define_metric(name, step_metric=axis, step_sync=False)
            self._defined.add(name)

    def _mention_pile(self, name: str, key: _Key) -> None:
        if runs.syncs_tensorboard() and time.monotonic() - self._started < 30:
            return  # its rows are on their way
        # A burst from an encoder that has caught up is no sign of a silent script.
        newer_than_row = key.waiting[-_PILE][0].clip.id > key.opened
        if newer_than_row or (self.logged == 1 and self._summary("_step") is None):
            say_once(
                "pile",
                f"{count(len(key.waiting), 'clip')} under {name!r} are waiting for the script to "
                "log something, since a history row holds one clip. They will all be logged at "
                "finish. To log each at once, in a row of its own, pass commit=True.",
            )

    def _await_tensorboard(self) -> None:
        """Let the script's last TensorBoard rows in first, so that ours don't displace them."""
        before = self._summary("_step")
        seconds = _TENSORBOARD_FIRST_SECONDS if before is None else _TENSORBOARD_LATER_SECONDS
        give_up = time.monotonic() + seconds
        latest = before
        while time.monotonic() < give_up:
            time.sleep(0.25)
            previous, latest = latest, self._summary("_step")
            if before != latest == previous:
                return


def metadata(clip: Clip) -> dict[str, object]:
    values: dict[str, object] = {
        "clip_id": clip.id,
        "global_step": clip.global_step,
        "episode": clip.episode,
        "env_index": clip.env_index,
        "episode_return": clip.episode_return,
        "episode_length": clip.episode_length,
    }
    for agent, value in (clip.agent_returns or {}).items():
        values[f"episode_return/{agent.replace('*', '_')}"] = value  # wandb reads * as a glob
    return {f"{clip.key}/{name}": value for name, value in values.items() if value is not None}
