"""What an env is being reset for, as far as the names on the call stack tell."""

from __future__ import annotations

import enum
import functools
import os
import re
from collections.abc import Collection, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from .._envs.adapter import Adapter
from .._envs.layers import Env
from .._envs.stack import call_stack

Site = tuple[tuple[str, int], ...]  # files and lines, innermost first

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_EVALUATION_VARIABLE = re.compile(r"(?<![a-z])(eval|test|valid|val(?![a-z]))")


class Role(enum.IntEnum):
    """From the least like training to the most."""

    CHECK = enum.auto()
    EVALUATION = enum.auto()
    UNKNOWN = enum.auto()
    TRAINING = enum.auto()  # by a framework's word; a function called "train" may evaluate too


_FUNCTIONS = {
    Role.TRAINING: r"(?<![a-z])(train|learn)(?!ed)",
    # Not every "test_", or no test suite could train.
    Role.EVALUATION: r"^(?!test_).*(?<![a-z])(eval|validat)"
    r"|^_?(run_)?test(_(agent|policy|model|episode|step)s?)?$",
    Role.CHECK: r"^(check_env(_specs)?|(parallel_)?api_test|init_stats)$",
}


class Purpose(NamedTuple):
    role: Role
    site: Site = ()  # envs that are reset from one site are used alike, as the stages of a loop are


def _frames() -> Iterator[FrameType]:
    """Less our own, which differ with the listeners that an env has."""
    return (frame for frame in call_stack() if not frame.f_code.co_filename.startswith(_OUR_FOLDER))


def functions_on_stack() -> frozenset[CodeType]:
    return frozenset(frame.f_code for frame in _frames())


def purpose_of(env: Env, api: type[Adapter], neutral: Collection[CodeType]) -> Purpose:
    """The innermost function that has a telling name decides, unless it is one of `neutral`."""
    site: list[tuple[str, int]] = []
    is_in_training = False
    for frame in _frames():
        code = frame.f_code
        if _holds_for_evaluation(frame, env):
            return Purpose(Role.EVALUATION)
        if not is_in_training:
            site.append((code.co_filename, frame.f_lineno))
            role = Role.UNKNOWN if code in neutral else _role_in(code.co_name)
            if role <= Role.EVALUATION:
                return Purpose(role)
            is_in_training = role is Role.TRAINING
    if (trains := api.trains(env)) is not None:
        return Purpose(Role.TRAINING if trains else Role.EVALUATION)
    return Purpose(Role.UNKNOWN, tuple(site))


@functools.lru_cache(maxsize=1024)
def _role_in(function: str) -> Role:
    found = (role for role, name in _FUNCTIONS.items() if re.search(name, _words(function)))
    return next(found, Role.UNKNOWN)


def _holds_for_evaluation(frame: FrameType, env: Env) -> bool:
    """Whether `env` is in a variable such as `eval_env` or `self.test_envs`."""
    if not (names := _evaluation_variables(frame.f_code)):
        return False  # reading a function's locals would keep them alive for longer
    scopes = frame.f_locals, frame.f_globals, getattr(frame.f_locals.get("self"), "__dict__", {})
    values = (scope[name] for scope in scopes for name in names if name in scope)
    return any(value is env for value in values)


@functools.lru_cache(maxsize=1024)
def _evaluation_variables(code: CodeType) -> list[str]:
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names)
    return [name for name in names if _EVALUATION_VARIABLE.search(_words(name))]


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
