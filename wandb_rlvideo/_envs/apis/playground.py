"""MuJoCo Playground's wrapper for rsl-rl, which holds the states of a jitted env."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ..._video import scene
from ..batched_mujoco import World
from ..layers import Env, attribute, beneath_proxies, is_a, wrapped
from ..simulators import Shows, through
from .batched import BatchedAdapter

_SIZE = (320, 240)  # that of its own `render`


class PlaygroundAdapter(BatchedAdapter):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._worlds: dict[int, World] = {}
        self._models, axes = attribute(env, "_mjx_model_v"), attribute(env, "_in_axes")
        self._randomised = [
            n for n, axis in getattr(axes, "__dict__", {}).items() if type(axis) is int
        ]

    @staticmethod
    def find_base(env: Env) -> Env:
        return beneath_proxies(wrapped(env)[-1])

    @classmethod
    def matches(cls, env: Env) -> bool:
        has_states = "env_state" in getattr(cls.find_base(env), "__dict__", ())
        return has_states and is_a(attribute(env, "mj_model"), "MjModel") and super().matches(env)

    def shows(self, indices: Sequence[int]) -> Shows | None:
        return "states"

    def cameras(self, index: int) -> list[str]:
        return scene.camera_names(attribute(self.env, "mj_model"))

    def scene(self, index: int) -> object:
        if index not in self._worlds:
            self._worlds[index] = World(attribute(self.env, "mj_model"), index, _view)
        return self._worlds[index].scene(self.base.env_state.data, self._models, self._randomised)

    def _episode_lengths(self) -> Any:
        return None if self.base.env_state is None else self.base.env_state.info.get("steps")


def _view(model: Any) -> Any:
    """Through a camera that tracks a body if there is one, since a robot leaves the free camera."""
    mujoco = sys.modules["mujoco"]
    modes = int(mujoco.mjtCamLight.mjCAMLIGHT_TRACK), int(mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM)
    tracking = (number for number, mode in enumerate(model.cam_mode) if mode in modes)
    mujoco.mjv_defaultFreeCamera(model, camera := mujoco.MjvCamera())
    return through(scene.view(_SIZE, camera, mujoco.MjvOption()), next(tracking, -1))
