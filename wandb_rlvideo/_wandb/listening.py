"""Hearing what the script logs, in wandb and in TensorBoard: its rows, and its step."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from numbers import Real
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import wrapt

from .._base import checks, forks
from .._base.messages import guard
from .._step.rule import DECLARED, DECLARED_FOR_ALL, SKRLS_STEP, WANDBS_STEP, StepRule
from .._step.series import TENSORBOARD
from . import runs
from .open_row import OurData, open_rows, rows_of

_TENSORBOARD_WRITERS = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_DOING = "listening for the script's step"
_rules: WeakKeyDictionary[runs.Run, StepRule] = forks.emptied_after_fork(WeakKeyDictionary())
rule_with_no_run: Callable[[], StepRule | None] = lambda: None  # noqa: E731
# Each is given a scalar's tag, value and step, and its writer's folder.
scalar_listeners: list[Callable[[str, float, int, str], None]] = forks.emptied_after_fork([])


def hear_definitions() -> None:
    """From our import on, since wandb doesn't tell afterwards what `define_metric` was given."""
    if runs.MODULE in sys.modules and not checks.is_off():
        _hook_definitions(sys.modules[runs.MODULE])


@functools.cache
def start() -> None:
    """Each hook takes effect once its library is imported, which we never do for this."""
    wrapt.register_post_import_hook(_hook_wandb, runs.MODULE)
    for module in _TENSORBOARD_WRITERS:
        wrapt.register_post_import_hook(_hook_tensorboard, module)
    wrapt.register_post_import_hook(_hook_skrl, "skrl.utils.tensorboard")


def rule_of(run: runs.Run) -> StepRule:
    if run not in _rules:
        rule = StepRule(is_resumed=runs.is_resumed(run))
        rule.missed_definitions = runs.has_defined_metrics(run)
        _rules.setdefault(run, rule)
    return _rules[run]


def catch_up(run: runs.Run, name: str) -> None:
    """Read the value that `name` had before we listened. This is a round trip to wandb."""
    rule = rule_of(run)
    if runs.syncs_tensorboard():
        rule.expect_tensorboard()
    if rule.series(name) or (step := _as_step(runs.whole_summary(run).get(name))) is None:
        return
    # A checkpoint can be older than the last row, and TensorBoard's rows come late.
    if rule.is_resumed or runs.syncs_tensorboard():
        rule.declare(name)
    else:
        rule.hear(name, step, None)


def _hook_wandb(module: ModuleType) -> None:
    with guard(_DOING):
        runs.before_each_log(module, _hear_row)
    _hook_definitions(module)


@functools.cache
def _hook_definitions(module: ModuleType) -> None:
    with guard(_DOING):
        runs.before_each_definition(module, _hear_definition)


def _hear_row(run: runs.Run, data: Any, step: Any, commit: Any) -> Any:
    if not isinstance(data, Mapping):
        return data
    if not isinstance(data, OurData) and runs.is_ours(run):
        with guard(_DOING):
            data = _hear_steps(rule_of(run), data, step)
    if row := open_rows.get(run):
        with guard("logging a clip"):
            row.hear(data, step, commit)
    elif runs.is_ours(run):
        with guard(_DOING):
            rows_of(run).hear(data, step, commit)
    return data


def _hear_steps(rule: StepRule, data: Mapping[str, Any], wandbs: object) -> Mapping[str, Any]:
    steps = {WANDBS_STEP: _as_step(wandbs)}
    for name in list(rule.metrics):
        value = _look_up(data, name)
        if runs.is_lone_tensor(value):
            value = value.item()
            if name in data:  # so that wandb doesn't wait for the device a second time
                data = {**data, name: value}
        steps[name] = _as_step(value)
    for name, step in steps.items():
        if step is not None:
            rule.hear(name, step, hash(frozenset(data)))
            rule.counts.tell_workers()
    return data


def _look_up(data: Any, name: str) -> Any:
    """wandb joins the names in nested dicts with dots."""
    if name in data:
        return data[name]
    outer, _, inner = name.partition(".")
    return _look_up(data[outer], inner) if isinstance(data.get(outer), Mapping) else None


def _as_step(value: object) -> int | None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return int(value) if is_number and abs(value) < 2**62 else None  # type: ignore[call-overload,arg-type]


def _hear_definition(run: runs.Run, name: str, step_metric: str) -> None:
    with guard(_DOING):
        row = open_rows.get(run)
        is_scripts = isinstance(step_metric, str) and not (row and row.has_defined(name))
        if is_scripts and not step_metric.startswith("_"):  # as `_step` and `_runtime` are wandb's
            rule_of(run).declare(step_metric, DECLARED_FOR_ALL if name == "*" else DECLARED)


def _hook_tensorboard(module: Any) -> None:
    """Every `add_scalar` ends in `add_event`, which leaves its step in the event as an int."""
    with guard(_DOING):
        add_event = module.FileWriter.add_event

        @functools.wraps(add_event)
        def add_and_tell(writer: Any, event: Any, step: Any = None, *args: Any, **kw: Any) -> Any:
            result = add_event(writer, event, step, *args, **kw)
            if step is not None or scalar_listeners:
                with guard(_DOING):
                    _hear_event(event, step is not None, writer)
            return result

        module.FileWriter.add_event = add_and_tell


def _hook_skrl(module: Any) -> None:
    """It writes TensorBoard's files with a writer of its own."""

    def tell_and_add(add_scalar: Any, writer: object, args: Any, keywords: Any) -> Any:
        with guard(_DOING):
            _hear_scalar(keywords["tag"], keywords["value"], keywords["timestep"], SKRLS_STEP)
            _pass_on(keywords["tag"], keywords["value"], keywords["timestep"], "")
        return add_scalar(*args, **keywords)

    with guard(_DOING):
        wrapt.wrap_function_wrapper(module, "SummaryWriter.add_scalar", tell_and_add)


def _hear_event(event: Any, has_step: bool, writer: Any) -> None:
    for scalar in event.summary.value:
        if scalar.HasField("simple_value") or scalar.metadata.plugin_data.plugin_name == "scalars":
            if has_step:
                _hear_scalar(scalar.tag, _value_of(scalar), event.step)
            if scalar_listeners:
                _pass_on(scalar.tag, _value_of(scalar), event.step, str(writer.get_logdir()))


def _pass_on(tag: str, value: Any, step: Any, folder: str) -> None:
    for listener in scalar_listeners if value is not None else ():
        listener(tag, float(value), int(step), folder)


def _value_of(scalar: Any) -> float | None:
    """`add_scalar(new_style=True)` writes it as a tensor."""
    if scalar.HasField("simple_value"):
        return float(scalar.simple_value)
    return next(iter([*scalar.tensor.float_val, *scalar.tensor.double_val]), None)


def _hear_scalar(tag: str, value: object, given: object, series: str | None = None) -> None:
    """A writer doesn't say which run it is for."""
    if (run := runs.live_run()) is None:
        rule = rule_with_no_run()
    else:
        rule = rule_of(run) if runs.is_ours(run) else None
    if rule is None or (step := _as_step(given)) is None:
        return
    rule.hear(series or tag, step, tag, TENSORBOARD)
    if tag in rule.metrics and (step := _as_step(value)):
        rule.hear(tag, step, tag)
    rule.counts.tell_workers()
