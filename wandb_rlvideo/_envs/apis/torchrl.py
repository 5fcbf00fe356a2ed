"""TorchRL's envs: single, serial, parallel, or batched by themselves.

A TransformedEnv calls only `_step` and `_reset` of the env beneath it, so those are what we hear.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..._base.lazy_numpy import np
from ..._base.messages import guard
from ..._recorder.step import StepListener
from ..adapter import Adapter
from ..intercept import Interceptions, Method
from ..layers import Env, attribute, call_stack, callers_in, frames_in, is_a, wrapped
from ..pictures import space_of
from ..probe import Follow, Probe
from ..render_modes import can_render, may_render
from ..simulators import DM_ENVIRONMENT
from ..sub_envs import SubEnv, WorkerEnv
from ..tracker import EpisodeTracker, ProbedTracker
from ..vector import fetch, pick, success_column, view_of
from . import dm_env

T = TypeVar("T")

_TRIALS = ("check_env_specs", "init_stats", "init_")  # functions that step an env before training
_ROLLOUTS = ("_rollout_stop_early", "_rollout_nonstop")


def _untransformed(env: Env) -> Env:
    return _untransformed(env.base_env) if is_a(env, "TransformedEnv") else env


def _has_collector(env: Env) -> bool:
    return is_a(env, "torchrl.EnvBase") and bool(vars(env).get("_collector"))


def _native(env: Env) -> Env:
    """The env of another library that `env` wraps, or else TorchRL's own."""
    return vars(base := _untransformed(env)).get("_env", base)


