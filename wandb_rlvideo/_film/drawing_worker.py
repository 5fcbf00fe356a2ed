"""The drawing process."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import mujoco
import numpy as np

from .._base.messages import describe
from .._base.signal_file import REWARD
from .._video import helper
from .._video.cameras import Composer
from .._video.encoder import VideoFormat, encoding
from .._video.frames import Grid
from .._video.overlay import Readout
from .._video.scene import Model, Scene, View, lower_quality, restore
from .drawing import Job, NoOpenGL, Outcome
from .undrawn import Frame, read_frames

_IN_SOFTWARE = ("llvmpipe", "softpipe", "swrast", "swiftshader", "software", "basic render")
_MOST_GEOMS = 10_000  # besides the model's own


class Canvas:
    def __init__(self, copy: Model, size: list[int], is_draft: bool) -> None:
        self.copy, self.size = copy, size
        self._model = model = mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": copy.binary})
        model.vis.global_.offwidth, model.vis.global_.offheight = size
        if is_draft:
            lower_quality(model)
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, _MOST_GEOMS + model.ngeom + model.nsite)
        self._camera, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)

    def draw(self, scene: Scene) -> object:
        self._pose(scene)
        if not (cameras := scene.view.get("cameras")):
            return self._picture(scene.view)
        pictures = {}
        for camera in map(self._model.camera, cameras):
            self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera.id
            name = camera.name or f"camera {camera.id}"
            pictures[name] = self._picture(scene.view, self._is_upside_down(camera.id))
        return pictures

    def _is_upside_down(self, camera: int) -> bool:
        """As Meta-World's corner cameras are. One that moves may be so for a good reason."""
        is_still = self._model.body_weldid[self._model.cam_bodyid[camera]] == 0
        is_mocap = self._model.body_mocapid[self._model.cam_bodyid[camera]] >= 0
        top = self._data.cam_xmat[camera].reshape(3, 3)[2, 1]  # how far its top points upwards
        return bool(is_still and not is_mocap and top < -0.1)

    def _picture(self, view: View, is_turned: bool = False) -> object:
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, everything, self._scene
        )
        if view["effects"]:
            self._scene.flags[:] = view["effects"]
        (width, height), names = self.size, view["pictures"]
        rgb = np.empty((height, width, 3), np.uint8)
        depth = np.empty((height, width), np.float32) if "depth" in names else None
        area = mujoco.MjrRect(0, 0, width, height)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(area, self._scene, self._context)
        mujoco.mjr_readPixels(rgb, depth, area, self._context)
        pictures: dict[str, Any] = {"rgb": rgb, "depth": depth}
        upright = np.s_[:, ::-1] if is_turned else np.s_[::-1]  # OpenGL's first row is the lowest
        return {name: pictures[name][upright] for name in names} or rgb[upright]

    def _pose(self, scene: Scene) -> None:
        model, data, view = self._model, self._data, scene.view
        for struct, members in ((self._camera, view["camera"]), (self._options, view["options"])):
            for name, value in members.items():
                setattr(struct, name, value)
        restore(model, self.copy.looks, scene.looks)
        restore(data, self.copy.state, scene.state)
        if (self._options.flags > mujoco.MjvOption().flags).any():  # such as contacts and forces
            mujoco.mj_forward(model, data)
            restore(data, self.copy.state, scene.state)


class Painter:
    """It has a canvas for each tile of a grid."""

    def __init__(self, is_draft: bool) -> None:
        self._is_draft = is_draft
        self._canvases: dict[int, Canvas] = {}
        self._composer = Composer(enlarges=False)

    def picture(self, frame: Frame) -> object:
        if len(frame.scenes) == 1:
            return self._draw(0, frame.scenes[0])
        grid = None
        for index, scene in enumerate(frame.scenes):
            tile = self._composer.frame(self._draw(index, scene))
            grid = grid or Grid(len(frame.scenes), tile)
            grid.put(index, tile)
        return grid and grid.picture

    def _draw(self, index: int, scene: Scene) -> object:
        assert scene.model
        canvas, size = self._canvases.get(index), scene.view["size"]
        if canvas is None or canvas.copy is not scene.model or canvas.size != size:
            canvas = self._canvases[index] = Canvas(scene.model, size, self._is_draft)
        return canvas.draw(scene)


def open_gl() -> tuple[object, str]:
    """A context that is current, and the name of what draws in it."""
    try:
        (context := mujoco.GLContext(16, 16)).make_current()  # pictures go to buffers of their own
        mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
        from OpenGL import GL

        return context, GL.glGetString(GL.GL_RENDERER).decode()
    except Exception as error:
        raise NoOpenGL(describe(error)) from None


def chosen(job: Job, needs_spares: bool) -> Iterator[tuple[int, Frame, Readout | None]]:
    """The reward of a frame that is left out is shown on the next."""
    reward = None
    for index, frame in enumerate(read_frames(job.states)):
        signals = frame.signals or {}
        if REWARD in signals:
            signals[REWARD] = reward = (reward or 0.0) + signals[REWARD]
        if needs_spares or not frame.is_spare:
            arrays = {name: np.asarray(values) for name, values in signals.items()}
            lines = [(name, value) for name, value in frame.lines or ()]
            readout = Readout(lines, partial(dict, arrays), frame.labels, frame.terms)
            yield index, frame, readout if lines else None
            reward = None


def work(job: Job | None, beat: helper.Beat) -> Outcome | str:
    _context, renderer = open_gl()
    beat()
    in_software = any(word in renderer.lower() for word in _IN_SOFTWARE)
    if job is None:
        return f"{renderer}, {'in software' if in_software else 'on a GPU'}"
    fps, stride, needs_spares, is_draft, scale, most_bytes = job.settings
    needs_spares = not in_software if needs_spares is None else needs_spares
    painter, drawn = Painter(in_software if is_draft is None else is_draft), []
    form = VideoFormat(fps if needs_spares else fps / stride, scale, most_bytes)
    with encoding(job.video, form) as encoder:
        for index, frame, readout in chosen(job, needs_spares):
            if encoder.cut_at is not None or encoder.error:
                break
            encoder.write(painter.picture(frame), readout)
            drawn.append(index)
            beat()
    return Outcome(drawn[: encoder.cut_at], encoder.cut_at is not None, encoder.is_blank)


if __name__ == "__main__":
    helper.serve(work)
