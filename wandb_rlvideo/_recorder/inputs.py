"""Reading, checking and copying what a Recorder is given."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from .._video.frames import to_array


def number(name: str, value: object) -> object:
    """A reward may also be None, or a dict with each agent's."""
    if isinstance(value, int | float):
        return value
    if name == "reward" and (value is None or isinstance(value, Mapping)):
        return value
    array = to_array(value)
    if array.size != 1 or array.dtype.kind in "OSU":
        got = f"shape {array.shape}" if array.ndim else repr(value)
        raise ValueError(f"a {name} must be one number, got {got}. Of a batch, pass one env's.")
    return array.item()


def numbers(name: str, values: object) -> list[object]:
    if isinstance(values, list | tuple):
        return [number(name, value) for value in values]
    array = to_array(values)
    if not array.ndim or array.size != len(array):
        got = f"shape {array.shape}" if array.ndim else repr(values)
        raise ValueError(f"{name}s must be one number for each step of one env, got {got}")
    return list(array.astype(float).reshape(-1).tolist())


def common_length(*lists: list[object]) -> int:
    if len(lists[0]) != len(lists[-1]):
        raise ValueError(f"got {len(lists[0])} rewards and {len(lists[-1])} dones; give one a step")
    return len(lists[0])


def rows(states: Any, expected: Sequence[int]) -> Sequence[object]:
    """A tuple is a sequence of states if its length is `expected`, and else a tuple of arrays."""
    if type(states) is tuple:
        alike = len({getattr(state, "shape", None) for state in states}) <= 1
        is_sequence = alike and (len(states) in expected or not expected)
    else:
        is_sequence = _is_column(states)
    found: Sequence[object] = states if is_sequence else _Rows(states)
    if expected and len(found) not in expected:
        wanted = " or ".join(map(str, expected))
        raise ValueError(f"{expected[0]} steps need {wanted} states, time first, got {len(found)}")
    return found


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
        _map(leaves.append, columns)
        lengths = {len(leaf) for leaf in leaves if _is_column(leaf)}
        if len(lengths) != 1:
            raise ValueError(
                "states must be a list, an array, or a dict, tuple or dataclass of equally long "
                f"arrays, got a {type(columns).__name__} with lengths {sorted(lengths)}"
            )
        self._columns, (self._length,) = columns, lengths

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return _map(lambda leaf: leaf[index] if _is_column(leaf) else leaf, self._columns)


def _is_column(value: object) -> bool:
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
