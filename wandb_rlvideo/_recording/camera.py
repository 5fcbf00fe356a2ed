"""Where a clip's frames come from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._envs.adapter import Adapter
from .._envs.lane import Lane
from .._envs.multi_agent import TeamAdapter
from .._envs.pictures import picture_in, picture_path
from .._video.frames import Frame, grid, to_frame
from .plan import Frames

# Returns None when the env has reset itself before its last picture could be taken.
Camera = Callable[[Lane], Frame | None]


def camera_for(adapter: Adapter, frames: Frames) -> Camera:
    """Raises ValueError if the env can't supply `frames`."""
    if callable(frames):
        return _from_observations(frames)
    if frames != "obs" and adapter.can_render():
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
    if isinstance(adapter, TeamAdapter):
        return _from_observations(lambda team: picture_in(team[next(iter(team))], path))
    return _from_observations(lambda observation: picture_in(observation, path))


def rendered(lane: Lane) -> Frame | None:
    picture = lane.render()
    if picture is None and not lane.moved_on:
        raise ValueError('render() returned None. Is the render_mode "rgb_array"?')
    return None if picture is None else to_frame(picture)


def _from_observations(extract: Callable[[Any], Any]) -> Camera:
    return lambda lane: None if lane.observation is None else to_frame(extract(lane.observation))


def grid_camera(adapter: Adapter, camera: Camera) -> Camera:
    def all_lanes(_: Lane) -> Frame | None:
        lanes = list(reversed(adapter.lanes.values()))
        with adapter.one_render():
            frames = [camera(lane) for lane in lanes]
        tiles = [frame for frame in frames if frame is not None]
        return grid(tiles) if len(tiles) == len(frames) else None

    return all_lanes
