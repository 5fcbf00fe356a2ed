"""What the APIs of vector envs have in common, also where their batches lie on a GPU."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, ClassVar

from .._base.lazy_numpy import np
from .._base.messages import say_once
from .._recorder.episode import InfoView
from .._recorder.infos import SUCCESS_KEYS, success_in
from .._recorder.step import StepListener
from .._video.frames import to_array
from .adapter import Adapter
from .intercept import Interceptions, Method
from .layers import Env, attribute, is_a, layers, wrapped
from .probe import NUMBERS_ONLY, Follow
from .render_modes import ARRAY_MODES, can_render, has_render, may_render
from .rendering import render
from .results import info_in, observation_in
from .sub_envs import SubEnv, WorkerEnv
from .tracker import EpisodeTracker, ProbedTracker

_LAST_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")


def unwrap(env: Env) -> Env:
    """The vector env beneath all wrappers."""
    found = [layer for layer in layers(env) if attribute(layer, "num_envs") is not None]
    return found[-1] if found else env


class VectorAdapter(Adapter):
    """Wrappers of one API may lie around an env of another, so the base can match too."""

    reset_methods: ClassVar[tuple[str, ...]] = ("reset", "reset_wait")
    counted_methods: ClassVar[tuple[str, ...]] = ("step_async", "step")
    result_methods: ClassVar[tuple[str, ...]] = ("step_wait", "step")
    resets_itself = True
    find_base = staticmethod(unwrap)

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.num_envs = int(attribute(env, "num_envs") or self.batch_size(env))
        self._base = weakref.ref(self.find_base(env))
        self._sub_envs = self._find_sub_envs()
        self.has_workers = any(isinstance(each, WorkerEnv) for each in self._sub_envs)
        self.has_one_viewport = not self._sub_envs
        self._autoreset = self._autoreset_mode()
        self._resets_next: set[int] = set()
        self._raw_rewards: Any = None
        self._render_all: Callable[[], Any] = self._draw
        self._interceptions = Interceptions()

    @property
    def base(self) -> Env:
        return self._base()

    @classmethod
    def matches(cls, env: Env) -> bool:
        is_single = is_a(wrapped(env)[-1], "Env")  # which may have a vector env inside
        return super().matches(env) or (not is_single and super().matches(unwrap(env)))

    @classmethod
    def heard_methods(cls, env: Env) -> Sequence[str]:
        """The libraries' own `step` does no more than call `step_async` and `step_wait`."""
        step = getattr(getattr(env.__class__, "step", None), "__qualname__", "")
        is_stock = step in ("VecEnv.step", "VectorEnv.step") and hasattr(env.__class__, "step_wait")
        return [name for name in cls.result_methods if not (is_stock and name == "step")]

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        observations, mask = observation_in(result), options.get("reset_mask")
        for index, row in self._rows(result):
            if mask is None or mask[index]:
                self._resets_next.discard(index)
                self.trackers[index].reset(row_of(observations, row), info_of(info_in(result), row))

    def is_idle(self) -> bool:
        return not self._resets_next and super().is_idle()

    def is_quiet(self, result: Any) -> bool:
        infos, failing = result[-1], []
        for row, tracker in self.trackers.items():
            if result[2][row] or (len(result) == 5 and result[3][row]):
                return False
            info = infos[row] if isinstance(infos, (list, tuple)) and len(infos) > row else infos
            has_flag = isinstance(info, dict) and ("success" in info or "is_success" in info)
            if has_flag and (is_success := success_in(info_of(infos, row))) is not None:
                if is_success:
                    return False
                failing.append(tracker)
        for tracker in failing:
            tracker.verdicts += 1
        return True

    def on_step(self, result: Any) -> None:
        rewards = result[1] if self._raw_rewards is None else self._raw_rewards
        for index, row in self._rows(result):
            tracker, observation = self.trackers[index], row_of(result[0], row)
            if index in self._resets_next:
                self._resets_next.discard(index)
                tracker.ignore_action()
                tracker.reset(observation, info_of(result[-1], row))
            elif result[2][row] or (len(result) == 5 and result[3][row]):
                self._on_done(index, row, observation, rewards[row], result)
            else:
                tracker.hear(info_of(result[-1], row), rewards[row])
                tracker.step(observation, rewards[row])

    def can_render(self, indices: Sequence[int]) -> bool:
        if self._sub_envs:
            return all(self._sub_envs[index].run(can_render) for index in indices)
        is_set = attribute(self.env, "render_mode") in ARRAY_MODES.keys() - {"rgb_array_list"}
        return is_set and self._has_pictures()

    def may_render(self, indices: Sequence[int]) -> bool:
        if self._sub_envs:
            return all(self._sub_envs[index].run(may_render) for index in indices)
        return may_render(self.base)

    def render(self, index: int) -> object:
        if self._sub_envs:
            return self._sub_envs[index].run(render)
        pictures = self._render_all()
        if (view := view_of(pictures, index)) is pictures and len(self.trackers) > 1:
            say_once(
                "one viewport",
                "env_index names several sub-envs, but the env draws one picture for all of them, "
                "so that is what each clip shows.",
            )
        return view

    @contextmanager
    def one_render(self) -> Iterator[None]:
        self._render_all = cache(self._draw)
        try:
            yield
        finally:
            self._render_all = self._draw

    def sub_env(self, index: int) -> SubEnv | None:
        return self._sub_envs[index] if self._sub_envs else None

    def observation_space(self) -> Any:
        return attribute(self.env, "single_observation_space") or super().observation_space()

    def follow(self, index: int, listener: StepListener, follow: Follow = NUMBERS_ONLY) -> None:
        if not self.trackers:
            self._listen_beneath()
        super().follow(index, listener, follow)

    def close(self) -> None:
        super().close()
        self._interceptions.remove()
        self._raw_rewards = None

    def reopen(self) -> None:
        super().reopen()
        self._listen_beneath()

    def _on_done(
        self, index: int, row: int, observation: object, reward: object, result: Any
    ) -> None:
        tracker = self.trackers[index]
        info = info_of(result[-1], row)
        last = next((info[key] for key in _LAST_OBSERVATION_KEYS if key in info), None)
        if len(result) == 5:
            terminated, truncated = result[2][row], result[3][row]
        else:
            truncated = bool(info.get("TimeLimit.truncated"))
            terminated = not truncated
        # Whatever it declares, an env that hands over its last observation has reset already.
        if self._autoreset == "SameStep" or (last is not None and not self._sub_envs):
            tracker.hear(info := info.get("final_info") or info, reward)
            tracker.step_and_reset(last, reward, (terminated, truncated, info), observation)
        else:
            tracker.hear(info, reward)
            tracker.step(observation, reward, (terminated, truncated, info))
            if self._autoreset == "NextStep":
                self._resets_next.add(index)

    def _draw(self) -> Any:
        return render(self.env)

    def _has_pictures(self) -> bool:
        return has_render(self.env)

    def _rows(self, result: Any) -> Iterable[tuple[int, int]]:
        """The followed sub-envs that `result` speaks of, each with its row there."""
        return zip(self.trackers, self.trackers, strict=True)

    def _rows_of(self, indices: Iterable[int]) -> list[tuple[int, int]]:
        """For a result that has a row for each of `indices`."""
        rows = {int(index): row for row, index in enumerate(indices)}
        return [(index, rows[index]) for index in self.trackers if index in rows]

    def _annotate_rows(self, given: Mapping[str, object], indices: Sequence[int]) -> None:
        """For batches that have a row for each of `indices`."""
        for index, row in self._rows_of(indices):
            self.trackers[index].annotate(given, row, len(indices))

    def _autoreset_mode(self) -> str:
        """A value of Gymnasium's AutoresetMode."""
        return "SameStep"

    def _find_sub_envs(self) -> list[SubEnv]:
        """Empty if they are not Python envs within reach."""
        return []

    def _metadata(self) -> Mapping[str, Any]:
        if self._sub_envs:
            return self._sub_envs[0].run(attribute, "metadata") or {}
        return self._viewer._metadata() if self._viewer else super()._metadata()

    def _new_tracker(self, index: int, listener: StepListener, follow: Follow) -> EpisodeTracker:
        if self._sub_envs:
            return ProbedTracker(listener, self._sub_envs[index], follow)
        return super()._new_tracker(index, listener, follow)

    def _listen_beneath(self) -> None:
        if not self._sub_envs and self.base is not self.env:
            for name in ("step", "step_wait"):  # either may call the other
                if hasattr(self.base.__class__, name):
                    self._interceptions.add(self.base, name, self._note_rewards)

    def _note_rewards(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        """Keep the rewards from before a wrapper such as VecNormalize changes them."""
        result = step(*args, **kwargs)
        rewards = to_array(result[1])
        are_vectors = rewards.size > len(rewards)  # which a wrapper may make numbers of
        self._raw_rewards = None if are_vectors else rewards.copy()
        return result


def view_of(pictures: Any, row: int) -> Any:
    """One sub-env's share of a batch of pictures. What shows them all is returned as it is."""
    if not _is_batch(pictures):
        return pictures
    if isinstance(pictures, Mapping):
        return {name: view_of(camera, row) for name, camera in pictures.items()}
    return pictures[row]


def _is_batch(pictures: Any) -> bool:
    if isinstance(pictures, Mapping):
        return any(map(_is_batch, pictures.values()))
    return isinstance(pictures, tuple | list) or len(getattr(pictures, "shape", ())) == 4


def row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(value, row) for key, value in batch.items()}
    if isinstance(batch, tuple) and not (batch and isinstance(batch[0], str)):  # as Text's is
        return tuple(row_of(value, row) for value in batch)
    return batch if isinstance(batch, str) else batch[row]


