"""Finding each outermost env at its reset, and giving it its place before its first step."""

from __future__ import annotations

import dataclasses
import inspect
import threading
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any

from .._base.identity_map import IdentityMap
from .._base.messages import guard
from .._envs.counting import ENV_CALLS, EnvClock
from .._envs.intercept import CallUnderWay, Dispatcher, Interceptions, Method
from .._envs.layers import Env, beneath_proxies, callers_in
from .._envs.registry import api_of
from .._recorder.options import RecordOptions
from .._step.counts import StepCounter
from .._wandb import lifecycle
from .env_rule import Place, is_idle_rank, mention_unfilmed
from .found_env import FoundEnv, evaluation_key, has_recorder, is_any_recorded
from .purpose import Purpose, PurposeReader, Role

_DOING = "looking for the training env"


class EnvClasses:
    """An env need not call its base class, so we listen in each subclass, present and future."""

    def __init__(self) -> None:
        self._interceptions = Interceptions()
        self._bases: dict[type, Any] = {}  # each with the `__init_subclass__` that it had
        self._is_stopped = False

    def listen(self, base: Any, names: Iterable[str], listener: Method) -> None:
        """`listener` is given the method's name, before the usual arguments."""
        if self._is_stopped:  # in a vector env's worker, which imports the library later
            return

        def listen_in(cls: type[object]) -> None:
            for name in names:
                if _needs_listener(cls, name):
                    self._interceptions.add_to_class(cls, name, partial(listener, name))
            for subclass in cls.__subclasses__():
                listen_in(subclass)

        def init_subclass(cls: Any, /, **keywords: Any) -> None:
            (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**keywords)
            with guard("looking for the training env"):
                listen_in(cls)

        own = self._bases[base] = vars(base).get("__init_subclass__")
        base.__init_subclass__ = classmethod(init_subclass)
        listen_in(base)

    def stop(self) -> None:
        self._is_stopped = True
        self._interceptions.remove()
        while self._bases:
            base, own = self._bases.popitem()
            if own:
                base.__init_subclass__ = own  # type: ignore[method-assign]
            else:
                del base.__init_subclass__


def _needs_listener(cls: type, name: str) -> bool:
    if cls.__module__ in ("gymnasium.core", "gym.core") and cls.__name__ == "Env":
        return False  # it is no env itself, and torch.compile can't follow `super()` to a listener
    method = inspect.getattr_static(cls, name, None)
    if isinstance(method, Dispatcher):
        return not method.hears_every_instance
    return inspect.isfunction(method) and not getattr(method, "__isabstractmethod__", False)


class _Thread(threading.local):
    resetting: Env = None


_thread = _Thread()


