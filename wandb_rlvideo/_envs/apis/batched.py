"""Batched simulators, such as ManiSkill, and any env that is written for rsl-rl.

One object steps `num_envs` envs on a device, and as a rule resets them inside its `step`.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import mul
from typing import Any, ClassVar

from ..._base.lazy_numpy import np
from ..._base.messages import guard
from ..._video.frames import to_array
from ..._wandb import runs
from ..intercept import Method
from ..layers import (
    Env,
    attribute,
    beneath_proxies,
    callers_in,
    frames_in,
    is_a,
    layers,
    locals_of,
    named_arguments,
    wrapped,
)
from ..render_modes import can_render, gives_arrays, render_advice
from ..rendering import render
from ..results import info_in, observation_in
from ..simulators import time_step_of
from ..tracker import EpisodeTracker
from ..vector import VectorAdapter, fetch, info_of, pick, row_of, success_column
from .gymnasium_envs import has_env_shape

_SUBSET_NAMES = ("env_ids", "env_idx", "envs_idx", "env_mask", "reset_mask")  # for `reset`


def _simulator(env: Env) -> Env:
    innermost = layers(env)[-1]
    # ManiSkill's vector env hides it.
    return beneath_proxies(attribute(innermost, "unwrapped", innermost))


def _is_rsl_rls(env: Env) -> bool:
    return hasattr(env.__class__, "get_observations") and hasattr(env.__class__, "step")


def _is_mani_skills(simulator: Env) -> bool:
    return is_a(simulator, "mani_skill.BaseEnv")


def _lacks_renderer(mani_skills: Env) -> bool:
    """It has no scene yet at its first reset, which its constructor makes."""
    return mani_skills.scene is not None and not mani_skills.scene.can_render()


class BatchedAdapter(VectorAdapter):
    description = "a batched simulator such as Isaac Lab or ManiSkill, or an env for rsl-rl"
    base_classes: ClassVar[tuple[str, ...]] = ("rsl_rl.env.vec_env:VecEnv",)
    trainer_classes = ("rsl_rl.runners.on_policy_runner:OnPolicyRunner",)
    counted_methods = result_methods = ("step",)
    reset_methods = ("reset",)
    is_heard_in_place = can_join = True
    find_base = staticmethod(_simulator)

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        declared = attribute(env, "auto_reset", not _is_mani_skills(self.base))
        self._resets_in_step = getattr(attribute(self.base, "cfg"), "auto_reset", declared)
        self._ignores_terminations = False
        # Read now, since rsl-rl fills it with random lengths as it begins to learn.
        lengths = self._episode_lengths()
        self._lengths_at_start = None if lengths is None else lengths + 0
        self._first_observations: dict[int, object] | None = {}  # None after the first step
        self._run_at_reset: runs.Run | None = None
        self._steps_in_iteration = 0

    @classmethod
    def matches(cls, env: Env) -> bool:
        outer, base = wrapped(env)[-1], _simulator(env)
        size = attribute(env, "num_envs")
        is_for_others = hasattr(outer.__class__, "step_wait")
        if size is None or is_for_others or any(is_a(e, "CPUGymWrapper") for e in layers(env)):
            return False
        if _is_rsl_rls(outer):
            return True
        if is_a(base, "VectorEnv") or attribute(base, "num_envs") is None:
            return False
        is_declared = attribute(base, "is_vector_env") or _is_mani_skills(base)
        is_batch = size != 1 or attribute(base, "episode_length_buf") is not None
        is_single = is_a(base, "Env") and not (is_batch or is_a(outer, "VectorEnv"))
        return bool(is_declared or (not is_single and has_env_shape(base)))

    @classmethod
    def beneath(cls, env: Env) -> Env | None:
        """rsl-rl's wrapper doesn't always tell a time-out from a fall, and the env beneath does."""
        inner = layers(env)[1:2] if _is_rsl_rls(env) else []
        return inner[0] if inner and BatchedAdapter.matches(inner[0]) else None

    def before_step(self) -> None:
        """The first clip begins anew if a run or a runner has come since the reset."""
        if self._first_observations is not None:
            self._read_runner(steps=0)
            observations, self._first_observations = self._first_observations, None
            if self.framework_step or runs.live_run() is not self._run_at_reset:
                for index, observation in observations.items():
                    self.trackers[index].reset(observation)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        if result is None:
            self._join()
            return
        # ManiSkill's vector env plays on after a success, which the env beneath calls the end.
        outer = callers_in(("reset",))
        self._ignores_terminations |= any(attribute(e, "ignore_terminations") for e in outer)
        chosen = _rows_in(options, self.num_envs)
        for index, tracker in self.trackers.items():
            if index in chosen:
                observation = _row(observation_in(result), index)
                tracker.reset(observation, info_of(info_in(result), index))
                if self._first_observations is not None:
                    self._first_observations[index] = observation
                    self._run_at_reset = runs.live_run()

    def on_step(self, result: Any) -> None:
        self._read_runner(steps=1)
        if len(result) == 5 and hasattr(self.env.__class__, "get_privileged_observations"):
            result = result[0], *result[2:]  # as for rsl-rl 1.x
        observations, rewards, done, *rest, infos = result
        extras = infos if isinstance(infos, Mapping) else {}
        timed_out = rest[0] if rest else extras.get("time_outs", False)
        rows, raw, self._raw_rewards = list(self.trackers), self._raw_rewards, None
        rewards = _total(rewards, rows) if raw is None else raw
        columns = [rewards, _all(done, rows), _all(timed_out, rows)]
        values = fetch([*columns, *success_column(extras, rows, self.num_envs)])
        for index, (reward, is_done, is_timed_out, *success) in zip(rows, values, strict=True):
            tracker = self.trackers[index]
            # rsl-rl's `done` includes a time-out, and its `time_outs` may be an earlier step's.
            truncated = bool(is_timed_out and (rest or is_done))
            terminated = is_done and not self._ignores_terminations and (rest or not truncated)
            if terminated or truncated:
                flags = bool(terminated), truncated
                self._end(tracker, index, _row(observations, index), reward, flags, infos)
            else:
                is_read = tracker.listener.wants_details  # which takes a transfer for each value
                tracker.hear(info_of(infos, index) if is_read else {"success": success}, reward)
                is_seen = len(rows) > 1 or tracker.listener.wants_step
                tracker.step(_row(observations, index) if is_seen else None, reward)

    def can_render(self, indices: Sequence[int]) -> bool:
        if not _is_mani_skills(base := self.base):
            return can_render(base)
        # It draws every env of the batch, which may not fit in the GPU unless the script meant to.
        return not _lacks_renderer(base) and (self.num_envs == 1 or gives_arrays(base))

    def render_advice(self) -> str:
        is_blind = _is_mani_skills(self.base) and _lacks_renderer(self.base)
        return "Give it a render_backend" if is_blind else render_advice(self.base)

    def time_step(self, index: int) -> float | None:
        return time_step_of(self.base)

    def _episode_lengths(self) -> Any:
        """Of each sub-env so far, or None."""
        return attribute(self.base, "episode_length_buf", attribute(self.base, "elapsed_steps"))

    def _end(
        self,
        tracker: EpisodeTracker,
        index: int,
        observation: object,
        reward: float,
        flags: tuple[bool, bool],
        infos: Any,
    ) -> None:
        info = info_of(infos, index)
        ending = *flags, info.get("final_info") or info
        tracker.hear(ending[2], reward)
        if self._resets_in_step:
            tracker.step_and_reset(info.get("final_observation"), reward, ending, observation)
        else:
            tracker.step(observation, reward, ending)

    def _join(self) -> None:
        """It was reset before we came, as by rsl-rl's wrapper."""
        lengths, self._lengths_at_start = self._lengths_at_start, None
        is_unstepped = attribute(self.base, "common_step_counter") == 0
        for index, tracker in self.trackers.items():
            if is_unstepped or (lengths is not None and lengths[index] == 0):
                tracker.join(None)
            else:
                tracker.join_late()

    def _read_runner(self, steps: int) -> None:
        """rsl-rl logs by iteration. This is its total of timesteps, carried across a resume."""
        for frame in frames_in(("learn",)):
            runner, iteration = map(locals_of(frame).get, ("self", "it"))
            if is_a(runner, "rsl_rl.OnPolicyRunner") and iteration is not None:
                if iteration != self.iteration:
                    self.iteration, self._steps_in_iteration = iteration, 0
                self._steps_in_iteration += steps
                self.framework_step = self._runners_step(runner, iteration), "rsl_rl"

    def _runners_step(self, runner: Any, iteration: int) -> int:
        length = runner.cfg["num_steps_per_env"]
        taken = self._steps_in_iteration if self.find_base(runner.env) is self.base else length
        batch = runner.env.num_envs * getattr(runner, "gpu_world_size", 1)
        return int((iteration * length + taken) * batch)

    def _draw(self) -> Any:
        return render(self.base)

    def _metadata(self) -> Mapping[str, Any]:
        return {"render_fps": attribute(self.base, "control_freq"), **super()._metadata()}

    def _listen_beneath(self) -> None:
        """Wrappers take no `env_ids`, so scripts reset some of the envs at the simulator itself."""
        if self.base is not beneath_proxies(self.env):
            self._interceptions.add(self.base, "step", self._note_rewards)
            if hasattr(type(self.base), "reset"):
                self._interceptions.add(self.base, "reset", partial(self._note_reset, "reset"))
        if hasattr(type(self.base), "reset_to"):
            self._interceptions.add(self.base, "reset_to", partial(self._note_reset, "reset_to"))

    def _note_reset(self, name: str, reset: Method, base: Env, /, *args: Any, **kw: Any) -> Any:
        options, result = named_arguments(base, name, args, kw), reset(base, *args, **kw)
        with guard("following the env's reset"):
            env = beneath_proxies(self.env)
            if not any(caller is env for caller in callers_in(("step", "reset"))):
                self.on_reset(result or (), options)
        return result

    def _note_rewards(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        with guard("following the env's step"):  # the sum is a copy, and spans an action chunk
            earlier = 0 if self._raw_rewards is None else self._raw_rewards
            self._raw_rewards = earlier + _total(result[1], list(self.trackers))
        return result


def _rows_in(options: Mapping[str, Any], size: int) -> Container[int]:
    """Those that a reset was for. They may be given as indices, a mask or a slice."""
    chosen = next((options[n] for n in _SUBSET_NAMES if options.get(n) is not None), slice(None))
    if isinstance(chosen, slice):
        return range(size)[chosen]
    chosen = to_array(chosen).reshape(-1)
    return set(np.arange(size)[chosen if chosen.dtype == bool else chosen.astype(int)].tolist())


def _total(rewards: Any, rows: Sequence[int]) -> Any:
    """A team's are a dict by agent."""
    is_team = isinstance(rewards, Mapping)
    return sum(pick(each, rows) for each in rewards.values()) if is_team else pick(rewards, rows)


def _all(flags: Any, rows: Sequence[int]) -> Any:
    each = flags.values() if isinstance(flags, Mapping) else [flags]
    return reduce(mul, (pick(batch, rows) for batch in each))


def _row(observations: Any, index: int) -> object:
    """A view, or None if they hold something that is not one of each sub-env."""
    with suppress(TypeError, IndexError):
        return row_of(observations, index)
    return None
