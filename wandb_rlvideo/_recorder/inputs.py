"""Reading, checking and copying what a Recorder is given."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from .._base.lazy_numpy import np
from .._video.cameras import Composer
from .._video.frames import to_array


def number(name: str, value: Any) -> Any:
    """A reward may also be None, or a dict with each agent's. A done or a step must be whole."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (int, float)):
        if name == "reward" and (value is None or isinstance(value, Mapping)):
            return value
        array = to_array(value)
        if array.size != 1 or array.dtype.kind in "OSU":
            got = f"shape {array.shape}" if array.ndim else repr(value)
            raise ValueError(f"a {name} must be one number, got {got}. Of a batch, pass one env's.")
        value = array.item()
    if name != "reward" and (value % 1 != 0 or value < 0):
        raise ValueError(f"a {name} must be a whole number of at least 0, got {value!r}")
    return value if name == "reward" else int(value)


def step(value: object) -> int | None:
    return None if value is None else int(number("step", value))


def numbers(name: str, values: Any) -> list[object]:
    if not isinstance(values, list | tuple):
        array = to_array(values)
        if not array.ndim or array.size != len(array):
            got = f"shape {array.shape}" if array.ndim else repr(values)
            raise ValueError(f"{name}s must be one number for each step of one env, got {got}")
        values = array.reshape(-1).tolist()
    return [number(name, value) for value in values]


def common_length(*lists: list[object]) -> int:
    if len(lists[0]) != len(lists[-1]):
        raise ValueError(f"got {len(lists[0])} rewards and {len(lists[-1])} dones; give one a step")
    return len(lists[0])


def rows(states: Any, expected: Sequence[int]) -> Sequence[object]:
    """A tuple is a sequence of states if its length is `expected`, and else a tuple of arrays."""
    is_sequence = is_column(states)
    if type(states) is tuple:
        alike = len({getattr(state, "shape", None) for state in states}) <= 1
        if alike and not expected and all(map(is_column, states)):
            raise ValueError("a tuple could be states, or arrays of them: pass a list, or a dict")
        is_sequence = alike and (len(states) in expected or not expected)
    found: Sequence[object] = states if is_sequence else _Rows(states)
    if expected and len(found) not in expected:
        wanted = " or ".join(map(str, expected))
        raise ValueError(f"{expected[0]} steps need {wanted} states, time first, got {len(found)}")
    return found


def infos(info: Any, steps: int, length: int) -> list[object]:
    """One for each of the first `length` of a rollout's `steps`.

    In one dict, a value with an entry for each step is split among them, and others are the last's.
    With one entry more, the first is that of the state before any step.
    """
    if isinstance(info, list | tuple) and len(info) == steps:
        return list(info[:length])
    if not isinstance(info, Mapping):
        got = f"{len(info)} of them" if isinstance(info, list | tuple) else type(info).__name__
        raise ValueError(f"info must be a dict, or a list of {steps} with each step's, got {got}")
    columns = {
        key: each[len(each) - steps :]
        for key, each in info.items()
        if is_column(each) and len(each) in (steps, steps + 1)
    }
    *earlier, last = ({key: each[n] for key, each in columns.items()} for n in range(length))
    return [*(each or None for each in earlier), {**info, **last}]


def picture_shape(states: Sequence[object], under_way: object, checked: object) -> object:
    """Raises unless the states are pictures, all like those of the episode `under_way`."""
    if len(states) == 1 and getattr(states[0], "shape", ()) == checked:
        return checked
    each = states if isinstance(states, list | tuple) else [states[0]]
    shapes = {getattr(state, "shape", None) or type(state) for state in each}
    if shapes != {checked}:
        try:
            if len(shapes := shapes | {under_way} - {None}) > 1:
                got = sorted(map(str, shapes))
                raise ValueError(f"an episode's pictures must be alike, got {got}")
            if each is not states and len(states) > 16 and to_array(each[0]).shape[1:] == (3,):
                raise ValueError("states must be several pictures, time first, and not just one")
            Composer().frame(each[0])
        except (TypeError, ValueError) as error:
            raise ValueError(f"{error}. If states are not pictures, pass render=.") from None
    return shapes.pop()


def snapshot(state: object) -> tuple[object, int]:
    """A copy that the caller's later changes don't reach, and its size in bytes."""
    sizes = []

    def copy_leaf(leaf: Any) -> object:
        if type(leaf) is list:
            return [_map(copy_leaf, item) for item in leaf]
        try:
            sizes.append(leaf.nbytes if hasattr(leaf, "nbytes") else len(cloudpickle.dumps(leaf)))
        except Exception:
            sizes.append(sys.getsizeof(leaf))
        # torch's deepcopy refuses a tensor with a gradient, and copies all that a view is part of.
        return leaf.detach().clone() if hasattr(leaf, "detach") else copy.deepcopy(leaf)

    return _map(copy_leaf, state), sum(sizes)


class _Rows(Sequence[Any]):
    """The states in a dict, tuple or dataclass of arrays. What is no array is in each of them."""

    def __init__(self, columns: object) -> None:
        leaves: list[Any] = []
        self._columns = _map(lambda leaf: leaf, columns)  # an npz file reads at each look-up
        _map(leaves.append, self._columns)
        lengths = {len(leaf) for leaf in leaves if is_column(leaf)}
        if len(lengths) != 1:
            raise ValueError(
                "states must be a list, an array, or a dict, tuple or dataclass of equally long "
                f"arrays, got a {type(columns).__name__} with lengths {sorted(lengths)}"
            )
        (self._length,) = lengths

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return _map(lambda leaf: leaf[index] if is_column(leaf) else leaf, self._columns)


def is_column(value: object) -> bool:
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple)
    return is_list or len(getattr(value, "shape", ())) > 0


def _map(function: Callable[[Any], object], tree: Any) -> Any:
    """Rebuild nested dicts, tuples and dataclasses, with `function` applied to what they hold."""
    if dataclasses.is_dataclass(tree):
        clone = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(clone, field.name, _map(function, getattr(tree, field.name)))
        return clone
    if isinstance(tree, Mapping) and not hasattr(tree, "shape"):
        mapping = copy.copy(tree) if isinstance(tree, dict) else {}
        mapping.update({key: _map(function, value) for key, value in tree.items()})
        return mapping
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([_map(function, item) for item in tree])
    return function(tree)
