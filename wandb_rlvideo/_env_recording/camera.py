"""Where the frames of an env's clip come from."""

from __future__ import annotations

from collections.abc import Sequence

from .._envs.adapter import Adapter
from .._envs.pictures import PictureReader, picture_path
from .._recorder.options import Frames
from .._recorder.step import Step
from .._recorder.video import Camera, observing
from .._video.cameras import Composer
from .._video.frames import Grid


class NoPictures(ValueError):
    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f'the env can\'t be filmed: {self.cause}. Make it with render_mode="rgb_array", or '
            "pass frames= a function that turns an observation into a picture."
        )


def camera_for(adapter: Adapter, indices: Sequence[int], frames: Frames) -> Camera:
    """Raises ValueError if the env can't supply `frames`."""
    if callable(frames):
        return observing(frames)
    if frames == "substeps" and adapter.sub_env(indices[0]) is None:
        raise ValueError(
            'frames="substeps" needs Gymnasium, gym or dm_env envs within reach, and here the '
            f"steps are taken inside {adapter.description}"
        )
    if frames != "obs" and adapter.can_render(indices):
        return rendered
    space = adapter.observation_space()
    path = None if frames in ("render", "substeps") else picture_path(space)
    if path is None:
        no_image = f"its observations hold no image ({str(space)[:200]})"
        cause = no_image if frames == "obs" else "it does not render to arrays"
        raise NoPictures(f"{cause}, and {no_image}" if frames == "auto" else cause)
    reader = PictureReader(path)
    return observing(lambda observation: reader.newest(adapter.shown(observation)))


def rendered(step: Step) -> object:
    if step.render is None:
        return None
    if (picture := step.render()) is None:
        raise ValueError('render() returned None. Is the render_mode "rgb_array"?')
    return picture


def grid_camera(adapter: Adapter, camera: Camera) -> Camera:
    composer = Composer(enlarges=False)  # one for all, so that their depths can be compared

    def all_sub_envs(step: Step) -> object:
        if not step.moved:  # a frame that was skipped; the other sub-envs may have been reset since
            return None
        grid = previous = None
        with adapter.one_render():
            for index, tracker in adapter.trackers.items():
                picture = camera(tracker.current())
                if picture is None or (picture is previous and adapter.has_one_viewport):
                    return picture
                frame, previous = composer.frame(picture), picture
                grid = grid or Grid(len(adapter.trackers), frame)
                grid.put(index, frame)
        return grid.picture if grid else None

    return all_sub_envs
