"""The simulators inside envs: what their library's `render()` would show, and their time step."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, Literal

from .._base.lazy_numpy import np
from .._video import scene
from .._video.scene import SceneCamera, View
from .layers import Env, attribute, beneath_proxies, is_a, layers, weak_env, wrapped
from .render_modes import ARRAY_MODES, has_render

DM_ENVIRONMENT = "dm_env.Environment"
ROBOSUITE = "robosuite.MujocoEnv"
ATARI_FPS = 60

Shows = Literal["states", "screen"]
Simulation = tuple[Any, Any, View]  # an MjModel, its MjData, and how the env looks at them


class Simulator:
    """It holds no env, and is given the one in which it was found at each call."""

    shows: Shows = "states"

    def __init__(self) -> None:
        self._camera = SceneCamera()
        self._centre: Any = None
        self._first_views: dict[object, View] = {}  # of this episode

    def picture(self, env: Env) -> object:
        return self._camera.take(*self.simulation(env))

    def begin_episode(self) -> None:
        self._camera.forget_model()
        self._first_views = {}

    def simulation(self, env: Env) -> Simulation:
        raise NotImplementedError

    def _offscreen(
        self, env: Env, renderer: Any, size: tuple[int, int], camera_id: int
    ) -> Simulation:
        """As a MujocoRenderer draws, also if it has no viewer yet, or is itself yet to be made."""
        mode = getattr(env, "render_mode", None)
        viewers, pictures = getattr(renderer, "_viewers", {}), ARRAY_MODES.get(mode, ())
        if viewer := viewers.get(mode if mode in ARRAY_MODES else "rgb_array"):
            view = scene.view(size, viewer.cam, viewer.vopt, viewer.scn.flags, pictures)
            return env.model, env.data, through(view, camera_id)
        if (key := (size, camera_id, pictures)) not in self._first_views:
            view = scene.view(size, *self._first_settings(env, renderer), None, pictures)
            self._first_views[key] = through(view, camera_id)
        return env.model, env.data, self._first_views[key]

    def _first_settings(self, env: Env, renderer: Any) -> tuple[Any, Any]:
        """The camera and the options that a new viewer would have."""
        camera, options = sys.modules["mujoco"].MjvCamera(), sys.modules["mujoco"].MjvOption()
        if self._centre is None:
            self._centre = np.median(env.data.geom_xpos, axis=0)
        camera.lookat, camera.distance = self._centre, env.model.stat.extent
        for name, value in (getattr(renderer, "default_cam_config", None) or {}).items():
            setattr(camera, name, value)
        for flag, value in (getattr(renderer, "_vopt", None) or {}).items():
            options.flags[flag] = value
        return camera, options


def through(view: View, camera_id: int) -> View:
    kinds = sys.modules["mujoco"].mjtCamera
    kind = kinds.mjCAMERA_FREE if camera_id == -1 else kinds.mjCAMERA_FIXED
    view["camera"] |= {"type": int(kind), "fixedcamid": int(camera_id)}
    return view


def _camera_id(model: Any, name: str | int | None) -> int:
    mujoco = sys.modules["mujoco"]
    if isinstance(name, str):
        return int(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name))
    return -1 if name is None else name


class _Gymnasium(Simulator):
    """Meta-World's envs are of this kind."""

    def simulation(self, env: Env) -> Simulation:
        renderer, limits = env.mujoco_renderer, env.model.vis.global_
        if hasattr(renderer, "camera_id"):
            size = renderer.width or env.width, renderer.height or env.height
            return self._offscreen(env, renderer, size, renderer.camera_id)
        named = (env.camera_name or "track") if env.camera_id is None else env.camera_id  # 0.29
        size = limits.offwidth, limits.offheight
        return self._offscreen(env, renderer, size, _camera_id(env.model, named))


class _MyoSuite(Simulator):
    def simulation(self, env: Env) -> Simulation:
        if renderer := getattr(env, "_mujoco_renderer", None):
            size = renderer.width, renderer.height
            return self._offscreen(env, renderer, size, renderer.camera_id)
        named = getattr(env, "render_camera", None)
        return self._offscreen(env, None, (640, 480), _camera_id(env.model, named))


