"""A callback for Stable-Baselines3."""

from __future__ import annotations

import copy
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from ._base import checks
from ._base.checks import is_off
from ._base.messages import guard
from ._envs.apis.vec_env import ModelSteps
from ._envs.layers import frames_in
from ._envs.vector import row_of
from ._film import sb3_signals
from ._film.env_recorder import EnvRecorder
from ._film.evaluation import Evaluation, Policy, sb3_policy
from ._recorder.options import RecordOptions
from ._wandb import lifecycle

__all__ = ["VideoCallback"]

_READING = "reading the policy's signals"


class VideoCallback(BaseCallback, lifecycle.ClipSource):  # type: ignore[misc]
    """Log clips of a model while it learns, tagged with its `num_timesteps`.

    With `overlay`, the policy's value and its action probabilities become signals of each clip.

    Args:
        eval_env: Film the policy here, and not the training env: on the schedule, and when
            training ends. As the child of an `EvalCallback` or `EveryNTimesteps`, with no
            schedule, it films each time that it is called. With `keep=`, it chooses among
            `episodes` episodes each time.
        deterministic: Whether the policy acts deterministically in `eval_env`.
        **options: The keywords of `wandb_rlvideo.record`.

    Example:
        >>> import stable_baselines3, wandb_rlvideo
        >>> model = stable_baselines3.A2C("MlpPolicy", "CartPole-v1")
        >>> _ = model.learn(50, callback=wandb_rlvideo.sb3.VideoCallback(every_steps=10_000))
        >>> wandb_rlvideo.clips()[0].step_source
        'sb3'
    """

    def __init__(self, eval_env: Any = None, *, deterministic: bool = True, **options: Any) -> None:
        super().__init__()
        self._is_off = is_off()
        if self._is_off:
            return
        checks.flag("deterministic", deterministic)
        self._options = RecordOptions.from_keywords(options)
        self._deterministic = deterministic
        self._last_step = 0
        self._filming: Any = None  # the model or policy
        self._given_step: int | None = None
        self._training: EnvRecorder | None = None
        self._earlier: EnvRecorder | None = None  # that of the last `learn`
        self._evaluation: Evaluation | None = None
        self._schedule = self._options.schedule()
        self._is_scheduled = False  # whether the next `film` is the schedule's, and not the user's
        self._training_episodes = 0
        self._filmed_at: int | None = None
        if eval_env is not None:
            is_vector = isinstance(eval_env, VecEnv)
            self._eval_env = eval_env if is_vector else DummyVecEnv([lambda: eval_env])
            self._evaluation = Evaluation(self._eval_env, self._options, self._step, one_clip=True)

    def request_clip(self) -> None:
        """Make a clip due now."""
        if self._is_off:
            return
        self._schedule.request()
        if self._training:
            self._training.request_clip()

    def film(self, policy: Any = None, *, step: int | None = None) -> None:
        """Film in `eval_env` now. This is for loops that take no SB3 callback, such as BC's.

        Args:
            policy: A model or policy with SB3's `predict`. By default, the model being trained.
            step: The clip's global step. By default, the model's `num_timesteps`, if it has any.
        """
        if self._is_off:
            return
        is_chosen, self._is_scheduled = not self._is_scheduled, False
        policy = getattr(self, "model", None) if policy is None else policy
        if self._evaluation is None or not hasattr(policy, "predict"):
            raise ValueError("film() needs eval_env=, and a policy that has a predict method")
        self._given_step = None if step is None else checks.whole_number("step", step, least=0)
        self._filming, cost = policy, self._options.session().account.cost
        self._schedule.begin_clip(cost, self._options.key, is_chosen=is_chosen)
        began = time.monotonic()
        with (
            guard("filming in eval_env"),
            _undisturbed(policy),
            self._normalised(policy) as prepare,
        ):
            for _ in self._evaluation.play(self._player(policy, prepare, self._evaluation)):
                pass
        self._schedule.charge(cost, time.monotonic() - began)

    def _player(self, policy: Any, prepare: Callable[[Any], Any], evaluation: Evaluation) -> Policy:
        predict = sb3_policy(policy, self._deterministic)

        def act(observation: Any, first: Any, env: Any) -> Any:
            action = predict(observation := prepare(observation), first, env)
            if self._options.overlay:
                with guard(_READING):
                    evaluation.annotate(sb3_signals.after_predict(policy, observation, action))
            return action

        return act

    def _init_callback(self) -> None:
        if self._is_off:
            return
        self._filming = self.model
        if self._evaluation is None:
            self._check_sees_every_step()
            self._close_training()
            self._training = EnvRecorder(self.training_env, self._options, self._step)
            lifecycle.register(self)

    def _on_training_start(self) -> None:
        if self._is_off:
            return
        self._check_sees_every_step()
        is_fresh = self.locals.get("reset_num_timesteps") or not self.model.num_timesteps
        goes_on = not is_fresh and self.model.num_timesteps == self._last_step
        with guard("starting to film"):
            self._last_step = self.model.num_timesteps
            self._options.session().rule.framework = ModelSteps(self.model)  # for other recorders
            if not goes_on:
                self._schedule, self._filmed_at = self._options.schedule(), None
            elif self._training and self._earlier:
                self._training.continue_from(self._earlier)
            if self._training and is_fresh:  # SB3 has just reset the env
                for index, tracker in self._training.adapter.trackers.items():
                    tracker.join(row_of(self.model._last_obs, index))

    def _check_sees_every_step(self) -> None:
        if self._evaluation is None and self.parent is not None:
            raise ValueError(
                f"under {type(self.parent).__name__}, VideoCallback sees only some of training's "
                "steps. Give it eval_env=, or pass it to learn() directly."
            )

    def _on_step(self) -> bool:
        if self._is_off:
            return True
        if self._training:
            self._hear_step(self._training)
        elif self._is_due():
            self._is_scheduled = self.parent is None
            self._film_model()
        self._last_step = self.model.num_timesteps
        return True

    def catch_up(self) -> None:
        """For a callback that comes before this one, and that labels the next episode."""
        if self._training and any(frames_in(("on_step",))):
            self._hear_step(self._training)

    def _hear_step(self, training: EnvRecorder) -> None:
        if self._last_step != self.model.num_timesteps:
            self._last_step = self.model.num_timesteps
            if self._options.overlay:
                self._annotate(training)
            result = tuple(map(self.locals.get, ("new_obs", "rewards", "dones", "infos")))
            if not (training.is_quiet and training.is_quiet(result)):
                training.after_step(result)

    def _on_training_end(self) -> None:
        if self._is_off:
            return
        self._close_training()
        self._options.session().rule.framework = ModelSteps(self.model)  # which may now be dropped
        if self._evaluation and self._filmed_at != self.model.num_timesteps:
            self._film_model()

    def _annotate(self, training: EnvRecorder) -> None:
        if filming := next((each for each in training.recorders if each.clip), None):
            began = time.monotonic()
            with guard(_READING):
                training.annotate(sb3_signals.in_training(self.model, self.locals))
            filming.charge(time.monotonic() - began)

    def _is_due(self) -> bool:
        if self.parent is not None and not self._options.has_schedule:
            return True
        if self._options.every_episodes:
            self._training_episodes += int(np.sum(self.locals.get("dones", 0)))
        return self._schedule.take_due(
            self.num_timesteps, self._training_episodes, time.monotonic()
        )

    def _film_model(self) -> None:
        self._filmed_at = self.model.num_timesteps
        self.film()

    def _close_training(self) -> None:
        if self._training:
            self._training.close()
            self._earlier, self._training = self._training, None

    def _step(self) -> tuple[int | None, str | None]:
        if self._given_step is not None:
            return self._given_step, "step"
        steps = getattr(self._filming, "num_timesteps", None)
        return (None, None) if steps is None else (int(steps), "sb3")

    @contextmanager
    def _normalised(self, policy: Any) -> Iterator[Any]:
        """Yield a function that makes `eval_env`'s observations what the policy trained on."""
        source = getattr(policy, "get_vec_normalize_env", lambda: None)()
        target = unwrap_vec_normalize(self._eval_env)
        if target is None:
            yield source.normalize_obs if source else lambda observation: observation
            return
        for name in ("obs_rms", "ret_rms"):
            if source and name in vars(source):
                setattr(target, name, copy.deepcopy(getattr(source, name)))
        was_training, target.training = target.training, False
        try:
            yield lambda observation: observation
        finally:
            target.training = was_training


@contextmanager
def _undisturbed(policy: Any) -> Iterator[None]:
    """Leave every random stream that training draws from, and the network's mode, as they were."""
    network = getattr(policy, "policy", policy)
    was_training = getattr(network, "training", None)
    # SBX keeps JAX's random keys in its policy, and replaces them as it samples.
    attributes = dict(getattr(network, "__dict__", {}))
    space = getattr(policy, "action_space", None)
    sampler = None if space is None else space.np_random.bit_generator
    states = random.getstate(), np.random.get_state(), sampler and sampler.state
    device = getattr(policy, "device", None)
    try:
        with torch.random.fork_rng(devices=[device] if device and device.type == "cuda" else []):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if sampler:
            sampler.state = states[2]
        getattr(network, "__dict__", {}).update(attributes)
        if was_training:
            network.train()
