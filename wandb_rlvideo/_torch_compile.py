"""Keeping out of `torch.compile`, which traces whatever a compiled function calls.

It then breaks its graph where our code begins, and still compiles the env's own `step`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import wrapt

from ._messages import guard
from ._process import process

F = TypeVar("F", bound=Callable[..., Any])


@functools.cache
def stay_out() -> None:
    """Takes effect once torch's compiler is imported, which we never do ourselves."""
    wrapt.register_post_import_hook(_tell, "torch._dynamo")


def uncompiled(function: F) -> F:
    """For a function that calls the user's code where the script would not, such as `render`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (process.call_uncompiled or pass_on)(function, *args, **kwargs)

    return cast(F, call)


def _tell(dynamo: Any) -> None:
    with guard("keeping out of torch.compile"):
        process.call_uncompiled = dynamo.disable(pass_on)
        if skip := getattr(getattr(dynamo, "trace_rules", None), "add", None):  # since torch 2.3
            skip(__package__)


def pass_on(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)
