"""Rendering an env so that the user's program can't tell that we did."""

from __future__ import annotations

import os
import pickle
import random
import sys
import sysconfig
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from .._base.identity_map import IdentityMap
from .._base.interrupts import handlers_kept
from .._base.lazy_numpy import np
from .._base.torch_compile import uncompiled
from . import opengl
from .intercept import Interceptions, Method
from .layers import Env, attribute, beneath_proxies, call_stack, is_a, layers
from .render_modes import (
    ARRAY_MODES,
    declared_modes,
    gives_arrays,
    has_mode_parameter,
    layer_that_answers,
    may_offer_arrays,
    takes_mode,
)

_RENDERS_WATCHED = 30  # saving the states takes longer than the quickest renders do
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)),
    "<frozen",
)
_ABSENT = object()
_LARGEST_ARRAY_BYTES = 4 << 20

Aside = dict[str, tuple[object, object]]  # by attribute: the env's own value, and ours
_set_aside: IdentityMap[Aside] = IdentityMap()
_global_draws: IdentityMap[GlobalDraws] = IdentityMap()
_leftovers: IdentityMap[Leftovers] = IdentityMap()
_renderer_closers: IdentityMap[object] = IdentityMap()


class GlobalDraws:
    """Those of one env. If its first renders draw nothing, we take it that none will."""

    def __init__(self) -> None:
        self._quiet_renders, self._has_drawn = 0, False

    def undone(self, render: Callable[[], Any]) -> Any:
        if self._quiet_renders >= _RENDERS_WATCHED and not self._has_drawn:
            return render()
        before = _states()
        try:
            return render()
        finally:
            if _states() == before or has_other_threads():
                self._quiet_renders += 1
            else:
                self._has_drawn = True
                random.setstate(before[0])
                np.random.set_state(pickle.loads(before[1]))
                if before[2]:
                    torch = sys.modules["torch"]
                    torch.set_rng_state(torch.tensor(before[2], dtype=torch.uint8, device="cpu"))


def _states() -> tuple[Any, bytes, list[int] | None]:
    of_torch = getattr(sys.modules.get("torch"), "get_rng_state", None)
    numpys = pickle.dumps(np.random.get_state(legacy=False))
    return random.getstate(), numpys, of_torch and of_torch().tolist()


def has_other_threads() -> bool:
    """Of the script's own. What changes during a render may be their doing, and must then stay."""
    others = (top for id_, top in sys._current_frames().items() if id_ != threading.get_ident())
    files = (frame.f_code.co_filename for top in others for frame, _ in traceback.walk_stack(top))
    return not all(file.startswith(_LIBRARIES) for file in files)


def asked_for_array(stack: list[Env], render: Callable[[], object]) -> object:
    """Wrappers may have a copy of the mode, and an env may leave the drawing to one within."""
    base = attribute(stack[-1], "unwrapped", stack[-1])
    within = (each for each in vars(base).values() if hasattr(type(each), "render"))
    modes = ((e, getattr(e, "__dict__", {}).get("render_mode", _ABSENT)) for e in (*stack, *within))
    others = (each for each, mode in modes if isinstance(mode, str | None))  # not Isaac Sim's enum
    holders = list({id(each): each for each in map(beneath_proxies, (base, *others))}.values())
    asides = [_set_aside.setdefault(holder, dict) for holder in holders]

    def attempt() -> object:
        is_alone = not has_other_threads()
        with ExitStack() as contexts:
            for holder, aside in zip(holders, asides, strict=True):
                contexts.enter_context(_contents_kept(vars(holder) if is_alone else {}))
                contexts.enter_context(_with_our_values(vars(holder), aside, is_alone))
            picture = render()  # which may be a view of what is about to be put back
            return picture.copy() if isinstance(picture, np.ndarray) else picture

    was_rendered = any(asides)
    try:
        return attempt()
    except Exception:
        for aside in asides:
            aside.clear()
        if not was_rendered:
            raise
    return attempt()  # afresh, since closing another env shuts pygame down and voids its fonts


