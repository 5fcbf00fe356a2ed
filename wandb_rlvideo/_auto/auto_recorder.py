"""Finding each outermost env at its reset, and giving it its place before its first step."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable
from typing import Any

from .._envs.adapter import Adapter
from .._envs.counting import ENV_CALLS
from .._envs.dispatcher import Method
from .._envs.intercept import CallUnderWay
from .._envs.layers import Env
from .._envs.registry import api_of
from .._envs.stack import callers_in
from .._identity_map import IdentityMap
from .._messages import guard
from .._recorder.options import RecordOptions
from .._steps.counter import StepCounter
from .._wandb import lifecycle
from .._wandb.session import Session
from .candidate import Candidate
from .choice import Choice, claim, is_idle_rank
from .env_classes import EnvClasses
from .found_env import FoundEnv
from .purpose import Purpose, Role, functions_on_stack, purpose_of

_DOING = "looking for the training env"
_STEPS_OF_A_GLANCE = 10  # a script may step an env a few times just to see what it returns


class _Thread(threading.local):
    resetting: Env = None


_thread = _Thread()


class AutoRecorder(lifecycle.ClipSource):
    outlives_fork = True

    def __init__(
        self, options: RecordOptions, count: Callable[[Env], StepCounter], *, may_replay: bool
    ) -> None:
        """`count` is called at each reset, and has that env's steps counted."""
        self._options = options
        self._evaluation_options = dataclasses.replace(options, key=f"eval/{options.key}")
        self._may_replay = may_replay and options.frames in ("auto", "render")
        self._count, self._neutral = count, functions_on_stack()
        self.classes = EnvClasses()
        self._lock = threading.RLock()
        self._start_afresh()
        lifecycle.register(self)

    def _start_afresh(self) -> None:
        self._found: IdentityMap[FoundEnv] = IdentityMap()
        self._by_counter: weakref.WeakValueDictionary[StepCounter, FoundEnv]
        self._by_counter = weakref.WeakValueDictionary()
        self._latest: FoundEnv | None = None  # the last to be reset
        self._choice: Choice | None = None

    def on_reset(self, name: str, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        if _thread.resetting is env:  # by way of `super()`
            return reset(env, *args, **kwargs)
        outer = _thread.resetting
        with guard(_DOING):
            if outer is not None or self._is_nested(env):
                self._release(env)
            else:
                call = CallUnderWay(env, name)
                with self._lock:
                    self._before_reset(env)
                reset = call.with_newcomers(reset)
        _thread.resetting = env
        try:
            return reset(env, *args, **kwargs)
        finally:
            _thread.resetting = outer

    def on_init(self, name: str, init: Method, env: Env, /, *args: Any, **kwargs: Any) -> None:
        """For an API that has no reset, where an env is ready as soon as it is made."""
        outer, _thread.resetting = _thread.resetting, env
        try:
            init(env, *args, **kwargs)
        finally:
            _thread.resetting = outer
        if outer is None:
            self.on_reset(name, lambda _: None, env)

    def key_for(self, key: str, counter: StepCounter | None) -> str:
        """For a video that the script makes, of the env of `counter` or else of the latest one."""
        found = self._by_counter.get(counter) if counter else self._latest
        counter = counter or (found.candidate.counter if found else None)
        leader = self._choice.leader if self._choice else None
        is_apart = bool(counter and counter.is_evaluation) or bool(
            found and found.is_borrowed and not found.candidate.has_own_recorder
        )
        if found and found.succession and leader and leader.current.recorder:
            is_apart |= found.succession is not leader
        return self._evaluation_options.key if is_apart and key == self._options.key else key

    def before_worker_starts(self) -> None:
        if (choice := self._choice) and choice.leader and choice.leader.steps > _STEPS_OF_A_GLANCE:
            claim(Role.TRAINING, choice.session)

    def why_no_clip(self) -> str:
        if self._choice and self._choice.is_idle_rank:
            return "this is one of several ranks, and it has no W&B run, so it films nothing"
        if self._choice:
            return "no env was filmed here. To film one by hand, wrap it in record(env)"
        seen = "was stepped from Python" if self._latest else "that we know was reset here"
        return (
            f"no env {seen}. For one that lives inside jit, or has an API of its own, use a "
            "wandb_rlvideo.Recorder. If another program is started to train, run that one"
        )

    def wrap_up(self, session: Session | None) -> None:
        with self._lock:
            if self._choice and session in (None, self._choice.session):
                self._choice.decide()

    def save_best(self) -> None:
        self.wrap_up(None)

    def forget(self) -> None:
        """The step function would read a stale copy of the parent's variables."""
        self._lock = threading.RLock()
        if callable(self._options.step):
            self._options = dataclasses.replace(self._options, step=None)
            self._evaluation_options = dataclasses.replace(self._evaluation_options, step=None)
        self._start_afresh()

    def close(self) -> None:
        self.classes.stop()
        with guard("closing the recorder"):
            self.wrap_up(None)
            for env in self._found:
                self._release(env)
            for succession in self._choice.successions() if self._choice else ():
                if recorder := succession.current.recorder:
                    recorder.wrap_up(None)

    def _is_nested(self, env: Env) -> bool:
        return any(each is not env and self._found.get(each) for each in callers_in(ENV_CALLS))

    def _release(self, env: Env) -> None:
        if (found := self._found.get(env)) and not found.candidate.is_released:
            found.candidate.release()

    def _current_choice(self) -> Choice:
        session = self._options.session()
        if self._choice is None or self._choice.session is not session:
            self.wrap_up(None)
            self._choice = Choice(session, self._options.step_name)
        return self._choice

    def _before_reset(self, env: Env) -> None:
        counter, found = self._count(env), self._found.get(env)
        if found:
            purpose = found.purpose_now(env)
        else:
            purpose = purpose_of(env, api_of(env) or Adapter, self._neutral)
        if found is None or found.is_outdated(purpose, self._choice):
            if found:
                found.candidate.release()
            if found and purpose.role > max(found.candidate.purpose.role, Role.EVALUATION):
                counter.restart()
                self._count(env)
            found = self._add(env, counter, purpose)
        found.before_reset(purpose, self._choice)
        self._latest = found

    def _add(self, env: Env, counter: StepCounter, purpose: Purpose) -> FoundEnv:
        """A recorder has to hear the reset, though only the first step shows that it is needed."""
        counter.mark(evaluation=(is_evaluation := purpose.role is Role.EVALUATION))
        options = self._evaluation_options if is_evaluation else self._options
        candidate = Candidate(env, purpose, counter, options, self._may_replay)
        found = self._by_counter[counter] = FoundEnv(candidate, self._neutral)
        self._found.set(env, found)
        if purpose.role is not Role.CHECK:
            candidate.survey(env)
            if not (self._is_next_in_list(purpose) or is_idle_rank(options.session())):
                candidate.attach(env)
            candidate.listen(env, self._before_step)
        return found

    def _is_next_in_list(self, purpose: Purpose) -> bool:
        """Of a thousand envs that are reset in one loop, only the first is likely to be filmed."""
        latest = self._latest.candidate if self._latest else None
        return bool(latest and latest.purpose == purpose and not (latest.steps or latest.is_gone))

    def _before_step(self, candidate: Candidate, env: Env) -> bool:
        """Returns whether to be called at the next step too."""
        if _thread.resetting is env:  # envpool's reset ends as a step does
            return True
        with self._lock:
            found = self._found.get(env)
            if found is None or found.candidate is not candidate:  # it was found before a fork
                return False
            if found.succession is None and self._is_nested(env):
                candidate.release()
                return False
            return found.before_step(env, self._current_choice())
