"""Finding the picture in an observation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.lazy_numpy import np
from .._video.frames import to_array
from .layers import Env, is_a, layers

_LIKELY_KEYS = ("rgb", "image", "pixels")
_SHORTEST_SIDE = 8  # smaller grids, such as MiniGrid's 7x7x3, hold symbols and not colours


def stacks_observations(env: Env) -> bool:
    return any(is_a(layer, "FrameStack", "FrameStackObservation") for layer in layers(env))


def picture_path(space: Any, is_stack: bool = False) -> tuple[Any, ...] | None:
    """The keys that lead to an image in observations from `space`, or None if there is none."""
    parts = getattr(space, "spaces", space)  # a team may have a plain list of spaces
    if isinstance(parts, Mapping) or type(parts) in (list, tuple):
        keys = list(parts) if isinstance(parts, Mapping) else list(range(len(parts)))
        for key in sorted(keys, key=lambda key: key not in _LIKELY_KEYS):
            if (rest := picture_path(parts[key], is_stack)) is not None:
                return (key, *rest)
        return None
    shape = (getattr(space, "shape", None) or ())[is_stack:]  # a stack of vectors is no picture
    if not (2 <= len(shape) <= 4 and sorted(shape)[-2] >= _SHORTEST_SIDE and hasattr(space, "low")):
        return None
    in_range = np.min(space.low) >= 0 and np.max(space.high) in (1, 255)
    return () if space.dtype == np.uint8 or in_range else None


class PictureReader:
    """Takes the newest picture from the observations of one env."""

    def __init__(self, path: Sequence[Any]) -> None:
        self._path = path
        self._is_stack = False  # once four channels are known to be four grey frames

    def newest(self, observation: Any) -> Any:
        for key in self._path:
            observation = observation[key]
        picture = to_array(observation)
        if picture.ndim == 4:
            picture = picture[-1]
        if picture.ndim == 2:
            return picture
        if picture.shape[0] < picture.shape[2] and picture.shape[0] <= picture.shape[1]:
            picture = picture.transpose(1, 2, 0)
        if picture.shape[2] == 4 and not self._is_stack:
            if _has_alpha(picture):
                return picture[..., :3]
            self._is_stack = bool(picture.any())
        return picture[..., -3:] if picture.shape[2] % 3 == 0 else picture[..., -1]


def _has_alpha(picture: Any) -> bool:
    """Whether the fourth channel is opaque all over, or is a mask while the others have shades."""
    alpha, colours = picture[..., 3], picture[..., :3]
    opaque = 255 if picture.max() > 1 else 1
    if (alpha == opaque).all():
        return True

    def shaded(values: Any) -> float:
        return float(((values > 0) & (values < opaque)).mean())

    return bool((alpha == opaque).any()) and shaded(colours) > 4 * shaded(alpha) + 0.01


def space_of(observation: Any) -> Any:
    """For an API with no spaces of Gymnasium's: one that tells `picture_path` enough."""
    from gymnasium import spaces

    if isinstance(observation, Mapping):
        return spaces.Dict({key: space_of(value) for key, value in observation.items()})
    is_bytes = getattr(observation, "dtype", None) == np.uint8
    return spaces.Box(0, 2, getattr(observation, "shape", ()), np.uint8 if is_bytes else np.float32)
