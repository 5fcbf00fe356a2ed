"""Writing into the history row that a run has open, which we share with the user's script.

Under one name the last write wins, and nothing can be taken back. So a clip is held until the
script is about to close the row. By then we know the script's names, and ours make way for them.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from .._axis.placing import Firmness
from .._messages import say_once
from .._process import process
from .._store.clip import Clip
from . import runs
from .settling import Settler

if TYPE_CHECKING:
    from wandb import Video

OWN_NAMES = frozenset(
    {"clip_id", "global_step", "episode", "env_index", "episode_return", "episode_length"}
)
_VIDEO_FIELDS = ("_type", "caption", "path", "sha256", "size")


def possible_keys(key: str) -> tuple[str, str]:
    """A clip is logged under the second if the script itself logs the first."""
    return key, f"{key}_clips"


def metadata(clip: Clip) -> dict[str, object]:
    """By name within the clip's key."""
    values: dict[str, object] = {
        **clip.info,
        "clip_id": clip.id,
        "global_step": clip.global_step,
        "episode": clip.episode,
        "env_index": clip.env_index,
        "episode_return": clip.episode_return,
        "episode_length": clip.episode_length,
        "is_success": None if clip.is_success is None else int(clip.is_success),
    }
    for agent, value in (clip.agent_returns or {}).items():
        values[f"episode_return/{agent.replace('*', '_')}"] = value  # wandb reads * as a glob
    return {name: value for name, value in values.items() if value is not None}


class OurData(dict[str, object]):
    """Data that we log, as opposed to the script."""


class OpenRow:
    def __init__(
        self, run: runs.Run, settler: Settler, earlier_names: Collection[str] = ()
    ) -> None:
        """`earlier_names` are those of earlier rows, for a run whose summary lacks them."""
        self.written = 0  # clips
        self.has_let_rows_by = False  # as a clip does that waits for its step
        self._run, self._settler, self._lock = run, settler, threading.RLock()
        self._step: Any = 0  # never ahead of wandb's own count
        self._scripts_names: set[str] = set()
        self._earlier_names = set(earlier_names)  # from before we listened: the script's, or ours
        self._has_read_summary = False
        self._shown: Video | None = None
        self._defined: set[str] = set()
        self._held: dict[str, tuple[Clip, Video]] = {}  # by `Clip.key`
        self._last_written: dict[str, tuple[Clip, Video, str]] = {}  # with its name in the run
        process.open_rows[run] = self
        runs.before_each_summary_update(run, _hear_summary)

    def summary(self, name: str) -> object:
        """A round trip to wandb. The summary changes only when a row closes."""
        return self._run.summary.get(name)  # type: ignore[no-untyped-call]

    def show_in_summary(self, key: str, video: Video) -> None:
        if not self._has_read_summary:
            summary, is_resumed = runs.whole_summary(self._run), runs.is_resumed(self._run)
            ours = {name for name, value in summary.items() if is_resumed and _is_shown_clip(value)}
            self._earlier_names |= summary.keys() - ours
            self._has_read_summary = True
        self._shown = video
        self._run.summary[self._name_of(key)] = video

    def hear_summary(self, name: str, value: object) -> None:
        if value is not self._shown:
            self._scripts_names.add(name)

    def hold(self, clip: Clip, video: Video) -> None:
        with self._lock:
            self._held[clip.key] = clip, video

    def holds(self, key: str) -> bool:
        return key in self._held

    def has_defined(self, name: str) -> bool:
        return name in self._defined

    def has_closed_on(self, key: str) -> bool:
        """Whether the row that the last clip of `key` went into has closed."""
        with self._lock:
            if key in self._held or key not in self._last_written:
                return key not in self._held
            clip, _, name = self._last_written[key]
        return self.summary(f"{name}/clip_id") == clip.id

    def write(self, least: Firmness = Firmness.UNSURE) -> None:
        """Write the clips whose step is that firm. After Ctrl-C, this can be repeated."""
        with self._lock:
            for key, (stored, video) in list(self._held.items()):
                if (clip := self._settler.take(stored, least)) is None:
                    self.has_let_rows_by |= least == Firmness.LIKELY
                    continue
                runs.set_caption(video, clip.caption)
                self._write(clip, video)
                del self._held[key]
                self.written += 1

    def close(self) -> None:
        self.write()
        self._run.log(OurData(), commit=True)

    def hear(self, data: Mapping[str, object], step: Any, commit: bool | None) -> None:
        """Call before each `log`, on its thread."""
        moves_on = isinstance(step, Real) and step > self._step
        commits = commit or (step is None and commit is None)
        self._step = (step if moves_on else self._step) + bool(commits)
        if isinstance(data, OurData):
            return
        if new_names := data.keys() - self._scripts_names:
            self._scripts_names |= new_names
            for key in new_names & self._last_written.keys():
                self._rescue(key)
        if self._held and (moves_on or commits):
            self.write(Firmness.LIKELY)

    def _rescue(self, key: str) -> None:
        """The script has turned out to log `key`, and may be about to replace our clip."""
        with self._lock:
            clip, video, name = self._last_written[key]
            if self.summary(f"{name}/clip_id") != clip.id:
                stale = {f"{name}/{each}" for each in metadata(clip)} - self._scripts_names
                self._run.log(OurData(dict.fromkeys(stale)), commit=False)
                self._write(clip, video)

    def _write(self, clip: Clip, video: Video) -> None:
        key, values = self._name_of(clip.key), metadata(clip)
        names = {
            each: self._unless_scripts(key, f"{key}/{each}", f"{key}/clip_{each}")
            for each in values
        }
        self._define_metrics(key, names)
        row = OurData({key: video} | {names[each]: value for each, value in values.items()})
        self._run.log(row, commit=False)
        self._last_written[clip.key] = clip, video, key

    def _name_of(self, key: str) -> str:
        return self._unless_scripts(key, *possible_keys(key))

    def _unless_scripts(self, key: str, name: str, other: str) -> str:
        earlier = self._earlier_names
        made_way = other in earlier or f"{other}/clip_id" in earlier
        was_scripts = name in earlier and (made_way or f"{key}/clip_id" not in earlier)
        if not (was_scripts or name in self._scripts_names):
            return name
        say_once(
            ("shared name", name.partition("/")[0]),
            f"the script logs {name!r} itself, so ours is logged as {other!r}. To keep clips "
            "apart from your own values, pass another key=.",
        )
        return other

    def _define_metrics(self, key: str, names: dict[str, str]) -> None:
        # By exact name, so that no "*" rule of the user's applies to our keys. Such a rule would
        # have wandb make up a value for the user's step metric, even for the fields of a video.
        axis, fields = names.get("global_step"), {f"{key}.{each}" for each in _VIDEO_FIELDS}
        for name in sorted({*fields, *names.values()} - self._defined):
            self._defined.add(name)
            if name == names["clip_id"]:
                self._run.define_metric(name, hidden=True)
            elif axis in (name, None) or name in fields:
                self._run.define_metric(name)
            else:
                self._run.define_metric(name, step_metric=axis, step_sync=False)


def _is_shown_clip(value: object) -> bool:
    """A killed job can leave a clip in the summary, and none of that clip's other names."""
    return isinstance(value, Mapping) and "_summary_" in str(value.get("path"))


def _hear_summary(run: runs.Run, name: str, value: object) -> None:
    if row := process.open_rows.get(run):
        row.hear_summary(name, value)