class _GymProbe(Probe):
    """TorchRL drops the info, so what the env's wrappers add to it is heard here too."""

    def __init__(self, env: Env, follow: Follow, info_keys: Sequence[str]) -> None:
        super().__init__(env, follow, info_keys)
        if env is not self.base(env):
            self._interceptions.add(env, "step", self._outer_step)

    def _outer_step(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        if isinstance(info := result[-1], dict):
            self._tap.game.info |= {key: info[key] for key in self._tap.info_keys if key in info}
            self._tap.game.notes.hear_success(info)
        return result


def _probe_for(native: Env) -> type[Probe] | None:
    if is_a(native, DM_ENVIRONMENT):
        return dm_env.TimeStepProbe
    is_single = is_a(wrapped(native)[-1], "Env") and not attribute(native, "num_envs")
    return _GymProbe if is_single else None


def _can_draw(native: Env) -> bool:
    if is_a(native, DM_ENVIRONMENT):
        return dm_env.can_draw(native)
    return can_render(native) or (is_a(native, "EnvBase") and may_render(native))


def _metadata_of(native: Env) -> Mapping[str, Any]:
    is_dm_envs = is_a(native, DM_ENVIRONMENT)
    return dm_env.metadata_of(native) if is_dm_envs else attribute(native, "metadata") or {}


class TorchRLAdapter(Adapter):
    description = "a TorchRL env"
    class_names = ("torchrl.EnvBase",)
    base_classes = ("torchrl.envs.common:EnvBase",)
    reset_methods = ("_reset",)
    counted_methods = result_methods = ("_step", "step_and_maybe_reset")
    monitored_resets = ("torchrl.envs.batched_envs:ParallelEnv._reset",)
    is_heard_in_place = True

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.num_envs = self.batch_size(env)
        self._start_workers()
        self._sub_envs = _find_sub_envs(env)
        self.has_workers = any(isinstance(each, WorkerEnv) for each in self._sub_envs)
        self._whole = _LocalEnv(env)  # for one that is batched by itself
        self._probe = self._sub_envs[0].run(_probe_for) if self._sub_envs else None
        # Gymnasium's vector envs and Isaac Lab have reset by the time that they report an end.
        base = _untransformed(env)
        is_native = vars(base).get("_torchrl_native_autoreset")
        self._resets_in_step = is_native or (bool(env.batch_size) and is_a(base, "GymWrapper"))
        self._is_training = False
        self._raw_rewards: Any = None  # since the last step, if no probe hears them
        self._interceptions = Interceptions()
        self._listen_for_rewards()

    @classmethod
    def matches(cls, env: Env) -> bool:
        return is_a(env, *cls.class_names)

    @classmethod
    def batch_size(cls, env: Env) -> int:
        return int(env.batch_size.numel())

    @classmethod
    def trains(cls, env: Env) -> bool | None:
        """An env's collector trains. Whatever else resets that env, as a rollout does, doesn't."""
        modules = (frame.f_globals.get("__name__", "") for frame in call_stack())
        if any(module.startswith("torchrl.collectors") for module in modules):
            return True
        return False if _has_collector(env) else None

    @classmethod
    def stepping_methods(cls, env: Env, names: Sequence[str]) -> Sequence[str]:
        """A ParallelEnv with shared buffers has its workers step and reset in one request."""
        return names if is_a(env, "ParallelEnv") and env._use_buffers else names[:1]

    @classmethod
    def heard_methods(cls, env: Env) -> Sequence[str]:
        return cls.stepping_methods(env, cls.result_methods)

    @staticmethod
    def count(advance: Callable[[int], None], size: int, step: Method, /, *a: Any, **k: Any) -> Any:
        """As a collector does: beside it, a rollout is an evaluation.

        An env with no batch size of its own takes that of the TensorDict which it is given.
        """
        uncounted = _TRIALS + (_ROLLOUTS if _has_collector(a[0]) else ())
        if not any(frames_in(uncounted)):
            advance(max(size, a[1].batch_size.numel()) if a[1:] else size)
        return step(*a, **k)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        if not self._is_training and any(map(_has_collector, callers_in(("reset",)))):
            self._is_training = True
            self.on_training()
        self._raw_rewards = None
        if any(frames_in(_TRIALS)):
            return
        masks = fetch([self._pick(options.get("tensordict"), "_reset", True)])
        for index, (is_reset,) in zip(self.trackers, masks, strict=True):
            if is_reset:
                self.trackers[index].reset(self._row(result, index))

    def on_step(self, result: Any) -> None:
        if any(frames_in(_TRIALS)):
            return
        after, fresh = (result[0]["next"], result[1]) if type(result) is tuple else (result, None)
        raw, self._raw_rewards = self._raw_rewards, None
        reward = self._rewards(self.env, after) if raw is None else raw
        flags = (self._pick(after, key, False) for key in ("done", "terminated", "truncated"))
        columns = [reward, *flags, *success_column(after, list(self.trackers), self.num_envs)]
        rows = zip(self.trackers.items(), fetch(columns), strict=True)
        for (index, tracker), (reward, done, terminated, truncated, *success) in rows:
            tracker.hear({"success": success}, reward)
            is_over = done or terminated or truncated
            is_seen = is_over or len(self.trackers) > 1 or tracker.listener.wants_step
            observation = self._row(after, index) if is_seen else None
            ending = bool(terminated or not truncated), bool(truncated), observation
            if is_over and fresh is not None:
                tracker.step_and_reset(observation, reward, ending, self._row(fresh, index))
            elif is_over and self._resets_in_step:
                tracker.step_and_reset(observation, reward, ending, observation)
            else:
                tracker.step(observation, reward, ending if is_over else None)

    def can_render(self, indices: Sequence[int]) -> bool:
        return self._reach(indices[0]).run(_can_draw)

    def may_render(self, indices: Sequence[int]) -> bool:
        return self._reach(indices[0]).run(may_render)

    def inner_envs(self) -> Iterable[Env]:
        native = _native(self.env)
        return [] if self._sub_envs or is_a(native, "EnvBase") else [native]

    def render(self, index: int) -> object:
        pictures = self._reach(index).run(Probe.draw)
        return pictures if self._sub_envs else view_of(pictures, index)

    def sub_env(self, index: int) -> SubEnv | None:
        return self._sub_envs[index] if self._probe else None

    def observation_space(self) -> Any:
        spec = self.env.observation_spec.get("pixels", None)
        shape = () if spec is None else spec.shape[len(self.env.batch_size) :]
        return space_of({"pixels": np.empty(shape, np.uint8)} if shape else {})

    def base_fps(self, index: int) -> float:
        return self.fps()

    def close(self) -> None:
        super().close()
        self._interceptions.remove()

    def reopen(self) -> None:
        self._start_workers()
        super().reopen()
        self._listen_for_rewards()

    def _listen_for_rewards(self) -> None:
        if not self._probe and is_a(self.env, "TransformedEnv"):
            self._interceptions.add(_untransformed(self.env), "_step", self._note_rewards)

    def _note_rewards(self, step: Method, base: Env, /, *args: Any, **kwargs: Any) -> Any:
        result = step(base, *args, **kwargs)
        with guard("following the env's step"):  # the sum is a copy, and spans a frame skip
            earlier = 0 if self._raw_rewards is None else self._raw_rewards
            self._raw_rewards = earlier + self._rewards(base, result)
        return result

    def _rewards(self, env: Env, tensordict: Any) -> Any:
        return sum(self._pick(tensordict, key, 0.0) for key in env.reward_keys or ["reward"])

    def _start_workers(self) -> None:
        """They would start at the first reset, which is too late to listen in them."""
        if is_a(base := _untransformed(self.env), "BatchedEnvBase") and base.is_closed:
            base.start()

    def _reach(self, index: int) -> SubEnv:
        return self._sub_envs[index] if self._sub_envs else self._whole

    def _pick(self, tensordict: Any, key: object, default: float) -> Any:
        """Several agents' values are summed."""
        batch = None if tensordict is None else tensordict.get(key, None)
        if batch is None:
            return pick(default, list(self.trackers))
        return pick(batch.reshape(tensordict.batch_size.numel(), -1).sum(1), list(self.trackers))

    def _row(self, tensordict: Any, index: int) -> Any:
        return tensordict[tuple(map(int, np.unravel_index(index, tensordict.batch_size)))]

    def _metadata(self) -> Mapping[str, Any]:
        return self._reach(0).run(_metadata_of)

    def _new_tracker(self, index: int, listener: StepListener, follow: Follow) -> EpisodeTracker:
        if self._probe:
            return ProbedTracker(listener, self._sub_envs[index], follow, self._probe)
        return super()._new_tracker(index, listener, follow)


def _find_sub_envs(env: Env) -> list[SubEnv]:
    base, size = _untransformed(env), env.batch_size.numel()
    if is_a(base, "ParallelEnv") and base.num_workers == size:
        return [_Worker(base, index) for index in range(size)]
    if is_a(base, "SerialEnv") and base.num_workers == size:
        return [_LocalEnv(base, index) for index in range(size)]
    return [] if env.batch_size else [_LocalEnv(env)]


def _on_native(env: Env, function: Callable[..., T], *args: object) -> T:
    return function(_native(env), *args)


class _LocalEnv(SubEnv):
    def __init__(self, env: Env, index: int | None = None) -> None:
        super().__init__(env)
        self._index = index

    def run(self, function: Callable[..., T], *args: object) -> T:
        env = self._env()  # a SerialEnv that is started again has new sub-envs
        return _on_native(env if self._index is None else env._envs[self._index], function, *args)


class _Worker(WorkerEnv):
    def run(self, function: Callable[..., T], *args: object) -> T:
        result: T = super().run(_on_native, function, *args)
        return result

    def _is_busy(self, vector: Env) -> bool:
        return bool(vector.is_closed)

    def _call(self, vector: Env, request: Any) -> object:
        method, *arguments = request
        vector.parent_channels[self._index].send((method, arguments))
        return vector.parent_channels[self._index].recv()[1]
