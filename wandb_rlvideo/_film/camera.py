"""Where the frames of an env's clip come from. docs/filming.md states the rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from .._base.messages import describe, option, say_once
from .._envs import simulators
from .._envs.adapter import Adapter
from .._envs.pictures import PictureReader, picture_path, stacks_observations
from .._recorder.options import RecordOptions
from .._recorder.step import Step
from .._recorder.video import Camera, observing
from .._video.cameras import Composer
from .._video.frames import Grid
from .._video.scene import Model, Scene


class Source(NamedTuple):
    kind: Literal["states", "screen", "render", "observations"]
    camera: Camera
    hides_mujoco: bool = False  # whether there are states to fall back on


class NoPictures(ValueError):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause, advice)
        self.cause, self.advice = cause, advice

    def __str__(self) -> str:
        return (
            f"the env can't be filmed: {self.cause}. {self.advice}, or pass frames= a function "
            "that turns an observation into a picture."
        )


def source_for(adapter: Adapter, indices: Sequence[int], options: RecordOptions) -> Source:
    """Raises ValueError if the env can't supply the `frames` or the `camera`."""
    if callable(frames := options.frames):
        return Source("observations", observing(frames))
    sub_envs = [each for each in map(adapter.sub_env, indices) if each]
    if frames == "substeps" and not sub_envs:
        raise ValueError(
            'frames="substeps" needs Gymnasium, gym or dm_env envs within reach, and here the '
            f"steps are taken inside {adapter.description}"
        )
    viewer = adapter.viewer
    if options.cameras:
        for index in indices:
            _check_cameras(options.cameras, viewer.cameras(index))
        return Source("states", rendered)
    if frames in ("auto", "substeps") and (kind := viewer.shows(indices)):
        return Source(kind, rendered)
    can_render = frames != "obs" and viewer.can_render(indices)
    # A `render()` that promises no arrays may do anything, so an image observation goes first.
    if not can_render and frames in ("auto", "obs") and (observed := _observed(adapter)):
        return Source("observations", observed)
    if can_render or (frames != "obs" and viewer.may_render(indices)):
        beneath = {each.run(simulators.what_is_shown, True) for each in sub_envs}
        draw: Camera = _RenderedOrObserved(adapter) if frames == "auto" else rendered
        return Source("render", draw, frames != "render" and beneath == {"states"})
    if (space := adapter.observation_space()) is None:
        no_image = "it has no observation_space that would show an image"
    else:
        no_image = f"its observations hold no image ({space!s:.200})"
    cause = no_image if frames == "obs" else "it does not render to arrays"
    raise NoPictures(
        f"{cause}, and {no_image}" if frames == "auto" else cause, viewer.render_advice()
    )


def _check_cameras(wanted: Sequence[str | int], names: list[str] | None) -> None:
    if names is None:
        raise ValueError(
            f"{option('camera=')} chooses among the cameras of a MuJoCo model, and we can reach "
            "none in this env. To choose among its observations, pass frames= a function"
        )
    for camera in wanted:
        if camera not in (*filter(None, names), *range(len(names))):
            known = ", ".join(f"{n!r} ({i})" if n else str(i) for i, n in enumerate(names))
            has = f"Its cameras are {known}" if names else "It has no cameras"
            raise ValueError(f"the env's MuJoCo model has no camera {camera!r}. {has}")


def rendered(step: Step) -> object:
    if step.render is None:
        return None
    if isinstance(picture := step.render(), str | None):
        got = "None" if picture is None else "text"
        raise ValueError(f'render() returned {got}. Is the render_mode "rgb_array"?')
    return picture


def _observed(adapter: Adapter) -> Camera | None:
    sub_env = adapter.sub_env(0)
    is_stack = sub_env.run(stacks_observations) if sub_env else False
    if (path := picture_path(adapter.observation_space(), is_stack)) is None:
        return None
    is_a_cameras = any(str(key).endswith("_image") for key in path)
    order = -1 if sub_env and is_a_cameras and sub_env.run(simulators.is_upside_down) else 1
    reader = PictureReader(path)
    return observing(lambda observation: reader.newest(adapter.shown(observation))[::order])


class _RenderedOrObserved:
    """If the env's very first picture fails, as for want of pygame, its observations may do."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._camera: Camera | None = None

    def __call__(self, step: Step) -> object:
        if self._camera or step.render is None:
            return (self._camera or rendered)(step)
        try:
            picture, self._camera = rendered(step), rendered
        except Exception as error:
            if (observed := _observed(self._adapter)) is None:
                raise
            say_once(
                "observed", f"clips show observations, since render() fails. {describe(error)}"
            )
            picture, self._camera = observed(step), observed
        return picture


def grid_camera(adapter: Adapter, camera: Camera) -> Camera:
    composer = Composer(enlarges=False)  # one for all, so that their depths can be compared

    def all_sub_envs(step: Step) -> object:
        if not step.moved:  # a frame that was skipped; the other sub-envs may have been reset since
            return None
        grid = previous = None
        with adapter.viewer.one_render():
            for index, tracker in adapter.trackers.items():
                picture = camera(tracker.current())
                if picture is None or (picture is previous and adapter.viewer.has_one_viewport):
                    return picture
                frame, previous = composer.frame(picture), picture
                grid = grid or Grid(len(adapter.trackers), frame)
                grid.put(index, frame)
        return grid.picture if grid else None

    return all_sub_envs


def scene_camera(
    adapter: Adapter, shown: Sequence[int], cameras: Sequence[str | int]
) -> Callable[[Step], list[Scene] | None]:
    """It gives a scene for each sub-env `shown`, with its model, which an env sends only once."""
    models: dict[int, Model | None] = {}

    def scenes(step: Step) -> list[Scene] | None:
        if shown[1:] and not step.moved:
            return None
        found = []
        for index in shown:
            scene: Any = rendered(adapter.trackers[index].current() if shown[1:] else step)
            if scene is None:
                return None
            models[index] = scene.model = scene.model or models[index]
            if cameras:
                scene.view = {**scene.view, "cameras": cameras}
            found.append(scene)
        return found

    return scenes
