"""Finding each outermost env at its reset, and giving it its place before its first step."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._envs.adapter import Adapter
from .._envs.counting import ENV_CALLS
from .._envs.dispatcher import Method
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
from .inspection import has_recorder
from .purpose import Purpose, Role, functions_on_stack, purpose_of
from .succession import Succession

_DOING = "looking for the training env"
_STEPS_OF_A_GLANCE = 10  # a script may step an env a few times just to see what it returns


@dataclass
class _Found:
    candidate: Candidate
    succession: Succession | None = None  # known from its first step on
    choice: Choice | None = None  # in which it has that place
    rivals_steps: int | None = None  # those of its succession, at its own last reset
    is_borrowed: bool = False  # whether it trains, but is being evaluated on or checked just now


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
        self._found: IdentityMap[_Found] = IdentityMap()
        self._by_counter: weakref.WeakValueDictionary[StepCounter, _Found]
        self._by_counter = weakref.WeakValueDictionary()
        self._latest: _Found | None = None  # the last to be reset
        self._choice: Choice | None = None

    def on_reset(self, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        if _thread.resetting is env:  # by way of `super()`
            return reset(env, *args, **kwargs)
        outer = _thread.resetting
        with guard(_DOING):
            if outer is not None or self._is_nested(env):
                self._release(env)
            else:
                with self._lock:
                    reset = self._before_reset(env, reset)
        _thread.resetting = env
        try:
            return reset(env, *args, **kwargs)
        finally:
            _thread.resetting = outer

    def on_init(self, init: Method, env: Env, /, *args: Any, **kwargs: Any) -> None:
        """For an API that has no reset, where an env is ready as soon as it is made."""
        outer, _thread.resetting = _thread.resetting, env
        try:
            init(env, *args, **kwargs)
        finally:
            _thread.resetting = outer
        if outer is None:
            self.on_reset(lambda _: None, env)

    def key_for(self, key: str, counter: StepCounter | None) -> str:
        """For a video that the script makes, of the env of `counter` or else of the latest one."""
        found = self._by_counter.get(counter) if counter else self._latest
        counter = counter or (found.candidate.counter if found else None)
        leader = self._choice.leader if self._choice else None
        is_apart = bool(counter and counter.is_evaluation)
        if found and found.succession and leader and leader.current.recorder:
            is_apart |= found.is_borrowed or found.succession is not leader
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

    def _before_reset(self, env: Env, reset: Method) -> Method:
        """Returns what to call in the place of `reset`."""
        counter, found = self._count(env), self._found.get(env)
        purpose = self._purpose_of(env, found)
        if found is None or self._needs_new_candidate(found, purpose):
            found = self._add(env, counter, purpose, found)
            reset = self._stand_by(found.candidate, env, reset)
        elif found.succession is None:
            found.candidate.update(purpose)
        else:
            self._note_borrowing(found, purpose)
        succession = found.succession or self._succession_of(found.candidate)
        found.rivals_steps = succession.steps if succession else None
        self._latest = found
        return reset

    def _purpose_of(self, env: Env, found: _Found | None) -> Purpose:
        if found and found.candidate.has_own_recorder and found.candidate.counter.is_evaluation:
            return Purpose(Role.EVALUATION)  # as that recorder's key or folder may say
        api = found.candidate.api if found else api_of(env) or Adapter
        return purpose_of(env, api, self._neutral)

    def _succession_of(self, candidate: Candidate) -> Succession | None:
        return self._choice.succession_of(candidate) if self._choice else None

    def _needs_new_candidate(self, found: _Found, purpose: Purpose) -> bool:
        candidate, succession = found.candidate, found.succession
        if candidate.is_released:  # it gets another turn if the env in its place has stood still
            is_stale = found.choice is not self._choice
            return is_stale or succession is None or succession.steps == found.rivals_steps
        if purpose.role is candidate.purpose.role:
            return False
        has_trained = succession and candidate.purpose.role > Role.EVALUATION
        is_checked = succession and purpose.role is Role.CHECK
        return purpose.role is Role.TRAINING or not (has_trained or is_checked)

    def _add(
        self, env: Env, counter: StepCounter, purpose: Purpose, before: _Found | None
    ) -> _Found:
        if before:
            before.candidate.release()
            if purpose.role > max(before.candidate.purpose.role, Role.EVALUATION):
                counter.restart()
                self._count(env)
        counter.mark(evaluation=(is_evaluation := purpose.role is Role.EVALUATION))
        options = self._evaluation_options if is_evaluation else self._options
        found = self._by_counter[counter] = _Found(
            Candidate(env, purpose, counter, options, self._may_replay)
        )
        self._found.set(env, found)
        return found

    def _stand_by(self, candidate: Candidate, env: Env, reset: Method) -> Method:
        """A recorder has to hear the reset, though only the first step shows that it is needed."""
        if candidate.purpose.role is Role.CHECK:
            return reset
        candidate.survey(env)
        latest = self._latest and self._latest.candidate
        is_next_in_list = (
            latest and latest.purpose == candidate.purpose and not (latest.steps or latest.is_gone)
        )
        is_needed = not (is_next_in_list or is_idle_rank(self._options.session()))
        in_place = candidate.attach(env) if is_needed else None
        candidate.listen(env, self._before_step)
        return in_place.resetting(reset) if in_place else reset

    def _note_borrowing(self, found: _Found, purpose: Purpose) -> None:
        candidate, succession = found.candidate, found.succession
        is_other_use = purpose.role is not candidate.purpose.role
        found.is_borrowed = is_other_use and purpose.role <= Role.EVALUATION
        if candidate.recorder and succession and not candidate.is_released:
            candidate.recorder.set_paused(found.is_borrowed or not succession.is_filmed)
            candidate.watch()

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
            if found.succession is None and self._is_lent(found, env):
                return True
            if found.choice is not (choice := self._current_choice()):
                self._place(found, env, choice)
            elif found.is_borrowed:
                self._note_borrowing(found, self._purpose_of(env, found))
            elif candidate.recorder and has_recorder(candidate.recorder.adapter.env):
                candidate.survey(env)
            assert found.succession
            if found.is_borrowed or candidate.is_released:
                return found.is_borrowed
            return choice.review(found.succession)

    def _is_lent(self, found: _Found, env: Env) -> bool:
        """Whether an env that was reset as if to train takes its first steps in an evaluation."""
        is_evaluating = purpose_of(env, found.candidate.api, self._neutral).role <= Role.EVALUATION
        return is_evaluating and found.candidate.purpose.role > Role.EVALUATION

    def _place(self, found: _Found, env: Env, choice: Choice) -> None:
        candidate = found.candidate
        candidate.survey(env)
        if candidate.counter.is_evaluation and candidate.has_own_recorder:
            candidate.update(Purpose(Role.EVALUATION))  # as its key or its folder says
        succession = choice.succession_of(candidate)
        is_its_turn = (
            succession is None
            or succession.current.is_gone
            or succession.steps == found.rivals_steps
        )
        if is_its_turn and not choice.is_idle_rank:
            candidate.attach(env)
        if succession is None:
            choice.enter(candidate)
        elif is_its_turn:
            succession.pass_to(candidate)
        else:
            candidate.release()
        found.choice, found.succession = choice, choice.succession_of(candidate)
        if candidate.recorder and not (candidate.steps or candidate.is_released):
            candidate.recorder.begin()
