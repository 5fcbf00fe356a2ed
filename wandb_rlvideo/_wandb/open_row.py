"""Writing into the history row that a run has open, which we share with the user's script.

Under one name the last write wins, and nothing can be taken back. So a clip is held until the
script is about to close the row. By then we know the script's names, and ours make way for them.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Mapping, Set
from numbers import Real
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .._base import forks
from .._base.messages import count, option, say_once
from .._step.rule import DEFAULT_NAME
from .._store.clip import Clip
from . import runs
from .settling import Settler

if TYPE_CHECKING:
    from wandb import Video

open_rows: WeakKeyDictionary[runs.Run, OpenRow] = forks.emptied_after_fork(WeakKeyDictionary())
_rows: WeakKeyDictionary[runs.Run, ScriptsRows] = forks.emptied_after_fork(WeakKeyDictionary())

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
        "iteration": clip.iteration,
        "success_once": None if clip.success_once is None else int(clip.success_once),
        **clip.info,
        "clip_id": clip.id,
        "global_step": clip.global_step,
        "episode": clip.episode,
        "env_index": clip.env_index,
        "episode_return": clip.episode_return,
        "episode_length": clip.episode_length,
        "is_success": None if clip.is_success is None else int(clip.is_success),
    }
    groups = {
        "episode_return": clip.agent_returns,
        "reward": clip.reward_terms,
        "label": clip.labels,
    }
    for group, members in groups.items():
        for name, value in (members or {}).items():
            values[f"{group}/{name.replace('*', '_')}"] = value  # wandb reads * as a glob
    return {name: value for name, value in values.items() if value is not None}


class OurData(dict[str, object]):
    """Data that we log, as opposed to the script."""


class ScriptsRows:
    """How far a run's history has come, by the calls of `log` that we have heard."""

    def __init__(self, passes_step: bool) -> None:
        self.step: Any = 0  # never ahead of wandb's own count
        self.calls = 0  # the script's
        self.is_open = False  # whether the script has values in the open row
        # Then a row of ours would raise the step that a resume starts from, past the script's next.
        self.passes_step = passes_step

    def hear(self, data: object, step: Any, commit: bool | None) -> None:
        is_scripts, has_step = not isinstance(data, OurData), isinstance(step, Real)
        self.calls += is_scripts
        self.passes_step |= is_scripts and has_step and not runs.syncs_tensorboard()
        if has_step and step < self.step:  # wandb drops it
            return
        commits = _commits(step, commit)
        self.step = (step if has_step else self.step) + commits
        self.is_open = (self.is_open or is_scripts) and not commits


def _commits(step: object, commit: bool | None) -> bool:
    return bool(commit or (step is None and commit is None))


def rows_of(run: runs.Run) -> ScriptsRows:
    if run not in _rows:
        passes_step = runs.was_given_a_step(run) and not runs.syncs_tensorboard()
        _rows.setdefault(run, ScriptsRows(passes_step))
    return _rows[run]


def ids_in_summary(values: Iterable[object]) -> set[str]:
    """Those of the clips that a run has in its summary, for want of a row."""
    lists = (value for value in values if isinstance(value, list))
    each = (numbers for value in lists for numbers in value if isinstance(numbers, Mapping))
    return {str(numbers["clip_id"]) for numbers in each if "clip_id" in numbers}


