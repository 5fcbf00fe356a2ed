"""Counting steps at the outermost env, which is found on the call stack during a reset."""

from __future__ import annotations

import multiprocessing
import os
import re
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from .._axis.series import names_evaluation
from .._process import process
from .._steps.clock import Clock, Framework
from .._steps.counter import Role, StepCounter
from .._wandb.destination import Destination
from .._wandb.session import Session
from .adapter import Adapter
from .dispatcher import Method
from .intercept import Interceptions, reinstall
from .layers import Env, is_a, layers
from .registry import APIS, api_of
from .stack import callers_in
from .uncounted import UncountedEnvs

_ENV_CLASSES = {name for api in APIS for name in api.class_names}
ENV_CALLS = {
    name for api in APIS for name in (*api.reset_methods, *api.counted_methods, *api.result_methods)
}

Interception: TypeAlias = "weakref.finalize[..., Any] | None"  # None: the env counts itself


class EnvClock(Clock):
    """The clock of a recorder that has an env, which is counted."""

    def __init__(
        self,
        destination: Callable[[], Destination],
        framework: Framework | None = None,
        *,
        key: str | None = None,
        files: str | None = None,
    ) -> None:
        """A recorder of ours has a `key`, and one that writes `files` has a name for them."""
        super().__init__(destination, framework)
        self._evaluation = names_evaluation(key or files or "")
        # Stages of a curriculum may have numbered keys, and folders of any name.
        self._filmed_as = re.sub(r"\d+", "", key) if key else files and "files"
        self._steps_at_last_reset = -1
        self._interception: Interception = None

    def follow(self, env: Env, interceptions: Interceptions, *, in_reset: bool = True) -> None:
        """Call as `env` is being reset, from within whatever wraps it.

        At any other time `env` itself is counted, since a wrapper's step may have begun already.
        """
        reinstall()
        counter = self.counter
        if (
            counter is None
            or counter.is_nested
            or counter.steps == self._steps_at_last_reset
            or not _is_in_place(self._interception)
        ):
            chain = [env, *envs_on_stack()] if in_reset else layers(env)[::-1]
            for inner in filter(None, map(process.env_counters.get, chain)):
                inner[0].mark(nested=True)
            counter, self._interception = _counter_of(chain[-1], interceptions)
            self.counter = counter
            role = Role(self._filmed_as or counter.role.filmed_as, _batch_size(chain[-1]) > 1)
            counter.mark(evaluation=self._evaluation, role=role)
        destination = self.destination()
        counter.set_closed(False)
        self.join(session := destination.session())
        self._steps_at_last_reset = counter.steps
        if not (process.monitor or self.framework or destination.step or session.axis.now(None)):
            _look_for_uncounted(env, session)

    def join(self, session: Session) -> None:
        """An env that is filmed counts for its recorder's run, which need not be the monitor's."""
        if self._filmed_as or not (self.counter and self.counter.role.filmed_as):
            super().join(session)


def file_names(folder: object, prefix: object) -> str:
    """What a recorder calls its files, less the folders that lead to the working directory too."""
    parts, here = Path(os.path.abspath(str(folder))).parts, Path.cwd().parts
    shared = min(len(os.path.commonprefix([parts, here])), len(parts) - 1)  # noqa: RUF071
    return " ".join([*parts[shared:], str(prefix)])


def _look_for_uncounted(env: Env, session: Session) -> None:
    if session.reference and not multiprocessing.parent_process():
        if session not in process.uncounted_envs:
            outermost = [env, *envs_on_stack()][-1]
            process.uncounted_envs[session] = UncountedEnvs(outermost, api_of(outermost) or Adapter)
        if process.uncounted_envs[session].any_in_use():
            session.axis.doubt_count(
                "the script has other envs, which record() alone doesn't count"
            )


def _batch_size(env: Env) -> int:
    return (api_of(env) or Adapter).batch_size(env)


def counts_itself(env: Env) -> StepCounter:
    """Return the counter of an env that advances it on its own."""
    process.env_counters.set(env, (counter := StepCounter(env=env), None))
    return counter


def _is_in_place(interception: Interception) -> bool:
    """It is gone if the monitor or recorder that placed it has been closed."""
    return interception is None or interception.alive


def _counter_of(env: Env, interceptions: Interceptions) -> tuple[StepCounter, Interception]:
    known = process.env_counters.get(env)
    if known and _is_in_place(known[1]):
        return known
    counter, api = known[0] if known else StepCounter(env=env), api_of(env) or Adapter
    count = partial(api.count, counter.advance, api.batch_size(env))
    for name in api.stepping_methods(env, api.counted_methods):
        interception = interceptions.add(env, name, count)
    if hasattr(env.__class__, "close"):
        interceptions.add(env, "close", partial(_close, counter))
    process.env_counters.set(env, (counter, interception))
    return counter, interception


def _close(counter: StepCounter, close: Method, /, *args: Any, **kwargs: Any) -> Any:
    counter.set_closed(True)
    return close(*args, **kwargs)


def envs_on_stack() -> Iterator[Env]:
    """The envs whose reset or step this thread is in, innermost first."""
    return filter(_is_env, callers_in(ENV_CALLS))


def _is_env(thing: object) -> bool:
    """A vector env in the style of baselines need not have a base class."""
    return is_a(thing, *_ENV_CLASSES) or hasattr(type(thing), "step_wait")
