"""Replacing attributes of other libraries as they are imported, and putting them back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from types import ModuleType
from typing import Any

import wrapt

from .._messages import describe, report
from .._process import process
from .state import MonitorState

Hook = Callable[[Any, MonitorState], Any]  # from the original to its replacement

PATCHED, ABSENT = "patched", "absent from this version"
_INHERITED = object()


@dataclass(frozen=True)
class Target:
    module: str
    name: str  # "function", "Class" or "Class.method"
    hook: Hook
    label: str | None = None  # for `doctor`; None for a hook that only assists another


class Patcher:
    def __init__(self, targets: Sequence[Target], state: MonitorState) -> None:
        self.outcomes: dict[Target, str] = {}
        self._state = state
        self._undo: list[tuple[Any, str, Any, Any]] = []
        self._targets: dict[str, list[Target]] = {}
        for target in targets:
            self._targets.setdefault(target.module, []).append(target)
        process.patchers.append(self)
        for name in self._targets:
            if sys.modules.get(name):
                self.patch(name, sys.modules[name])
            elif name not in process.awaited_modules:
                process.awaited_modules.add(name)
                wrapt.register_post_import_hook(partial(_on_import, name), name)

    def patch(self, name: str, module: ModuleType) -> None:
        for target in self._targets.get(name, ()):
            try:
                self.outcomes[target] = self._apply(target, module)
            except Exception as error:  # it must not break the user's import
                self.outcomes[target] = f"not patched: {describe(error)}"
                report(f"patching {name}.{target.name}", error)

    def undo(self) -> None:
        process.patchers.remove(self)
        for owner, name, original, replacement in reversed(self._undo):
            if vars(owner).get(name) is not replacement:
                continue  # someone has patched over ours, which now just passes calls on
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    def _apply(self, target: Target, module: ModuleType) -> str:
        *path, name = target.name.split(".")
        try:
            owner = reduce(getattr, path, module)
            current = getattr(owner, name)
        except AttributeError:
            return ABSENT
        replacement = target.hook(current, self._state)
        self._undo.append((owner, name, vars(owner).get(name, _INHERITED), replacement))
        setattr(owner, name, replacement)
        return PATCHED


def _on_import(name: str, module: ModuleType) -> None:
    """wrapt can't take a hook back, so one hook for each module serves every later Patcher."""
    process.awaited_modules.discard(name)
    for patcher in process.patchers:
        patcher.patch(name, module)
