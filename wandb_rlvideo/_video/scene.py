"""What a MuJoCo picture is made from: copying it out of a simulator, and into another."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from .._base.lazy_numpy import Array, np

# What `mjv_updateScene` reads. Names that a release of MuJoCo lacks are left out.
_LOOKS = """geom_type geom_group geom_dataid geom_matid geom_size geom_rgba site_type site_group
    site_matid site_size site_rgba tendon_group tendon_matid tendon_width tendon_rgba skin_rgba
    flex_rgba mat_* light_* cam_* vis.headlight.ambient vis.headlight.diffuse
    vis.headlight.specular vis.rgba.fog vis.rgba.haze"""
# Poses, and not only `qpos`: envs such as Meta-World's write their goal straight into them.
_STATE = """qpos qvel act ctrl mocap_pos mocap_quat eq_active xfrc_applied sensordata xpos xquat
    xmat xipos ximat xiquat xanchor xaxis subtree_com geom_x* site_x* cam_x* light_x* ten_length
    ten_wrapadr ten_wrapnum wrap_obj wrap_xpos flexvert_xpos"""
# These are too large to compare at each frame, so only some of their numbers are.
_ASSETS = "tex_data tex_rgb hfield_data mesh_vert"
_SAMPLES = 2048

View = dict[str, Any]  # as `view` makes it. "cameras" may name others to look through.


def lower_quality(model: Any) -> None:
    """A GL context reads these settings when it is made.

    Reflections stay: Hopper's light casts no shadow, so they alone show its height over the floor.
    """
    quality = model.vis.quality
    quality.offsamples = 0
    quality.shadowsize = min(quality.shadowsize, 1024)
    quality.numslices, quality.numstacks = min(quality.numslices, 16), min(quality.numstacks, 8)


class Model(NamedTuple):
    binary: bytes  # in MuJoCo's MJB format
    looks: list[str]  # the names of its arrays in `Scene.looks`,
    state: list[str]  # and those of the data's in `Scene.state`


@dataclass(slots=True)
class Scene:
    """One frame, not yet drawn."""

    model: Model | None  # None if it is that of the camera's previous scene
    view: View
    looks: bytes
    state: bytes
    time: float


def view(
    size: tuple[int, int],
    camera: Any,
    options: Any,
    effects: Any = None,
    pictures: tuple[str, ...] = (),
) -> View:
    """From an MjvCamera, an MjvOption and a scene's flags. `pictures` are "rgb" and "depth"."""
    return {
        "size": [int(side) for side in size],
        "camera": _members(camera),
        "options": _members(options),
        "effects": None if effects is None else effects.tolist(),
        "pictures": list(pictures),
    }


def camera_names(model: Any) -> list[str]:
    """By id. One that has no name has an empty one."""
    return [model.camera(number).name for number in range(model.ncam)]


def _members(struct: Any) -> dict[str, Any]:
    values = ((name, getattr(struct, name)) for name in _public_names(struct.__class__))
    return {name: each.tolist() if hasattr(each, "tolist") else each for name, each in values}


@functools.cache
def _public_names(cls: Any) -> list[str]:
    return [name for name in dir(cls) if not name.startswith("_")]


class SceneCamera:
    """It copies the whole model once for each episode, and again if that is replaced."""

    def __init__(self) -> None:
        self.forget_model()

    def forget_model(self) -> None:
        self._model = self._data = None
        self._assets_digest: int | None = None
        self._looks: dict[str, Array] = {}
        self._state: dict[str, Array] = {}
        self._samples: list[Array] = []

    def take(self, model: Any, data: Any, view: View) -> Scene:
        if model is not self._model or data is not self._data:
            self._model, self._data, self._assets_digest = model, data, None
            self._looks, self._state = _arrays(model, _LOOKS), _arrays(data, _STATE)
            assets = (each.reshape(-1) for each in _arrays(model, _ASSETS).values())
            self._samples = [each[:: len(each) // _SAMPLES | 1] for each in assets]
        copy, digest = None, xxh3_64_intdigest(b"".join(each.tobytes() for each in self._samples))
        if digest != self._assets_digest:
            mujoco = sys.modules["mujoco"]
            mujoco.mj_saveModel(model, None, binary := np.empty(mujoco.mj_sizeModel(model), "u1"))
            copy = Model(binary.tobytes(), list(self._looks), list(self._state))
            self._assets_digest = digest
        return Scene(copy, view, _joined(self._looks), _joined(self._state), data.time)


def digest_of(model: Any, data: Any) -> int:
    """Equal for two simulators that would give the same picture."""
    poses = _arrays(data, "geom_xpos geom_xmat site_xpos cam_xpos light_xpos")
    return xxh3_64_intdigest(_joined(_arrays(model, f"{_LOOKS} {_ASSETS}") | poses))


def restore(owner: object, names: list[str], joined: bytes) -> None:
    """Write a scene's `looks` into a model, or its `state` into the data."""
    start = 0
    for name in names:
        array = attrgetter(name)(owner)
        array[...] = np.frombuffer(joined, array.dtype, array.size, start).reshape(array.shape)
        start += array.nbytes


def _arrays(owner: Any, patterns: str) -> dict[str, Array]:
    found = ((name, attrgetter(name)(owner)) for name in _names(owner.__class__, patterns))
    return {name: each for name, each in found if isinstance(each, np.ndarray) and each.size}


@functools.cache
def _names(cls: Any, patterns: str) -> list[str]:
    exact = [name for name in patterns.split() if hasattr(cls, name.partition(".")[0])]
    prefixes = tuple(name[:-1] for name in patterns.split() if name.endswith("*"))
    return exact + [name for name in _public_names(cls) if name.startswith(prefixes)]


def _joined(arrays: dict[str, Any]) -> bytes:
    return b"".join(arrays.values())