class OpenRow:
    def __init__(
        self, run: runs.Run, settler: Settler, earlier_names: Collection[str] = ()
    ) -> None:
        """`earlier_names` are those of earlier rows, for a run whose summary lacks them."""
        self.written = 0  # clips
        self.has_no_script = False  # then each clip gets a row of its own, once its step is in
        self.has_let_rows_by = False  # as a clip does that waits for its step
        self._run, self._settler, self._lock = run, settler, threading.RLock()
        self.rows = rows_of(run)
        self._scripts_names: set[str] = set()
        self._earlier_names = set(earlier_names)  # from before we listened: the script's, or ours
        self._has_read_summary = False
        self._shown: object = None  # what we put in the summary last
        self._defined: set[str] = set()
        self._held: dict[str, tuple[Clip, Video | None]] = {}  # by `Clip.key`
        # Each with its name in the run.
        self._last_written: dict[str, tuple[Clip, Video | None, str]] = {}
        self._extra: dict[str, list[tuple[Clip, Video | None]]] = {}  # those that will get no row
        open_rows[run] = self
        runs.before_each_summary_update(run, _hear_summary)

    def summary(self, name: str) -> object:
        """A round trip to wandb. The summary changes only when a row closes."""
        return self._run.summary.get(name)  # type: ignore[no-untyped-call]

    def show_in_summary(self, key: str, value: object, part: str | None = None) -> None:
        """As the key's video, or else as its `part`."""
        if not self._has_read_summary:
            summary, is_resumed = runs.whole_summary(self._run), runs.is_resumed(self._run)
            ours = {name for name, each in summary.items() if is_resumed and _is_shown_clip(each)}
            self._earlier_names |= summary.keys() - ours
            self._has_read_summary = True
        self._shown, key = value, self._name_of(key)
        self._run.summary[self._name_of_part(key, part) if part else key] = value

    def hear_summary(self, name: str, value: object) -> None:
        if value is not self._shown:
            self._scripts_names.add(name)

    def last_step(self) -> object:
        """That of the last row to have closed, also before a resume. It is a round trip too."""
        if isinstance(step := self.summary("_step"), int):
            with self._lock:
                self.rows.step = max(self.rows.step, step + 1)
        return step

    def hold(self, clip: Clip, video: Video | None) -> None:
        """With no `video`, the row gets only the clip's numbers."""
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

    def write(self, *, now: bool = True, step: int | None = None) -> None:
        """Write the clips whose step is in, or all `now`. After Ctrl-C, this can be repeated."""
        with self._lock:
            if self.rows.passes_step and not self.rows.is_open and step is None:
                return
            for key, (stored, video) in list(self._held.items()):
                if (clip := self._settler.take(stored, now=now)) is None:
                    self.has_let_rows_by = True
                    continue
                self._write(clip, video, step)
                del self._held[key]
                self.written += 1

    def close(self) -> None:
        self.write()
        self._run.log(OurData(), commit=True)

    def set_aside(self) -> None:
        """The clips that are held will get no row."""
        with self._lock:
            while self._held:
                key, (stored, video) = self._held.popitem()
                clip = self._settler.take(stored, now=True) or stored
                self._extra.setdefault(key, []).append((clip, video))

    def write_extra(self) -> None:
        """Put those in the summary, under a name that no other start of this run has used."""
        for key, pairs in list(self._extra.items()):
            suffix = f"_{pairs[0][0].id}" if runs.settings(self._run).resume else ""
            if numbers := [metadata(clip) for clip, video in pairs if video is None]:
                self._run.summary[f"{key}/numbers{suffix}"] = numbers
            if clips := [(clip, video) for clip, video in pairs if video is not None]:
                self._write_list(f"{self._name_of(key)}/extra{suffix}", clips)
            self.written += len(self._extra.pop(key))

    def _write_list(self, name: str, clips: list[tuple[Clip, Video]]) -> None:
        videos = [runs.captioned(video, clip.caption) for clip, video in clips]
        self._run.summary[name] = runs.as_one_value(self._run, videos)
        self._run.summary[f"{name}/numbers"] = [metadata(clip) for clip, _ in clips]
        say_once(
            ("extra", name),
            f"the script has no row left for {count(len(clips), 'clip')}, so see {name!r} in "
            "the run's summary. It passes step=, and a resume would drop its rows behind ours.",
        )

    def hear(self, data: Mapping[str, object], step: Any, commit: bool | None) -> None:
        """Call before each `log`, on its thread."""
        with self._lock:
            try:
                if not isinstance(data, OurData):
                    self._make_way(data.keys())
                    self._join_row(step, commit)
            finally:
                self.rows.hear(data, step, commit)

    def _make_way(self, names: Set[str]) -> None:
        if new_names := names - self._scripts_names:
            self._scripts_names |= new_names
            for key in new_names & self._last_written.keys():
                self._rescue(key)

    def _join_row(self, step: Any, commit: bool | None) -> None:
        """Only one that the script closes with this call, and that has values of its own."""
        has_step, rows = isinstance(step, Real), self.rows
        if not self._held or (has_step and step < rows.step):
            return
        if has_step and step > rows.step and rows.is_open:
            self.write(now=False)
        elif _commits(step, commit):
            rows.is_open = True
            self.write(now=False, step=step if has_step else None)

    def _rescue(self, key: str) -> None:
        """The script has turned out to log `key`, and may be about to replace our clip."""
        with self._lock:
            clip, video, name = self._last_written[key]
            if video is not None and self.summary(f"{name}/clip_id") != clip.id:
                stale = {f"{name}/{each}" for each in metadata(clip)} - self._scripts_names
                self._run.log(OurData(dict.fromkeys(stale)), commit=False)
                self._write(clip, video)

    def _write(self, clip: Clip, video: Video | None, step: int | None = None) -> None:
        key, values = clip.key if video is None else self._name_of(clip.key), metadata(clip)
        names = {each: self._name_of_part(key, each) for each in values}
        self._define_metrics(key, names, () if video is None else _VIDEO_FIELDS)
        row = OurData({} if video is None else {key: runs.captioned(video, clip.caption)})
        row.update({names[each]: value for each, value in values.items()})
        if self.has_no_script and clip.global_step is not None:
            row[DEFAULT_NAME] = clip.global_step  # the axis of its curves
        self._run.log(row, step=step, commit=self.has_no_script)
        self._last_written[clip.key] = clip, video, key

    def _name_of(self, key: str) -> str:
        return self._unless_scripts(key, *possible_keys(key))

    def _name_of_part(self, key: str, part: str) -> str:
        return self._unless_scripts(key, f"{key}/{part}", f"{key}/clip_{part}")

    def _unless_scripts(self, key: str, name: str, other: str) -> str:
        earlier = self._earlier_names
        made_way = other in earlier or f"{other}/clip_id" in earlier
        was_scripts = name in earlier and (made_way or f"{key}/clip_id" not in earlier)
        if not (was_scripts or name in self._scripts_names):
            return name
        say_once(
            ("shared name", name.partition("/")[0]),
            f"the script logs {name!r} itself, so ours is logged as {other!r}. To keep clips "
            f"apart from your own values, pass another {option('key=')}.",
        )
        return other

    def _define_metrics(self, key: str, names: dict[str, str], of_video: Iterable[str]) -> None:
        # By exact name, so that no "*" rule of the user's applies to our keys. Such a rule would
        # have wandb make up a value for the user's step metric, even for the fields of a video.
        axis, fields = names.get("global_step"), {f"{key}.{each}" for each in of_video}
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
    if row := open_rows.get(run):
        row.hear_summary(name, value)
