"""mjlab, which is drawn from its states, through the camera of its viewer."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ..._video import scene
from ..batched_mujoco import World
from ..layers import Env, is_a
from ..simulators import Shows
from .batched import BatchedAdapter

_ENV = "mjlab.envs.manager_based_rl_env:ManagerBasedRlEnv"


class MjlabAdapter(BatchedAdapter):
    class_names = ("mjlab.ManagerBasedRlEnv",)
    base_classes, monitored_resets = (_ENV,), (f"{_ENV}.reset",)

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._worlds: dict[int, World] = {}

    @classmethod
    def matches(cls, env: Env) -> bool:
        return is_a(cls.find_base(env), *cls.class_names) and super().matches(env)

    def can_render(self, indices: Sequence[int]) -> bool:
        return bool(self.base.render_mode == "rgb_array")  # it makes its renderer only then

    def shows(self, indices: Sequence[int]) -> Shows | None:
        is_own = not type(self.base).render.__module__.startswith("mjlab.")
        return None if is_own and self.can_render(indices) else "states"

    def cameras(self, index: int) -> list[str]:
        return scene.camera_names(self.base.sim.mj_model)

    def scene(self, index: int) -> object:
        simulation = self.base.sim
        if index not in self._worlds:
            self._worlds[index] = World(simulation.mj_model, index, self._view)
        randomised = getattr(simulation, "expanded_fields", ())
        return self._worlds[index].scene(simulation.data, simulation.model, randomised)

    def _view(self, model: Any) -> Any:
        mujoco, viewer = sys.modules["mujoco"], self.base.cfg.viewer
        camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
        for name in ("lookat", "distance", "elevation", "azimuth"):
            setattr(camera, name, getattr(viewer, name))
        if (body := self._tracked_body(viewer)) is not None:
            camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, body
        options.geomgroup = getattr(viewer, "geom_group", options.geomgroup)
        options.sitegroup = getattr(viewer, "site_group", options.sitegroup)
        model.stat.extent = max(4.0, 1.5 * viewer.distance)  # it sets the reach of shadows
        model.vis.global_.fovy = viewer.fovy or model.vis.global_.fovy
        model.light_castshadow[:] &= viewer.enable_shadows
        model.mat_reflectance[:] *= viewer.enable_reflections
        return scene.view((viewer.width, viewer.height), camera, options)

    def _tracked_body(self, viewer: Any) -> int | None:
        """Left to choose, we track the robot, which may stand far from the world's origin."""
        kind, entities = viewer.origin_type.name, self.base.scene.entities
        moving = (name for name, each in entities.items() if not each.is_fixed_base)
        name = viewer.entity_name or next(moving if kind == "AUTO" else iter(entities), None)
        if kind == "WORLD" or name is None:
            return None
        entity = entities[name]
        if kind == "ASSET_BODY":
            return int(entity.indexing.bodies[entity.body_names.index(viewer.body_name)].id)
        return int(entity.indexing.root_body_id)