class _DmControl(Simulator):
    def simulation(self, env: Env) -> Simulation:
        return self._physics(env.physics, camera_id=0 if env.physics.model.ncam else -1)

    def _physics(
        self, physics: Any, camera_id: str | int = -1, width: int = 320, height: int = 240, **_: Any
    ) -> Simulation:
        mujoco, model = sys.modules["mujoco"], physics.model.ptr
        camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
        mujoco.mjv_defaultFreeCamera(model, camera)
        options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        view = scene.view((width, height), camera, options)
        return model, physics.data.ptr, through(view, _camera_id(model, camera_id))


class _Shimmy(_DmControl):
    def simulation(self, env: Env) -> Simulation:
        return self._physics(env._env.physics, **env.render_kwargs)


class _Robosuite(Simulator):
    """Its `render()` only updates a window, so we show the agent's camera, or else the window's."""

    def simulation(self, env: Env) -> Simulation:
        mujoco, model = sys.modules["mujoco"], env.sim.model._model
        names = env.camera_names if getattr(env, "use_camera_obs", False) else env.render_camera
        name = names[0] if isinstance(names, list | tuple) else names
        camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
        mujoco.mjv_defaultFreeCamera(model, camera)
        options.geomgroup[:2] = env.render_collision_mesh, env.render_visual_mesh
        view = scene.view((480, 480), camera, options)
        return model, env.sim.data._data, through(view, _camera_id(model, name))


class _Atari(Simulator):
    shows: Shows = "screen"

    def picture(self, env: Env) -> object:
        return env.ale.getScreenRGB()


# By the package and the class that a `render` method is from.
_SIMULATORS: dict[str, type[Simulator]] = {
    "gymnasium.MujocoEnv": _Gymnasium,
    "myosuite.MyoGymnasiumEnv": _MyoSuite,
    "shimmy.DmControlCompatibilityV0": _Shimmy,
    ROBOSUITE: _Robosuite,
    **dict.fromkeys(("ale_py.AtariEnv", "shimmy.AtariEnv", "gym.AtariEnv"), _Atari),
}
# The `render` of their wrappers passes the picture on as it is, but for these two.
_PASSING_ON = ("gymnasium", "gym", "robosuite", __name__.partition(".")[0], "")
_CHANGING = ("gymnasium.AddWhiteNoise", "gymnasium.ObstructView")


class SimulatorCamera:
    """Takes pictures of one env without its `render()`."""

    def __init__(self, simulator: Simulator, depth: int) -> None:
        self._simulator, self._depth, self.shows = simulator, depth, simulator.shows
        self._layer: Callable[[], Env] = lambda: None  # a weak reference

    def begin_episode(self) -> None:
        """A reset may put another env inside this one."""
        self._layer = lambda: None
        self._simulator.begin_episode()

    def picture(self, env: Env) -> object:
        return self._simulator.picture(self._layer_of(env))

    def model(self, env: Env) -> Any:
        return self._simulator.simulation(self._layer_of(env))[0]

    def _layer_of(self, env: Env) -> Env:
        if (layer := self._layer()) is None:
            self._layer = weakref.ref(layer := list(_nested(env))[self._depth])
        return layer


def camera_of(env: Env, *, past_own_render: bool = False) -> SimulatorCamera | None:
    """None if the env has a `render()` of its own that gives pictures."""
    nested = list(_nested(env))
    past_own_render = past_own_render or not has_render(env)
    for depth, layer in enumerate(nested, -len(nested)):  # from within, since wrappers may go
        if is_a(layer, DM_ENVIRONMENT) and _has_physics(layer):
            return SimulatorCamera(_DmControl(), depth)
        origin = _origin_of_render(layer)
        names = [name for name in _SIMULATORS if is_a(layer, name)] if past_own_render else [origin]
        if kind := next(filter(None, map(_SIMULATORS.get, names)), None):
            return SimulatorCamera(kind(), depth)
        is_own = origin.partition(".")[0] not in _PASSING_ON or origin in _CHANGING
        if is_own and not past_own_render:
            return None
    return None


class BoundCamera:
    """The camera of one env, which lives in that env's process."""

    def __init__(self, env: Env) -> None:
        self._env, self._camera = weak_env(env), camera_of(env, past_own_render=True)

    def picture(self) -> object:
        return self._camera and self._camera.picture(self._env())