@contextmanager
def _with_our_values(attributes: dict[str, Any], aside: Aside, is_alone: bool) -> Iterator[None]:
    """A surface or a flag that `render` sets is there only for our calls.

    An object such as a viewer stays, for the env to close. It may also refer to the env.
    """
    before = dict(attributes)
    still_valid = {n: ours for n, (own, ours) in aside.items() if before.get(n, _ABSENT) is own}
    attributes.update(still_valid, render_mode="rgb_array")
    try:
        yield
    finally:
        aside.clear()
        for name, value in list(attributes.items()):
            own = before.get(name, _ABSENT)
            is_ours = is_alone or name == "render_mode" or name in still_valid or is_pygames(value)
            if value is not own and is_ours and not hasattr(value, "__dict__"):
                aside[name], attributes[name] = (own, value), own
                if own is _ABSENT:
                    del attributes[name]
        aside.pop("render_mode", None)


def is_pygames(value: object) -> bool:
    return type(value).__module__.startswith("pygame")


@contextmanager
def _contents_kept(attributes: dict[str, Any]) -> Iterator[None]:
    """`render` may draw on an array or a surface from which observations are made."""
    arrays, surfaces = [], []
    for value in attributes.values():
        if type(value) is np.ndarray and value.flags.writeable and value.flags.owndata:
            arrays += [(value, value.copy())] if value.nbytes <= _LARGEST_ARRAY_BYTES else []
        elif type(value).__name__ == "Surface":
            with suppress(Exception):  # that of a window which has been closed
                surfaces.append((value, value.get_buffer().raw))
    try:
        yield
    finally:
        for array, contents in arrays:
            array[...] = contents
        for surface, pixels in surfaces:
            surface.get_buffer().write(pixels)


def render(env: Env) -> Any:
    stack = layers(env)
    if windows := [depth for depth, layer in enumerate(stack) if is_a(layer, "HumanRendering")]:
        return render(stack[windows[-1] + 1])
    source = getattr(stack[-1], "__dict__", {}).get("_np_random")
    generator = getattr(source, "bit_generator", None)
    random_state = generator and generator.state
    note_takers = [_note_taker(layer) for layer in stack if _has_attributes(layer)]
    try:
        draws = _global_draws.setdefault(beneath_proxies(stack[-1]), GlobalDraws)
        draw = partial(_put_back_opengl, stack, partial(draws.undone, partial(plain_render, env)))
        with handlers_kept():
            is_ready = gives_arrays(env) or not may_offer_arrays(env)
            return draw() if is_ready else asked_for_array(stack, draw)
    finally:
        if generator:
            generator.state = random_state
        for take_notes in note_takers:
            take_notes()


def is_rendering_for_clip() -> bool:
    """Whether the env's `render()` that this thread is in was called by us."""
    return any(frame.f_code is render.__code__ for frame in call_stack())


def _put_back_opengl(stack: list[Env], draw: Callable[[], object]) -> object:
    with opengl.undisturbed(stack):
        return draw()


def skip_render(env: Env) -> None:
    """highway-env offers its recorder the frames within a step only if it was rendered before."""
    if attribute(base := layers(env)[-1], "_record_video_wrapper") is not None:
        base.enable_auto_render = True


def _note_taker(layer: Env) -> Callable[[], None]:
    """Returns a function that notes what has been put in `layer` since now."""
    before = dict(vars(layer))
    lengths = {name: len(value) for name, value in before.items() if type(value) is dict}

    def take_notes() -> None:
        for name, value in list(vars(layer).items()):
            if value is not before.get(name, _ABSENT):
                _leftovers_in(layer).note(layer, name, before.get(name, _ABSENT))
            elif name in lengths and (added := len(value) - lengths[name]) > 0:
                for key in list(islice(reversed(value), added)):
                    _leftovers_in(layer).note_entry(layer, name, key, value[key])

    return take_notes


def _leftovers_in(layer: Env) -> Leftovers:
    return _leftovers.setdefault(beneath_proxies(layer), Leftovers)


@uncompiled
def plain_render(env: Env) -> Any:
    _close_renderer_at_exit(env)
    if takes_mode(env):
        return env.render(mode="rgb_array")
    if (mode := attribute(env, "render_mode")) != "rgb_array_list":
        # Wrappers of the libraries expect more of an env than a plain class may have.
        is_plain = not (declared_modes(env) and hasattr(env.__class__, "render"))
        if is_plain and (layer := layer_that_answers(env, "render")) is not None:
            env = layer
        if is_plain and has_mode_parameter(env) and mode in (None, "rgb_array"):
            return env.render(mode="rgb_array")
        return _with_names(env.render(), ARRAY_MODES.get(mode, ()))
    with _lists_kept(base := env.unwrapped):  # asking a wrapper would empty its list too
        picture = base.render()
        return picture[-1] if isinstance(picture, list) else picture


