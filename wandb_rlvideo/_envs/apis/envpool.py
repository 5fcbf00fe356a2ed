"""envpool and ale-py's AtariVectorEnv."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..._video.frames import to_array
from ..intercept import Method
from ..layers import Env, callers_in, is_a
from ..simulators import ATARI_FPS
from ..vector import VectorAdapter, info_of, row_of, unwrap
from .gymnasium_envs import autoreset_mode


class PoolAdapter(VectorAdapter):
    """In async mode, a result covers only the sub-envs that its info names."""

    description = "envpool, or ale-py's AtariVectorEnv"
    class_names = ("EnvPoolMixin", "AtariVectorEnv")
    base_classes = ("envpool.python.envpool:EnvPoolMixin",)
    reset_methods = (*VectorAdapter.reset_methods, "async_reset")
    counted_methods = (*VectorAdapter.counted_methods, "recv")
    result_methods = (*VectorAdapter.result_methods, "recv")
    monitored_resets = (
        "envpool.python.envpool:EnvPoolMixin.reset",
        "ale_py.vector_env:AtariVectorEnv.reset",
    )
    _answered: Sequence[int] = ()  # the sub-envs of the latest result, in its order

    @classmethod
    def batch_size(cls, env: Env) -> int:
        base = unwrap(env)
        size = getattr(base, "config", {}).get("batch_size") or getattr(base, "batch_size", None)
        return int(size or super().batch_size(env))

    @classmethod
    def stepping_methods(cls, env: Env, names: Sequence[str]) -> Sequence[str]:
        """A script calls either `step`, or `send` and `recv`."""
        return [*super().stepping_methods(env, names), *["recv"] * hasattr(env.__class__, "recv")]

    @staticmethod
    def count(advance: Callable[[int], None], size: int, step: Method, /, *a: Any, **k: Any) -> Any:
        """Its own `step` and `reset` call `recv`."""
        if not any(caller is a[0] for caller in callers_in(("step", "reset"))):
            advance(size)
        return step(*a, **k)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self._resets_next.update(self.trackers if options.get("reset_mask") is None else ())
        if result is not None:  # None: `async_reset`, whose observations come with later steps
            super().on_reset(result, options)

    def on_step(self, result: Any) -> None:
        info = result[-1]
        if not (isinstance(info, Mapping) and "terminated" in info and "reward" in info):
            super().on_step(result)
            return
        # envpool's Atari: the info has the raw reward, and tells a lost life from a lost game.
        for index, row in self._rows(result):
            tracker, observation = self.trackers[index], row_of(result[0], row)
            if info["elapsed_step"][row] == 0:
                tracker.ignore_action()
                tracker.reset(observation)
            elif info["elapsed_step"][row] == tracker.episode.length:  # the pause after a lost life
                tracker.ignore_action()
                tracker.add_reward(info["reward"][row])
            else:
                flags = info["terminated"][row], len(result) == 5 and result[3][row]
                ending = (*flags, info_of(info, row)) if any(flags) else None
                tracker.step(observation, info["reward"][row], ending)

    def annotate(self, given: Mapping[str, object]) -> None:
        self._annotate_rows(given, self._answered or range(self.num_envs))

    def render(self, index: int) -> object:
        return self.base.render(env_ids=[index])[0]

    def time_step(self, index: int) -> float | None:
        if is_a(self.base, "AtariVectorEnv"):  # it keeps its settings only in its spec
            skip = self.base.spec.kwargs.get("frameskip", 4) if self.base.spec else None
        else:
            skip = self.base.config["frame_skip"] if "noop_max" in self.base.config else None
        return skip and skip / ATARI_FPS

    def _rows(self, result: Any) -> Iterable[tuple[int, int]]:
        info = result[-1] if isinstance(result, tuple) else None
        if not isinstance(info, Mapping) or "env_id" not in info:
            return super()._rows(result)
        self._answered = answered = to_array(info["env_id"]).tolist()
        return self._rows_of(answered)

    def _autoreset_mode(self) -> str:
        is_envpool = is_a(self.base, "EnvPoolMixin")
        return "NextStep" if is_envpool else autoreset_mode(self.env, self.base)