def info_of(infos: Any, row: int) -> Mapping[str, Any]:
    """One sub-env's info, from a list of dicts or from a dict of arrays with `_key` masks."""
    if isinstance(infos, Mapping):
        return _InfoRow(infos, row)
    has_row = isinstance(infos, list | tuple | np.ndarray) and len(infos) > row
    return (infos[row] or {}) if has_row else {}


class _InfoRow(InfoView):
    """Values stay on their device until they are read. Some of its keys may have none."""

    def __init__(self, infos: Mapping[str, Any], row: int) -> None:
        self._infos, self._row = infos, row

    def __getitem__(self, key: str) -> Any:
        infos, row = self._infos, self._row
        if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][row]):
            if isinstance(infos[key], Mapping) and key not in _LAST_OBSERVATION_KEYS:
                return _InfoRow(infos[key], row)
            with suppress(TypeError, IndexError):  # it is a value of the whole batch
                return row_of(infos[key], row)
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if not str(key).startswith("_"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def pick(batch: Any, rows: Sequence[int]) -> Any:
    """The `rows` of one number for each sub-env, or of one for all. They stay on their device."""
    batch = to_array(batch) if isinstance(batch, list | tuple) else batch
    if not getattr(batch, "ndim", 0):
        return np.full(len(rows), to_array(batch))
    batch = batch.detach() if hasattr(batch, "detach") else batch
    return batch.reshape(len(batch))[np.array(rows) if rows[1:] else slice(rows[0], rows[0] + 1)]


def success_column(infos: Any, rows: Sequence[int], size: int) -> list[Any]:
    """For `fetch`: the success flags of these `rows`, if `infos` has one for each sub-env."""
    batches = (infos.get(key, None) for key in SUCCESS_KEYS)
    flags = [each for each in batches if math.prod(getattr(each, "shape", (0,))) == size]
    return [pick(each.reshape(size), rows) for each in flags[:1]]


def fetch(columns: Sequence[Any]) -> list[tuple[float, ...]]:
    """The rows of what `pick` gave, in one transfer."""
    remote = [column for column in columns if not isinstance(column, np.ndarray)]
    fetched = iter(_library(remote[0]).stack(remote).tolist() if remote else ())
    lists = (c.tolist() if isinstance(c, np.ndarray) else next(fetched) for c in columns)
    return list(zip(*lists, strict=True))


def _library(array: Any) -> Any:
    return sys.modules["torch"] if hasattr(array, "detach") else array.__array_namespace__()
