"""Whether an env can give pictures: by the modes that it declares, and by what its code does."""

from __future__ import annotations

import dis
import functools
import inspect
from itertools import pairwise
from types import CodeType

from .layers import Env, attribute, forwarded, layers, wrapped

# The render modes that give arrays, with the names of their cameras. The last two are ManiSkill's.
ARRAY_MODES: dict[object, tuple[str, ...]] = {
    "rgb_array": (),
    "rgb_array_list": (),
    "depth_array": ("depth",),
    "rgbd_tuple": ("rgb", "depth"),
    "sensors": (),
    "all": (),
}
# The `render` and `get_images` of their wrappers only ask the env beneath.
_LIBRARIES = ("gymnasium", "gym", "pettingzoo", "stable_baselines3")


def declared_modes(env: Env) -> list[object]:
    metadata = attribute(wrapped(env)[-1], "metadata") or {}
    return [*(metadata.get("render_modes") or ()), *(metadata.get("render.modes") or ())]


def can_render(env: Env) -> bool:
    """As it is, or if it is asked for an array."""
    is_offered = gives_arrays(env) or "rgb_array" in declared_modes(env)
    return is_offered and has_render(env)


def may_render(env: Env) -> bool:
    """It knows nothing of render modes, but its `render()` returns something."""
    if declared_modes(env) or (layer := layer_that_answers(env, "render")) is None:
        return False
    return "render_mode" not in vars(layer) or has_mode_parameter(layer)


def render_advice(env: Env) -> str:
    """For an env that can't render."""
    if not has_render(env):
        return "Give it a render() that returns a picture"
    return 'Make it with render_mode="rgb_array"'


def gives_arrays(env: Env) -> bool:
    mode = attribute(env, "render_mode")  # an env may have more, such as "debug_rgb_array"
    return mode in ARRAY_MODES or str(mode).endswith("rgb_array") or takes_mode(env)


def takes_mode(env: Env) -> bool:
    """Whether this is gym before 0.26, where `render` is told the mode at each call."""
    base = wrapped(env)[-1]
    is_told = has_mode_parameter(base) and attribute(base, "render_mode") is None
    return is_told and "rgb_array" in declared_modes(env)


def has_mode_parameter(layer: Env) -> bool:
    code = getattr(getattr(layer.__class__, "render", None), "__code__", None)
    return code is not None and "mode" in code.co_varnames[: code.co_argcount]


def has_render(env: Env) -> bool:
    return layer_that_answers(env, "render") is not None


def may_offer_arrays(env: Env) -> bool:
    """It lists "rgb_array" among its modes, or lists none."""
    return "rgb_array" in (declared_modes(env) or ["rgb_array"])


def layer_that_answers(env: Env, name: str) -> Env | None:
    """The outermost whose own method `name` needs no arguments, and can return something."""
    *wrappers, base = layers(env)
    for layer in wrappers:
        method = getattr(layer.__class__, name, None) or vars(layer).get(name)
        if _answers(method) and str(method.__module__).partition(".")[0] not in _LIBRARIES:
            return layer
    method = forwarded(base, name)
    is_tiling = getattr(method, "__qualname__", "") == "VecEnv.render"  # of `get_images`
    return base if _answers(method) and not is_tiling else None


def _answers(method: object) -> bool:
    if not callable(method):
        return False
    function = inspect.unwrap(getattr(method, "__func__", method))
    if not inspect.isfunction(function):
        return True
    code = function.__code__
    needed = code.co_varnames[1 : code.co_argcount - len(function.__defaults__ or ())]
    return needed in ((), ("mode",)) and _returns_something(code)


@functools.lru_cache(maxsize=256)
def _returns_something(code: CodeType) -> bool:
    """We can't try it at set-up: it may open a window, or need a reset first."""
    for before, now in pairwise(dis.get_instructions(code)):
        is_none = before.opname == "LOAD_CONST" and before.argval is None and not now.is_jump_target
        if now.opname == "RETURN_VALUE" and not is_none:
            return True
        if now.opname == "RETURN_CONST" and now.argval is not None:
            return True
    return False