def what_is_shown(env: Env, past_own_render: bool = False) -> Shows | None:
    camera = camera_of(env, past_own_render=past_own_render)
    return camera.shows if camera else None


def cameras_of(env: Env) -> list[str] | None:
    """The names of its MuJoCo model's cameras, or None if it has no such model."""
    camera = camera_of(env, past_own_render=True)
    return scene.camera_names(camera.model(env)) if camera and camera.shows == "states" else None


def _has_physics(layer: Env) -> bool:
    return is_a(getattr(layer, "physics", None), "dm_control.Physics")


def _origin_of_render(layer: Env) -> str:
    if "render" in getattr(layer, "__dict__", ()):
        return "script"
    if (render := getattr(type(layer), "render", None)) is None:
        return ""
    package = getattr(render, "__globals__", {}).get("__name__", "script").partition(".")[0]
    return f"{package}.{getattr(render, '__qualname__', '').partition('.')[0]}"


def _nested(env: Env) -> Iterator[Env]:
    """Like `layers`, but on into envs of another API, which scripts adapt to Gymnasium's."""
    if is_a(env, DM_ENVIRONMENT):
        yield dm_base(beneath_proxies(env))
        return
    yield from (found := [beneath_proxies(layer) for layer in layers(env)])
    held = getattr(found[-1], "__dict__", {}).values()
    if inner := [each for each in held if _is_of(each, DM_ENVIRONMENT, ROBOSUITE)]:
        yield from _nested(inner[0])


def _is_of(thing: object, *class_names: str) -> bool:
    return hasattr(type(thing), "step") and is_a(thing, *class_names)


def dm_base(env: Env) -> Env:
    """dm_env's wrappers have no class in common, and keep their env under any name."""
    held = (getattr(env, name, None) for name in (*vars(env), *getattr(env, "__slots__", ())))
    return next((dm_base(each) for each in held if is_a(each, DM_ENVIRONMENT)), env)


def time_step_of(env: Env) -> float | None:
    """The seconds that a step of the base env stands for, if the env tells."""
    nested = list(_nested(env))
    base = nested[0] if is_a(env, DM_ENVIRONMENT) else beneath_proxies(wrapped(env)[-1])
    if is_a(base, "AtariEnv"):
        skip = getattr(base, "_frameskip", 1)
        return float((sum(skip) - 1) / 2 if isinstance(skip, tuple) else skip) / ATARI_FPS
    # What adapts a simulator may repeat actions, and other envs' `dt` may be hours.
    is_simulator = is_a(base, "MujocoEnv", "MyoGymnasiumEnv", DM_ENVIRONMENT)
    if not is_simulator and (attribute(base, "metadata") or {}).get("render_fps"):
        return None
    seconds = attribute(nested[-1], "control_timestep") or attribute(base, "dt")
    seconds = seconds() if callable(seconds) else seconds
    return float(seconds) if isinstance(seconds, Real) and 1e-3 <= float(seconds) <= 1 else None


def task_of(base: Env) -> str | None:
    """Meta-World's envs tell their task by their class alone, and its charts go by these names."""
    if not is_a(base, "metaworld.SawyerXYZEnv"):
        return None
    classes = getattr(sys.modules.get("metaworld.env_dict"), "ALL_V3_ENVIRONMENTS", {})
    return next((name for name, cls in classes.items() if isinstance(base, cls)), None)


def is_upside_down(env: Env) -> bool:
    """Whether its cameras' observations are robosuite's, which keeps OpenGL's order of rows."""
    convention = getattr(sys.modules.get("robosuite.macros"), "IMAGE_CONVENTION", None)
    return convention == "opengl" and any(is_a(each, ROBOSUITE) for each in _nested(env))


def mujoco_digest(base: Env) -> int | None:
    """Of the picture that a MuJoCo env would draw, with no need of OpenGL."""
    model, data = attribute(base, "model"), attribute(base, "data")
    is_mujoco = is_a(model, "mujoco.MjModel") and is_a(data, "mujoco.MjData")
    return scene.digest_of(model, data) if is_mujoco else None
