"""Keeping out of `torch.compile`, which traces whatever a compiled function calls.

It breaks its graph where our code begins, and still compiles the env's own `step`. With
`fullgraph=True` it may not break, so there we step aside. This is the one module that it traces.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Container
from contextlib import suppress
from types import MethodType
from typing import Any, TypeVar, cast

import wrapt

from .messages import guard, say_once

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]

_tracer: Any = False  # torch's, once it has begun to trace
_call_uncompiled: Function | None = None  # set once its compiler is imported
before_first_trace: list[Callable[[], None]] = []


@functools.cache
def stay_out() -> None:
    """Takes effect once torch's compiler is imported, which we never do ourselves."""
    wrapt.register_post_import_hook(_tell, "torch._dynamo")


def has_traced() -> bool:
    return bool(_tracer)


def uncompiled(function: F) -> F:
    """For a function that calls the user's code where the script would not, such as `render`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (_call_uncompiled or pass_on)(function, *args, **kwargs)

    return cast(F, call)


def in_place_of(original: Function, ours: Function) -> Function:
    """A function that calls `ours`, and passes for `original` with whoever inspects it."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return (original if _tracer and _is_in_full_graph() else ours)(*args, **kwargs)

    _pass_for(replacement, original)
    return replacement


def _pass_for(replacement: Any, original: Function) -> None:
    functools.update_wrapper(replacement, original)
    with suppress(TypeError, ValueError):  # `getfullargspec` doesn't follow `__wrapped__`
        replacement.__signature__ = inspect.signature(original)


class ReplacedMethod:
    """`in_place_of` for a method of `cls`. It is an object, so as to be pickled by reference."""

    def __init__(
        self,
        cls: type,
        name: str,
        original: Function,
        default: Function,
        routes: dict[Any, Function],
    ) -> None:
        """It calls what `routes` has for the id of its instance, or else `default`."""
        while isinstance(original, wrapt.FunctionWrapper):  # one of ours, which torch can't trace
            original = original.__wrapped__
        _pass_for(self, original)
        self.original, self._place, self.__name__ = original, (cls, name), name
        self.default, self.routes = default, routes

    def __call__(self, target: object, /, *args: Any, **kwargs: Any) -> Any:
        if _tracer and _is_in_full_graph():
            return self.original(_env_in(target), *args, **kwargs)
        return self.routes.get(id(target), self.default)(target, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __reduce_ex__(self, protocol: object) -> Any:
        return getattr, self._place  # dill saves a bound method as its function and its instance


class Descriptor:
    """Stands in a class for a method, and leaves it to `look_up` what an instance finds there."""

    method: ReplacedMethod
    look_up: Function
    # The usual answers of `look_up`, which save a call at every step:
    heard: Container[object] = ()  # the ids of the instances that find `method`,
    others: Function | None = None  # and what the others find

    def __get__(self, target: object, owner: object = None) -> Any:
        if _tracer is not False:
            original: Any = self.method.original
            if _tracer is None:  # Python is exiting, and has emptied our modules before a __del__
                return original.__get__(target, owner)
            if _is_in_full_graph():
                return original if target is None else functools.partial(original, _env_in(target))
        elif id(target) in self.heard:
            return MethodType(self.method, target)
        elif self.others and target is not None:
            return MethodType(self.others, target)
        return self.look_up(target)


def _env_in(target: object) -> object:
    """It may be what `record()` has returned."""
    return getattr(target, "__wrapped__", target)


def _is_in_full_graph() -> bool:
    """torch calls this as it traces, and takes the answer for a constant."""
    tracing = getattr(_tracer.tls, "current_tx", None)
    if tracing is None or not (tracing.one_graph or getattr(tracing, "error_on_graph_break", 0)):
        return False
    say_once(
        "full graph",
        "what an env does inside torch.compile(fullgraph=True) is neither filmed nor counted. To "
        "film it, pass its states and rewards to a wandb_rlvideo.Recorder.",
    )
    return True


def _tell(dynamo: Any) -> None:
    global _call_uncompiled
    with guard("keeping out of torch.compile"):
        _call_uncompiled = dynamo.disable(pass_on)
        if skip := getattr(getattr(dynamo, "trace_rules", None), "add", None):  # since torch 2.3
            for package in (__name__.partition(".")[0], __name__.rpartition(".")[0]):
                for module in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
                    if module.name not in (__package__, __name__):
                        skip(module.name)
            # They may be traced as part of the script's functions, but are never compiled alone.
            ours = (uncompiled(len), in_place_of(len, len), pass_on, _is_in_full_graph, _env_in)
            for function in (*ours, ReplacedMethod.__call__, Descriptor.__get__):
                dynamo.eval_frame.skip_code(function.__code__)
            dynamo.assume_constant_result(_is_in_full_graph)
            _await_first_trace(dynamo.symbolic_convert)


def _await_first_trace(tracer: Any) -> None:
    """Any optimizer imports the compiler, so only a job that uses it is to pay at each step."""
    init = tracer.InstructionTranslator.__init__

    @functools.wraps(init)
    def note_and_init(*args: Any, **kwargs: Any) -> None:
        global _tracer
        if not _tracer:
            _tracer = tracer
            for prepare in before_first_trace:
                prepare()
        init(*args, **kwargs)

    tracer.InstructionTranslator.__init__ = note_and_init


def pass_on(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)
