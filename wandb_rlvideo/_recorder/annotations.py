"""What `annotate()` is given. Its copy stays on the device, unless a clip needs it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

from .._base.lazy_numpy import np
from .._base.messages import describe, say_once
from .._base.signal_file import REWARD, Values
from .._video.frames import to_array
from .inputs import is_column

MOST_SIGNALS, LONGEST_VECTOR = 32, 256


class Annotations(NamedTuple):
    """Those of one step."""

    given: Mapping[str, object]
    row: int = 0  # that is this step's, where values have a row for each of several envs or steps
    envs: int = 1
    steps: int = 1


def merged(earlier: Annotations | None, given: Mapping[str, object]) -> Mapping[str, object]:
    return {**earlier.given, **given} if earlier else given


def copied(value: Any) -> Any:
    """The script may overwrite an array before we read it. This waits for no device."""
    if issubclass(kind := type(value), Mapping):
        return {name: copied(each) for name, each in value.items()}
    if hasattr(kind, "detach"):
        return value.detach().clone()
    if kind in (list, tuple):
        return kind(map(copied, value))
    return value.copy() if issubclass(kind, np.ndarray) else value


def _length(value: Any) -> int | None:
    """Along its first axis, if it has one."""
    return len(value) if is_column(value) or isinstance(value, tuple) else None


def _flattened(given: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A dict, such as one by agent, gives a signal for each of its keys. None is a gap."""
    for name, value in given.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield f"{prefix}{name}", value


def mention_left_out(name: str, cause: str, *, alone: bool = True) -> None:
    """Names that are not `alone` share one notice."""
    text = f"annotate() left {name!r} out, and training goes on: {cause}."
    say_once(("annotate", name if alone else None), text)


class AnnotationReader:
    """For one clip, through which each signal has to keep its shape."""

    def __init__(self) -> None:
        self._shapes: dict[str, tuple[int, ...]] = {}

    def read(self, annotations: Annotations) -> dict[str, Values]:
        """What is wrong is left out, and named once."""
        signals = {}
        for name, value in _flattened(annotations.given):
            try:
                if (part := _own_part(value, annotations)) is not None:
                    signals[name] = self._checked(name, _numbers(part))
            except Exception as error:
                cause = str(error) if isinstance(error, _Unfit) else describe(error)
                mention_left_out(name, cause, alone=len(self._shapes) < MOST_SIGNALS)
        return signals

    def _checked(self, name: str, values: Values) -> Values:
        if name == REWARD:
            raise _Unfit("a clip keeps the env's own rewards under that name, so choose another")
        if name not in self._shapes and len(self._shapes) == MOST_SIGNALS:
            raise _Unfit(f"a clip holds at most {MOST_SIGNALS} signals")
        if (shape := self._shapes.setdefault(name, values.shape)) != values.shape:
            raise _Unfit(f"its shape changed from {shape} to {values.shape} within a clip")
        return values


class _Unfit(ValueError):
    """A value that can't be a signal."""


def _own_part(value: Any, annotations: Annotations) -> object:
    """None if the value belongs to another step of the call."""
    _, row, envs, steps = annotations
    length, rows = _length(value), getattr(value, "iloc", value)  # pandas would go by label
    if steps > 1:
        if length in (steps, steps + 1):  # one more is the final state's, as to bootstrap from
            return rows[row]
        return None if row else value
    if envs == 1 or length is None:  # one number stands for every sub-env
        return value
    if length not in (1, envs):
        shape = tuple(getattr(value, "shape", (length,)))
        raise _Unfit(f"it needs a row for each of {envs} envs, got shape {shape}")
    return rows[row if length > 1 else 0]


def _numbers(value: Any) -> Values:
    if isinstance(value, list | tuple) and len(value) <= LONGEST_VECTOR:
        value = [to_array(item) for item in value]
    shape = tuple(np.shape(value))
    sides = [side for side in shape if side != 1]
    if len(sides) > 1 or not all(0 < side <= LONGEST_VECTOR for side in sides):
        raise _Unfit(f"it must be a number or up to {LONGEST_VECTOR} of them, got shape {shape}")
    if (array := to_array(value)).dtype.kind in "OSUc":
        raise _Unfit(f"it must hold real numbers, got {value!r:.60}")
    return array.astype(np.float64).reshape(sides)


class PendingAnnotations(threading.local):
    """They belong to the next steps that the same thread gives."""

    def __init__(self) -> None:
        self._annotations: Annotations | None = None
        self._repeated: set[str] = set()
        self._traces: dict[str, object] = {}  # by name, the JAX trace in which it was given

    def add(self, given: Mapping[str, object]) -> None:
        self._repeated.update(given.keys() & self._traces.keys())
        self._traces.update(dict.fromkeys(given, _jax_trace()))
        self._annotations = Annotations(merged(self._annotations, copied(given)))

    def take_for_step(self) -> Annotations | None:
        annotations, self._annotations = self._annotations, None
        self._repeated, self._traces = set(), {}
        return annotations

    def take_for_steps(self, *, is_traced: bool) -> Annotations | None:
        given = {}
        for name, value in self._annotations.given.items() if self._annotations else ():
            # From another trace, a value would raise in the user's jit, or be stale in later calls.
            if is_traced and not (self._traces[name] == _jax_trace() and _holds_arrays(value)):
                mention_left_out(
                    name,
                    "under jax.jit it must be an array, and be annotated right beside extend() or "
                    "episode(), not in another function or inside a scan",
                )
            elif name in self._repeated:  # as if step by step, but we can't know for which steps
                mention_left_out(name, "before extend() or episode(), give all its steps at once")
            else:
                given[name] = value
        self.take_for_step()
        return Annotations(given) if given else None


class SharedAnnotations(PendingAnnotations):
    """Those of `wandb_rlvideo.annotate`, for the next step of whichever env or Recorder."""

    is_in_use = False

    def add(self, given: Mapping[str, object]) -> None:
        super().add(given)
        self.is_in_use = True
        self._taken: Annotations | None = None
        self._takers: list[int] = []  # the id of the env, and then those of its recorders

    def take_for(self, env: object, recorder: object) -> Annotations | None:
        """Each recorder of the env that steps first gets them once."""
        if not self._takers:
            self._taken, self._takers = self.take_for_step(), [id(env)]
        if id(env) != self._takers[0] or id(recorder) in self._takers:
            return None
        self._takers.append(id(recorder))
        return self._taken


shared = SharedAnnotations()


def _jax_trace() -> object:
    """The function's public name has moved between releases."""
    read = getattr(sys.modules.get("jax._src.core"), "get_opaque_trace_state", None)
    return read and read("nnx")


def _holds_arrays(value: object) -> bool:
    leaves = sys.modules["jax"].tree.leaves(value)
    return all(isinstance(leaf, Number) or hasattr(leaf, "dtype") for leaf in leaves)