def _with_names(picture: Any, cameras: Sequence[str]) -> Any:
    pictures = picture if isinstance(picture, tuple) else (picture,)
    is_one_envs = len(pictures) == len(cameras) and getattr(pictures[-1], "ndim", None) == 2
    return dict(zip(cameras, pictures, strict=True)) if is_one_envs else picture


def _close_renderer_at_exit(env: Env) -> None:
    """A MuJoCo renderer that is still open as Python shuts down prints tracebacks."""
    if is_a(renderer := attribute(env, "mujoco_renderer"), "MujocoRenderer"):
        closer = partial(weakref.finalize, renderer, _close_if_alive, weakref.ref(renderer))
        _renderer_closers.setdefault(renderer, closer)


def _close_if_alive(reference: Callable[[], Any]) -> None:
    if renderer := reference():
        renderer.close()


@contextmanager
def _lists_kept(env: Env) -> Iterator[None]:
    """An env hands over the frames that it has collected only once, and they are the user's."""
    holders = [vars(each) for each in (env, *vars(env).values()) if _has_attributes(each)]
    kept = [
        (holder, name, frames, list(frames))
        for holder in holders
        for name, frames in holder.items()
        if isinstance(frames, list | deque)
    ]
    try:
        yield
    finally:
        for holder, name, frames, contents in kept:
            holder[name] = frames
            if len(frames) != len(contents):
                frames.clear()
                frames.extend(contents)


def _has_attributes(thing: object) -> bool:
    return isinstance(getattr(thing, "__dict__", None), dict)


class Leftovers:
    """What our rendering has put in an env or a wrapper: a pygame window, or a font in a dict.

    If one of them can't be pickled, the env is copied and pickled as it would be without them.
    """

    def __init__(self) -> None:
        # Their values before we came, and the ids of those that we left, which may hold the env.
        self._changes: dict[str, tuple[Any, int]] = {}
        self._entries: set[tuple[str, Hashable]] = set()  # each an attribute, and a key in it
        self._interceptions = Interceptions()
        self._free_textures: list[Callable[[], object]] = []

    def note(self, env: Env, name: str, before: object) -> None:
        value, known = vars(env)[name], self._changes.get(name)
        is_ours_still = known is not None and known[1] == id(before)
        self._changes[name] = known[0] if known and is_ours_still else before, id(value)
        if is_a(value, "mujoco.Renderer") and value._gl_context:
            self._free_textures.append(opengl.free_with(env, value._gl_context, value._mjr_context))
        if known is None and not self._interceptions and not _can_be_pickled(value):
            self._intercept(env)

    def note_entry(self, env: Env, name: str, key: Hashable, value: object) -> None:
        if not _can_be_pickled(value):
            self._entries.add((name, key))
            if not self._interceptions:
                self._intercept(env)

    def _intercept(self, env: Env) -> None:
        for method in ("__reduce_ex__", "__deepcopy__", "close"):
            if hasattr(type(env), method):
                self._interceptions.add(
                    env, method, self._close if method == "close" else self._hide
                )

    def _without_them(self, env: Env) -> dict[str, Any]:
        ours = {n: was for n, (was, id_) in self._changes.items() if id(vars(env).get(n)) == id_}
        rest = {name: value for name, value in (vars(env) | ours).items() if value is not _ABSENT}
        for name in {name for name, _ in self._entries if type(rest.get(name)) is dict}:
            rest[name] = {k: v for k, v in rest[name].items() if (name, k) not in self._entries}
        return rest

    def _hide(self, copy: Method, env: Env, /, *args: Any) -> Any:
        real = vars(env)
        object.__setattr__(env, "__dict__", self._without_them(env))
        try:
            return copy(env, *args)
        finally:
            object.__setattr__(env, "__dict__", real)

    def _close(self, close: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        while self._free_textures:
            self._free_textures.pop()()
        # An env that finds a surface would shut pygame down, also for the script's other envs.
        for name, (was, id_) in self._changes.items():
            value = vars(env).get(name)
            if id(value) == id_ and was is None and is_pygames(value):
                env.__dict__[name] = None
        result = close(env, *args, **kwargs)
        object.__setattr__(env, "__dict__", self._without_them(env))
        self._changes.clear()
        self._entries.clear()
        self._interceptions.remove()
        return result


def _can_be_pickled(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True
