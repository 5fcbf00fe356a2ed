"""Taking one env's scene from a simulator that steps a batch of a MuJoCo model on a device."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .._video.frames import to_array
from .._video.scene import Scene, SceneCamera, View

_STATE = ("qpos", "qvel", "mocap_pos", "mocap_quat")
# How the names begin of a model's arrays that show in a picture.
_VISIBLE = (
    *("qpos0", "body_", "site_", "mat_", "cam_", "light_", "tendon_rgba"),
    *(f"geom_{name}" for name in ("pos", "quat", "size", "rgba", "dataid", "matid")),
)


class World:
    """One env of the batch, posed in copies of the model and the data that are ours alone."""

    def __init__(self, model: Any, row: int, make_view: Callable[[Any], View]) -> None:
        """`make_view` is given the copy of the model, and may change it."""
        self._model, self._row = copy.copy(model), row
        self._view, self._camera = make_view(self._model), SceneCamera()
        self._data = sys.modules["mujoco"].MjData(self._model)
        # These shortcuts hold only for the places that parts had when the model was compiled.
        for name in ("body_sameframe", "geom_sameframe", "site_sameframe"):
            getattr(self._model, name)[:] = 0

    def scene(self, data: Any, models: Any, randomised: Iterable[str]) -> Scene:
        """`data` has a row for each env, and so have the `randomised` arrays of `models`."""
        self._copy(models, self._model, [n for n in randomised if n.startswith(_VISIBLE)])
        self._copy(data, self._data, _STATE)
        self._data.time = float(data.time[self._row])
        for stage in ("kinematics", "comPos", "camlight", "flex", "tendon"):
            getattr(sys.modules["mujoco"], f"mj_{stage}")(self._model, self._data)
        return self._camera.take(self._model, self._data, self._view)

    def _copy(self, batch: Any, own: Any, names: Iterable[str]) -> None:
        for name in names:
            array: Any = getattr(own, name, None)
            if array is not None and array.size:
                array[...] = to_array(getattr(batch, name)[self._row]).reshape(array.shape)