class EnvFinder(lifecycle.ClipSource):
    outlives_fork = True

    def __init__(self, options: RecordOptions, counting: Interceptions) -> None:
        """`counting` takes the interceptions that count steps, which have to outlast this."""
        self._options = options
        self._counting, self._reader = counting, PurposeReader()
        self.classes = EnvClasses()
        self._lock = threading.RLock()
        self._start_afresh()
        lifecycle.register(self)

    def _start_afresh(self) -> None:
        self._found: IdentityMap[FoundEnv] = IdentityMap()
        self._by_counter: weakref.WeakValueDictionary[StepCounter, FoundEnv]
        self._by_counter = weakref.WeakValueDictionary()
        self._clocks: IdentityMap[EnvClock] = IdentityMap()
        self._latest: FoundEnv | None = None  # the last to be reset
        self._training = Place(self._options, is_evaluation=False)
        self._evaluation = Place(self._options, is_evaluation=True)
        self._was_stepped = False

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

    def on_trainer(self, name: str, init: Method, trainer: Any, /, *args: Any, **kw: Any) -> None:
        """It is made with its env, which need have no base class."""
        env = beneath_proxies(args[0] if args else kw.get("env"))
        if api_of(env) and self._found.get(env) is None:
            self.on_reset(name, lambda _: None, env)
        init(trainer, *args, **kw)

    def key_for(self, key: str, counter: StepCounter | None) -> str:
        """For a video that the script makes, of the env of `counter` or else of the latest one."""
        found = self._by_counter.get(counter) if counter else self._latest
        holder = self._training.env
        if found is None:
            is_apart = bool(counter and counter.is_evaluation and holder)
        elif found.purpose.role is Role.EVALUATION:
            is_apart = not (found.is_borrowed and found.has_own_recorder)
        else:
            is_other = holder is not None and holder is not found and holder.recorder is not None
            is_apart = is_other or (found.counter.is_evaluation and holder not in (None, found))
        return evaluation_key(key) if is_apart and key == self._options.key else key

    def before_worker_starts(self) -> None:
        self._training.tell_workers()
        self._evaluation.tell_workers()

    def why_no_clip(self) -> str:
        if self._was_stepped and is_idle_rank(self._options.session()):
            return "this is one of several ranks, and it has no W&B run, so it films nothing"
        if self._was_stepped:
            return "no env was filmed here. To film one by hand, wrap it in record(env)"
        seen = "was stepped from Python" if self._latest else "that we know was reset here"
        return (
            f"no env {seen}. For one that lives inside jit, use a wandb_rlvideo.Recorder, and wrap "
            "one of a plain class in record(env). If another program is started to train, run that"
        )

    def leave_envs_to_parent(self) -> None:
        self.close()

    def forget(self) -> None:
        """The step function would read a stale copy of the parent's variables."""
        self._lock = threading.RLock()
        if callable(self._options.step):
            self._options = dataclasses.replace(self._options, step=None)
        self._start_afresh()

    def close(self) -> None:
        self.classes.stop()
        with guard("closing the recorder"):
            self._training.wrap_up()
            self._evaluation.wrap_up()
            for env in self._found:
                self._release(env)

    def _is_nested(self, env: Env) -> bool:
        """In an env that we have found, or in one of a plain class that the script records."""
        outer = [each for each in callers_in(ENV_CALLS) if beneath_proxies(each) is not env]
        return any(map(self._found.get, outer)) or bool(outer and is_any_recorded(outer))

    def _release(self, env: Env) -> None:
        if (found := self._found.get(env)) and not found.is_released:
            found.release()

    def _count(self, env: Env) -> StepCounter:
        clock = self._clocks.setdefault(env, lambda: EnvClock(lambda: self._options))
        clock.follow(env, self._counting)
        assert clock.counter
        return clock.counter

    def _place_of(self, found: FoundEnv) -> Place:
        return self._evaluation if found.role is Role.EVALUATION else self._training

    def _before_reset(self, env: Env) -> None:
        """A recorder has to hear the reset, though only the first step shows that it is needed."""
        counter, found, latest = self._count(env), self._found.get(env), self._latest
        is_new = found is None or found.is_released or found.role is Role.CHECK
        if found is None or found.is_released:
            found = FoundEnv(env, counter, self._options, self._before_step)
            self._found.set(env, found)
        self._latest = self._by_counter[counter] = found
        self._use(found, self._reader.purpose_of(env, found.api))
        found.is_at_reset, place = True, self._place_of(found)
        place.note_reset(found)
        if found.role is Role.CHECK:
            return
        if place.env is found and found.is_in_earnest():
            place.confirm(found)
        if is_new:
            found.survey(env)
        # Of a thousand envs that are reset in one loop, only the first is likely to be filmed.
        is_next_in_loop = (
            latest is not None
            and latest is not found
            and latest.is_at_reset
            and latest.purpose == found.purpose
            and not latest.is_gone
        )
        may_be_filmed = place.env is not found and (is_new or place.is_open_to(found))
        if may_be_filmed and not (is_next_in_loop or is_idle_rank(self._options.session())):
            found.attach(env)
        found.watch()

    def _use(self, found: FoundEnv, purpose: Purpose) -> None:
        if purpose.role > Role.EVALUATION and self._evaluation.env is found:  # it now trains
            self._evaluation.vacate()
        if purpose.role is Role.TRAINING > found.role and found.recorder:
            found.recorder.discard()  # what came before the trainer is not on its curves
        found.use_for(purpose)
        holder = self._training.env
        if holder and holder is not found and holder.role is Role.TRAINING > found.role:
            # Beside the env that a framework trains on, its steps can't be those of training.
            found.counter.set_use(is_evaluating=True, is_ignored=purpose.role is Role.CHECK)
        if found.recorder:
            found.recorder.set_paused(found.is_borrowed or self._place_of(found).env is not found)

    def _before_step(self, found: FoundEnv, env: Env) -> bool:
        """Returns whether to be called at the next step too."""
        if _thread.resetting is env:  # envpool's reset ends as a step does
            return True
        with self._lock:
            if self._found.get(env) is not found:  # it was found before a fork
                return False
            is_at_reset, found.is_at_reset = found.is_at_reset, False
            is_first = not found.calls
            if is_at_reset:
                found.note_task(env)
            if is_first and self._is_nested(env):
                found.release()
                return False
            was_filmed = self._place_of(found).env is found and not found.is_borrowed
            # Evaluation may leave an env reset, or in mid-episode, for training to go on with.
            if found.is_borrowed or (is_first and found.role is Role.EVALUATION):
                self._use(found, self._reader.purpose_of(env, found.api))
                if found.is_borrowed:
                    return True
            found.calls += 1
            self._was_stepped, place = True, self._place_of(found)
            if is_first or (is_at_reset and found.recorder and has_recorder(env)):
                found.survey(env)
            # The key or the folder of its own recorder may say that it evaluates.
            is_misplaced = found.has_own_recorder and found.counter.is_evaluation
            if (is_misplaced and place is self._training) or not place.is_open_to(found):
                return self._pass_over(found, place)
            if place.env is not found:
                place.give_to(found, env)
            if found.recorder and not was_filmed:
                found.recorder.set_paused(False)
                if is_at_reset:
                    found.recorder.begin()
            place.save_progress()
            if found.is_in_earnest() or found.role is not Role.UNKNOWN or found.why_not:
                place.confirm(found)
            return not found.is_in_earnest()

    def _pass_over(self, found: FoundEnv, place: Place) -> bool:
        """It is watched on, since the logged step may yet turn out to rise with it."""
        found.detach(discard=True)
        if place.env is found:
            place.vacate()
        holder = place.env
        if place is self._evaluation or holder is None:
            return False
        if found.is_in_earnest():
            is_alike = holder.purpose.site == found.purpose.site
            is_known = holder.role is Role.TRAINING or place.has_step(holder)
            if not (is_alike or is_known or found.has_own_recorder or holder.has_own_recorder):
                mention_unfilmed(found)
            found.sleeps_until = self._options.session().rule.heard
        return True
