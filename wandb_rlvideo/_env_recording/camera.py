"""Where the frames of an env's clip come from."""

from __future__ import annotations

from collections.abc import Sequence

from .._envs.adapter import Adapter
from .._envs.pictures import PictureReader, picture_path
from .._recorder.options import Frames
from .._recorder.step import Step
from .._recorder.video import Camera, observing
from .._video.frames import Frame, Grid, to_frame


def camera_for(adapter: Adapter, indices: Sequence[int], frames: Frames) -> Camera:
    """Raises ValueError if the env can't supply `frames`."""
    if callable(frames):
        return observing(frames)
    if frames != "obs" and adapter.can_render(indices):
        return rendered
    space = adapter.observation_space()
    path = None if frames == "render" else picture_path(space)
    if path is None:
        no_image = f"its observations hold no image ({str(space)[:200]})"
        cause = no_image if frames == "obs" else "it does not render to arrays"
        raise ValueError(
            f"the env can't be filmed: {cause}{f', and {no_image}' if frames == 'auto' else ''}. "
            'Make it with render_mode="rgb_array", or pass frames= a function that turns an '
            "observation into a picture."
        )
    reader = PictureReader(path)
    return observing(lambda observation: reader.newest(adapter.shown(observation)))


def rendered(step: Step) -> Frame | None:
    if step.render is None:
        return None
    if (picture := step.render()) is None:
        raise ValueError('render() returned None. Is the render_mode "rgb_array"?')
    return to_frame(picture)


def grid_camera(adapter: Adapter, camera: Camera) -> Camera:
    def all_sub_envs(_: Step) -> Frame | None:
        grid = None
        with adapter.one_render():
            for index, tracker in adapter.trackers.items():
                if (frame := camera(tracker.current())) is None:
                    return None
                grid = grid or Grid(len(adapter.trackers), frame)
                grid.put(index, frame)
        return grid.picture if grid else None

    return all_sub_envs
