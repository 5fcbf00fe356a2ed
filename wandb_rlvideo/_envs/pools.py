"""The adapter for envpool and ale-py's AtariVectorEnv."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._video.frames import to_array
from .layers import is_a
from .vector import VectorAdapter, row_of


class PoolAdapter(VectorAdapter):
    """In async mode, a result covers only the sub-envs that its info names."""

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self._resets_next.update(self.lanes if options.get("reset_mask") is None else ())
        if result is not None:  # None: `async_reset`, whose observations come with later steps
            super().on_reset(result, options)

    def on_step(self, result: Any) -> None:
        info = result[-1]
        if not (isinstance(info, Mapping) and "terminated" in info and "reward" in info):
            super().on_step(result)
            return
        # envpool's Atari: the info has the raw reward, and tells a lost life from a lost game.
        for index, row in self._rows(result):
            lane, observation = self.lanes[index], row_of(result[0], row)
            if info["elapsed_step"][row] == 0:
                lane.reset(observation)
            elif info["elapsed_step"][row] == lane.tally.length:  # the pause after a lost life
                lane.tally.add(info["reward"][row])
            else:
                truncated = result[3][row] if len(result) == 5 else False
                lane.step(
                    observation, info["reward"][row], info["terminated"][row], truncated, None
                )

    def batch_size(self) -> int:
        config = getattr(self.base, "config", {})
        return int(config.get("batch_size") or getattr(self.base, "batch_size", self.num_envs))

    def render(self, index: int) -> Any:
        return self.base.render(env_ids=[index])[0]

    def _rows(self, result: Any) -> Iterable[tuple[int, int]]:
        info = result[-1] if isinstance(result, tuple) else None
        if not isinstance(info, Mapping) or "env_id" not in info:
            return super()._rows(result)
        rows = {index: row for row, index in enumerate(to_array(info["env_id"]).tolist())}
        return [(index, rows[index]) for index in self.lanes if index in rows]

    def _autoreset_mode(self) -> str:
        return "NextStep" if is_a(self.base, "EnvPoolMixin") else super()._autoreset_mode()
