"""Isaac Lab's real envs, managers and recorder, over painted envs in the place of its physics.

Importing this stubs the modules of Isaac Sim, which needs a GPU.
"""

import builtins
import contextlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import sys
from enum import IntEnum
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import gymnasium as gym
import numpy as np
import torch

from support.painted import SIDE, PaintedEnv

_DISTRIBUTION = importlib.metadata.distribution("isaaclab")
VERSION = int(_DISTRIBUTION.version[0])
_STUBBED = """carb cv2 flatdict h5py hid isaacsim matplotlib newton omni pxr pyglet rich scipy
    torchvision trimesh usdrt warp"""


class _Stub(ModuleType):
    """A name with a capital is a class, since Isaac Lab inherits from some."""

    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(
            self, name, _StubClass(name, (), {}) if name[0].isupper() else MagicMock(__name__=name)
        )
        return getattr(self, name)


class _StubClass(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return MagicMock(__name__=name)

    def __call__(cls, *args, **kwargs):
        is_stub = cls.__bases__ == (object,)
        return MagicMock() if is_stub else super().__call__(*args, **kwargs)


class _Stubs(importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in _STUBBED.split():
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Stub(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.append(_Stubs())  # last, so that whatever is installed is used
builtins.ISAAC_LAUNCHED_FROM_TERMINAL = False
if VERSION == 2:  # its wheel holds a source tree, which Isaac Sim would put on the path
    _SOURCE = _DISTRIBUTION.locate_file("isaaclab/source")
    sys.path[:0] = map(str, _SOURCE.iterdir())

from isaaclab import envs, managers
from isaaclab.envs import direct_marl_env, direct_rl_env, manager_based_env
from isaaclab.scene import InteractiveSceneCfg


class Simulation(MagicMock):
    """Its first picture is black, and in version 3 a picture is stale until `forward()`."""

    RenderMode = IntEnum("RenderMode", "NO_RENDERING PARTIAL_RENDERING FULL_RENDERING", start=0)
    device, is_rendering = "cpu", False

    def _get_child_mock(self, **keywords):
        return MagicMock(**keywords)

    def start(self, lanes, can_capture):
        self.lanes, self.render_mode = lanes, self.RenderMode(int(can_capture))
        self.pictures = [np.zeros((SIDE, SIDE, 3), np.uint8)]
        self.consume_reset_request.return_value = self.get_setting.return_value = False
        self.physics_manager.handles_decimation.return_value = False
        if VERSION == 2:
            self.has_gui.return_value = self.has_rtx_sensors.return_value = False
            del self.visualizers
        else:
            self.has_gui, self.visualizers = False, [_Visualizer(self)] * can_capture
            del self.render_mode
        return self

    def forward(self):
        self.shown = self.lanes[0].render()

    render = forward

    def capture(self):
        return self.pictures.pop() if self.pictures else self.shown


class _Visualizer:
    def __init__(self, simulation):
        self._simulation, self.cfg = simulation, SimpleNamespace(visualizer_type="kit")

    def render_rgb_array(self):
        return self._simulation.capture()

    def supports_markers(self):
        return False

    def add_live_plots(self, *_, **__):
        pass


def _scene(lanes):
    def reset(env_ids):
        for index in np.arange(len(lanes))[env_ids if type(env_ids) is slice else [*env_ids]]:
            lanes[index].reset()

    return MagicMock(num_envs=len(lanes), reset=reset)


def _step(env):
    results = [lane.step(0) for lane in env.sim.lanes]
    env.rewards = torch.tensor([result[1] for result in results])
    return torch.tensor([result[2] for result in results])


def _observe(env):
    return torch.tensor([[lane.episode, lane.steps] for lane in env.sim.lanes]).float()


def _reward(env):
    return env.rewards / env.step_dt  # by which the manager multiplies it


class Direct(envs.DirectRLEnv):
    def _pre_physics_step(self, actions):
        pass

    def _apply_action(self):
        pass

    def _get_dones(self):
        return (done := _step(self)), torch.zeros_like(done)

    def _get_rewards(self):
        return self.rewards

    def _get_observations(self):
        return {"policy": _observe(self)}


class Team(envs.DirectMARLEnv):
    _pre_physics_step, _apply_action = Direct._pre_physics_step, Direct._apply_action

    def _get_dones(self):
        return [dict.fromkeys("ab", flags) for flags in Direct._get_dones(self)]

    def _get_rewards(self):
        return dict.fromkeys("ab", self.rewards)

    def _get_observations(self):
        return dict.fromkeys("ab", _observe(self))


def _managed_config(**shared):
    group = managers.ObservationGroupCfg()
    group.lanes = managers.ObservationTermCfg(func=_observe)
    return envs.ManagerBasedRLEnvCfg(
        actions=SimpleNamespace(),
        events=SimpleNamespace(),
        observations={"policy": group},
        rewards={"painted": managers.RewardTermCfg(func=_reward, weight=1.0)},
        terminations={"painted": managers.TerminationTermCfg(func=_step)},
        **shared,
    )


def _direct_config(**shared):
    return envs.DirectRLEnvCfg(observation_space=2, action_space=1, **shared)


def _team_config(**shared):
    spaces = {"observation_spaces": dict.fromkeys("ab", 2), "action_spaces": dict.fromkeys("ab", 1)}
    return envs.DirectMARLEnvCfg(possible_agents=[*"ab"], state_space=0, **spaces, **shared)


_KINDS = {
    "Direct": (Direct, _direct_config, direct_rl_env),
    "Managed": (envs.ManagerBasedRLEnv, _managed_config, manager_based_env),
    "Team": (Team, _team_config, direct_marl_env),
}
for _name, (_class, *_) in _KINDS.items():
    gym.register(f"Isaac-{_name}-v0", _class, disable_env_checker=True)


def make(*lengths, kind="Direct", can_capture=True, recorders=(), **options):
    """An env whose sub-env n has episodes of `lengths[n]`."""
    lanes = [PaintedEnv(each, lane=lane) for lane, each in enumerate(lengths)]
    _, make_config, module = _KINDS[kind]
    scene = InteractiveSceneCfg(num_envs=len(lanes), env_spacing=1)
    config = make_config(decimation=1, episode_length_s=100, scene=scene)
    config.sim.device, config.video_recorders = "cpu", list(recorders)
    simulation = Simulation().start(lanes, can_capture)
    module.SimulationContext = MagicMock(return_value=simulation, **{"instance.return_value": None})
    module.InteractiveScene = module.instantiate = lambda _: _scene(lanes)
    module.use_stage = lambda _: contextlib.nullcontext()
    module.attach_stage_to_usd_context = module.ViewportCameraController = MagicMock()
    module.get_isaac_sim_version = lambda: SimpleNamespace(major=4)
    import omni.replicator.core

    annotator = SimpleNamespace(attach=lambda _: None, get_data=simulation.capture)
    omni.replicator.core.AnnotatorRegistry = SimpleNamespace(
        get_annotator=lambda *_, **__: annotator
    )
    return gym.make(f"Isaac-{kind}-v0", cfg=config, **options)
