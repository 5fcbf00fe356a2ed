"""Counting steps at the outermost env, which is found on the call stack during a reset."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeAlias

from .._base.identity_map import IdentityMap
from .._recorder.clock import Clock
from .._recorder.labels import Row
from .._step.counts import StepCounter
from .._step.rule import Framework
from .._wandb import worker_channel
from .._wandb.destination import Destination
from .._wandb.session import Session
from .adapter import Adapter
from .intercept import Interceptions, Method, reinstall
from .layers import Env, attribute, callers_in, is_a, layers
from .registry import APIS, api_of
from .tap import Tap, count, labels_of, tap_on

_ENV_CLASSES = {name for api in APIS for name in api.class_names}
ENV_CALLS = {
    name for api in APIS for name in (*api.reset_methods, *api.counted_methods, *api.result_methods)
}
Interception: TypeAlias = "weakref.finalize[..., Any] | None"  # None: the env counts itself
_counters: IdentityMap[tuple[StepCounter, Interception]] = IdentityMap()
# Set under `monitor()`: it reads from the call stack what the env is being reset for.
note_use: Callable[[StepCounter, Env], None] | None = None


class EnvClock(Clock):
    """The clock of a recorder that has an env, which is counted."""

    def __init__(
        self,
        destination: Callable[[], Destination],
        framework: Framework | None = None,
        *,
        name: str | None = None,
    ) -> None:
        """A recorder has a `name`, which is that of its key or of its files."""
        super().__init__(destination, framework)
        self._name = name
        self._steps_at_last_reset = -1
        self._interception: Interception = None

    def follow(self, env: Env, interceptions: Interceptions, *, in_reset: bool = True) -> None:
        """Call as `env` is being reset, from within whatever wraps it.

        At any other time `env` itself is counted, since a wrapper's step may have begun already.
        """
        reinstall()
        counter, is_new = self.counter, False
        if (
            counter is None
            or counter.is_wrapped
            or counter.steps == self._steps_at_last_reset
            or not _is_in_place(self._interception)
        ):
            chain = [env, *envs_on_stack()] if in_reset else layers(env)[::-1]
            for inner, _ in filter(None, map(_counters.get, chain)):
                inner.set_wrapped(True)
            counter, self._interception = _counter_of(chain[-1], interceptions)
            self.counter = counter
            counter.set_wrapped(False)
            if self._name is not None:
                counter.is_filmed = True
                counter.mark_name(self._name)
            _claim_workers_steps(env, counter)
            is_new = not counter.steps
        if note_use and (is_new or counter.is_evaluating or counter.is_ignored):
            note_use(counter, counter.env())
        counter.is_closed = False
        self.join(self.destination().session())
        self._steps_at_last_reset = counter.steps

    def join(self, session: Session) -> None:
        """An env that is filmed counts for its recorder's run, which need not be the monitor's."""
        if self._name is not None or not (self.counter and self.counter.is_filmed):
            super().join(session)

    def row_of(self, env: Callable[[], Env]) -> Row:
        """For one env, which may be a part of a vector env here or in the parent process."""
        outermost = self.counter.env() if self.counter else None
        members = attribute(outermost, "envs") if outermost is not None else None
        for index, member in enumerate(members if isinstance(members, list) else ()):
            if env() is not None and labels_of(member) is labels_of(env()):
                return index, len(members)  # type: ignore[arg-type]
        return (worker_channel.parents and worker_channel.parents.own_row()) or (0, 1)


def _claim_workers_steps(env: Env, counter: StepCounter) -> None:
    """A vector env is counted here, so its workers are not to count the same steps again."""
    if channel := worker_channel.own or worker_channel.parents:
        held = (value for layer in layers(env) for value in getattr(layer, "__dict__", {}).values())
        for workers in (value for value in held if type(value) in (list, tuple) and value):
            is_vector = counter.size > 1 or not workers[1:]
            if is_vector and isinstance(_process_of(workers[0]), BaseProcess):
                counter.has_workers = True
                for index, worker in enumerate(map(_process_of, workers)):
                    channel.post_row(worker.pid, index, len(workers), counter)


def _process_of(worker: Any) -> Any:
    return getattr(worker, "__dict__", {}).get("process", worker)  # Tianshou's workers hold one


def file_names(folder: object, prefix: object) -> str:
    """What a recorder calls its files, less the folders that lead to the working directory too."""
    parts, here = Path(os.path.abspath(str(folder))).parts, Path.cwd().parts
    shared = min(len(os.path.commonprefix([parts, here])), len(parts) - 1)  # noqa: RUF071
    return " ".join([*parts[shared:], str(prefix)])


def counts_itself(env: Env, size: int) -> StepCounter:
    """Return the counter of an env that has taps of its own."""
    _counters.set(env, (counter := StepCounter(env, size), None))
    return counter


def _is_in_place(interception: Interception) -> bool:
    """It is gone if the monitor or recorder that placed it has been closed."""
    return interception is None or interception.alive


def _counter_of(env: Env, interceptions: Interceptions) -> tuple[StepCounter, Interception]:
    known = _counters.get(env)
    if known and _is_in_place(known[1]):
        return known
    api = api_of(env) or Adapter
    counter = known[0] if known else StepCounter(env, api.batch_size(env))
    counter.is_inside_another = partial(_is_inside_another, counter.env)
    for name in api.stepping_methods(env, api.counted_methods):
        if api.count:
            listener = partial(api.count, partial(count, counter), counter.size)
            interception = interceptions.add(env, name, listener)
        else:
            tap, interception = tap_on(env, name, interceptions, _stop_counting)
            tap.counter = counter
    if hasattr(env.__class__, "close"):
        interceptions.add(env, "close", partial(_close, counter))
    _counters.set(env, (counter, interception))
    return counter, interception


def _is_inside_another(env: Callable[[], Env]) -> bool:
    """For an env whose resets didn't show that: one that is counted is stepping it."""
    outer = (_counters.get(each) for each in callers_in(ENV_CALLS) if each is not env())
    return any(not counter.is_wrapped for counter, _ in filter(None, outer))


def _stop_counting(tap: Tap) -> None:
    tap.counter = None


def _close(counter: StepCounter, close: Method, /, *args: Any, **kwargs: Any) -> Any:
    counter.is_closed = True
    return close(*args, **kwargs)


def envs_on_stack() -> Iterator[Env]:
    """The envs whose reset or step this thread is in, innermost first."""
    return filter(is_env, callers_in(ENV_CALLS))


def is_env(thing: object) -> bool:
    """An agent has such methods too, so a plain class is one only if we count it already."""
    is_vector = hasattr(type(thing), "step_wait")
    return is_a(thing, *_ENV_CLASSES) or is_vector or _counters.get(thing) is not None
