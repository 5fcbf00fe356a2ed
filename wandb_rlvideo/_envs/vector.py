"""The adapter for vector envs that step all their sub-envs together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from .._video.frames import to_array
from .adapter import Adapter, can_render, observation_in, render
from .lane import Lane
from .layers import Env, attribute, is_a, layers
from .probed_lane import ProbedLane
from .sub_envs import SubEnv, sub_envs
from .taps import Taps

_LAST_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")


def unwrap(env: Env) -> Env:
    """The vector env beneath all wrappers."""
    found = [layer for layer in layers(env) if attribute(layer, "num_envs") is not None]
    return found[-1]


class VectorAdapter(Adapter):
    """Gymnasium's and gym's vector envs, and SB3's and baselines' VecEnvs, such as procgen."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.base = unwrap(env)
        self.num_envs = int(attribute(env, "num_envs"))
        if is_a(env, "VecEnv"):
            self.step_method = "step_wait"
        self._sub_envs = sub_envs(self.base)
        self._autoreset = self._autoreset_mode()
        self._resets_next: set[int] = set()
        self._raw_rewards: Any = None
        self._render_all: Callable[[], Any] = self._draw
        self._taps = Taps()
        self._tap_base()

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        observations, mask = observation_in(result), options.get("reset_mask")
        for index, row in self._rows(result):
            if mask is None or mask[index]:
                self._resets_next.discard(index)
                self.lanes[index].reset(row_of(observations, row))

    def on_step(self, result: Any) -> None:
        rewards = result[1] if self._raw_rewards is None else self._raw_rewards
        for index, row in self._rows(result):
            lane, observation = self.lanes[index], row_of(result[0], row)
            if index in self._resets_next:
                self._resets_next.discard(index)
                lane.reset(observation)
            elif result[2][row] or (len(result) == 5 and result[3][row]):
                self._on_done(index, row, observation, rewards[row], result)
            else:
                lane.step(observation, rewards[row], False, False, None)

    def can_render(self) -> bool:
        if self._sub_envs:
            return all(self._sub_envs[index].run(can_render) for index in self.lanes)
        if self._procgen():
            return "rgb" in self._procgen().get_info()[0]
        return bool(attribute(self.env, "render_mode") == "rgb_array")

    def render(self, index: int) -> Any:
        pictures = self._render_all()
        one_for_all = not isinstance(pictures, tuple | list) and to_array(pictures).ndim < 4
        return pictures if one_for_all else pictures[index]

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

    def close(self) -> None:
        super().close()
        self._taps.remove()
        self._raw_rewards = None

    def reopen(self) -> None:
        super().reopen()
        self._tap_base()

    def _on_done(self, index: int, row: int, observation: Any, reward: Any, result: Any) -> None:
        lane, info = self.lanes[index], info_of(result[-1], row)
        last = next((info[key] for key in _LAST_OBSERVATION_KEYS if key in info), None)
        if len(result) == 5:
            terminated, truncated = result[2][row], result[3][row]
        else:
            truncated = bool(info.get("TimeLimit.truncated"))
            terminated = not truncated
        if self._autoreset == "SameStep":
            info = info.get("final_info") or info
            lane.step_and_reset(last, reward, terminated, truncated, info, observation)
        else:
            lane.step(observation, reward, terminated, truncated, info)
            if self._autoreset == "NextStep":
                self._resets_next.add(index)

    def _draw(self) -> Any:
        if self._procgen():
            return [info["rgb"] for info in self._procgen().get_info()]
        return self.env.get_images() if is_a(self.env, "VecEnv") else render(self.env)

    def _rows(self, result: Any) -> Iterable[tuple[int, int]]:
        """The followed sub-envs that `result` speaks of, each with its row there."""
        return zip(self.lanes, self.lanes, strict=True)

    def _autoreset_mode(self) -> str:
        # The attribute first: some versions share one metadata dict between vector envs.
        mode = attribute(self.env, "autoreset_mode") or super()._metadata().get("autoreset_mode")
        if mode is not None and is_a(self.base, "VectorEnv"):
            return str(getattr(mode, "value", mode))
        # From Gymnasium 1.0 on, a VectorEnv is no longer an Env, and resets at the next step.
        is_modern = is_a(self.base, "VectorEnv") and not is_a(self.base, "Env")
        return "NextStep" if is_modern else "SameStep"

    def _metadata(self) -> Mapping[str, Any]:
        if self._sub_envs:
            return self._sub_envs[0].run(attribute, "metadata") or {}
        return super()._metadata()

    def _new_lane(self, index: int, replay: bool) -> Lane:
        if self._sub_envs:
            return ProbedLane(self._sub_envs[index], replay)
        return super()._new_lane(index, replay)

    def _tap_base(self) -> None:
        if self._sub_envs is None and self.base is not self.env:
            waits = hasattr(self.base.__class__, "step_wait") and not is_a(self.base, "VectorEnv")
            self._taps.add(self.base, "step_wait" if waits else "step", self._note_rewards)

    def _note_rewards(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Keep the rewards from before a wrapper such as VecNormalize changes them."""
        result = step(*args, **kwargs)
        self._raw_rewards = to_array(result[1]).copy()
        return result

    def _procgen(self) -> Any:
        return self.base.env if is_a(self.base, "ToBaselinesVecEnv") else None


def row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, np.ndarray):  # first, since asking about Mapping is slow
        return batch[row]
    if isinstance(batch, Mapping):
        return {key: row_of(value, row) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(value, row) for value in batch)
    return batch[row]


def info_of(infos: Any, row: int) -> Mapping[str, Any]:
    """One sub-env's info, from a list of dicts or from a dict of arrays with `_key` masks."""
    if not isinstance(infos, Mapping):
        return infos[row] or {}
    info = {}
    for key in (*_LAST_OBSERVATION_KEYS, "final_info", "is_success", "TimeLimit.truncated"):
        if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][row]):
            value = infos[key]
            is_batch_of_infos = key == "final_info" and isinstance(value, Mapping)
            info[key] = info_of(value, row) if is_batch_of_infos else row_of(value, row)
    return info
