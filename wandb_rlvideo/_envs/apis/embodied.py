"""The envs of DreamerV3's own library. They have no reset, and `step` gives one dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._recorder.infos import success_in
from ..adapter import Adapter
from ..layers import Env, attribute


class EmbodiedAdapter(Adapter):
    description = "an env of DreamerV3"
    base_classes = ("embodied.core.base:Env", "embodied.core.wrappers:Wrapper")
    reset_methods = ()
    is_heard_in_place = resets_itself = can_join = can_skip = True

    @classmethod
    def matches(cls, env: Env) -> bool:
        has_spaces = hasattr(env.__class__, "step") and attribute(env, "act_space") is not None
        return has_spaces and "is_first" in (attribute(env, "obs_space") or ())

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        pass

    def is_quiet(self, result: Any) -> bool:
        return not (result["is_first"] or result["is_last"] or success_in(result))

    def on_step(self, result: Any) -> None:
        if result["is_first"]:
            self.trackers[0].ignore_action()
            self.trackers[0].reset(result)
        else:
            ending = result["is_terminal"], not result["is_terminal"], result
            self.trackers[0].hear(result, result["reward"])
            self.trackers[0].step(result, result["reward"], ending if result["is_last"] else None)

    def observation_space(self) -> Any:
        return attribute(self.env, "obs_space")
