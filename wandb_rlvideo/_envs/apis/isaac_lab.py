"""Isaac Lab 2 and 3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..layers import Env, attribute, is_a
from ..render_modes import layer_that_answers
from .batched import BatchedAdapter

_WARM_UP_RENDERS = 4  # its renderer gives black pictures at first


class IsaacLabAdapter(BatchedAdapter):
    """In version 3, `render()` gives nothing, and a visualizer of the simulation draws."""

    ends_process = "Isaac Sim"

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._renders_left = _WARM_UP_RENDERS

    @classmethod
    def matches(cls, env: Env) -> bool:
        base = cls.find_base(env)
        is_declared = attribute(base, "is_vector_env") or is_a(base, "isaaclab.DirectMARLEnv")
        return is_a(base, "Env") and bool(is_declared) and super().matches(env)

    def can_render(self, indices: Sequence[int]) -> bool:
        return self._visualizer() is not None or (
            super().can_render(indices) and not self._is_blind()
        )

    def render_advice(self) -> str:
        if self._has_visualizers():
            return "Start it with a visualizer that can capture, as with --viz kit"
        return "Start it with --enable_cameras" if self._is_blind() else super().render_advice()

    def _draw(self) -> Any:
        picture = self._capture()
        while self._renders_left and hasattr(picture, "any") and not picture.any():
            self._renders_left -= 1
            picture = self._capture()
        self._renders_left = 0
        return picture

    def _capture(self) -> Any:
        if (visualizer := self._visualizer()) is None:
            return super()._draw()
        if not (simulation := self.base.sim).is_rendering:  # so the picture's poses are stale
            simulation.forward()
        return visualizer.render_rgb_array()

    def _has_visualizers(self) -> bool:
        return hasattr(attribute(self.base, "sim"), "visualizers")

    def _visualizer(self) -> Any:
        found = self.base.sim.visualizers if self._has_visualizers() else ()
        return next((each for each in found if layer_that_answers(each, "render_rgb_array")), None)

    def _is_blind(self) -> bool:
        """Version 2's simulation has a mode of its own, which is under 1 if it can't render."""
        mode = getattr(attribute(self.base, "sim"), "render_mode", None)
        return bool(getattr(mode, "value", 1) < 1)
