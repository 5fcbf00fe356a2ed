"""Adding clips to a run that exists, and changing nothing else of it.

A plain resume would make a failed run a finished one, and would replace its metadata, its console
log and its metric definitions.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from .._store.format import RunRef
from .._wandb import runs
from .._wandb.run_log import RunLog
from .._wandb.server import RemoteRun
from .login import start_run

_EXIT_CODES = {"finished": 0, "failed": 1, "killed": 255}  # by the server's state of a run
_AS_A_GUEST = {
    "x_primary": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "console": "off",
    "program": "",
    "host": "",
}
_VARIABLES_OF_A_JOB = (
    *("WANDB_NAME", "WANDB_NOTES", "WANDB_TAGS", "WANDB_RUN_GROUP", "WANDB_JOB_TYPE"),
    *("WANDB_CONFIG_PATHS", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH"),
    *("WANDB_RESUME_FROM", "WANDB_FORK_FROM"),
)


@contextmanager
def appending(
    target: RunRef,
    remote: RemoteRun | None,
    logs: Sequence[RunLog],
    resume: str,
    config: dict[str, Any] | None = None,
) -> Iterator[runs.Run]:
    """Reopen `target`. What it was like is taken from the server, or else from its own logs.

    One that has never been started, such as a job's, is given its name and `config`.
    """
    exit_code = logs[-1].exit_code if logs else None if remote else 0
    metrics, internal = [metric for log in logs for metric in log.metrics], {}
    if remote:
        usual = _EXIT_CODES.get(remote.state)
        exit_code = exit_code if exit_code and usual else usual
        internal = dict(remote.rawconfig.get("_wandb") or {})
        metrics = _decode_metrics(internal.pop("m", None) or [])
    settings = _AS_A_GUEST | {"x_update_finish_state": exit_code is not None}
    where: dict[str, Any] = {"project": target.project or None, "entity": target.entity or None}
    is_new = not (remote or logs) and resume == "allow"
    if is_new and target.is_job:
        where |= {"name": target.name, "config": config}
    with nullcontext() if is_new else _without_settings_for_other_jobs():
        known = None if is_new else _as_this_wandb_spells(settings)
        run = start_run(id=target.id, resume=resume, settings=known, **where)
    try:
        for name, value in internal.items():
            runs.set_internal_config(run, name, value)
        for metric in metrics:
            runs.define_again(run, metric)
        yield run
    finally:
        run.finish(exit_code=_EXIT_CODES["killed"] if exit_code is None else exit_code)


@contextmanager
def _without_settings_for_other_jobs() -> Iterator[None]:
    """Those of this shell and folder would give the run another name, tags and config."""
    import wandb

    hidden = {name: os.environ.pop(name) for name in _VARIABLES_OF_A_JOB if name in os.environ}
    if hidden:
        wandb.teardown()  # it reads them once, as it is set up
    try:
        with runs.without_default_config():
            yield
    finally:
        os.environ.update(hidden)


def _as_this_wandb_spells(settings: dict[str, object]) -> dict[str, Any]:
    """wandb 0.18 has "_" for "x_", and lacks some of them."""
    import wandb

    spellings = {each: v for name, v in settings.items() for each in (name, name.lstrip("x"))}
    return {name: v for name, v in spellings.items() if hasattr(wandb.setup().settings, name)}


def _decode_metrics(encoded: list[dict[str, Any]]) -> list[Any]:
    """A run's config lists its definitions by the field numbers of wandb's MetricRecord."""
    from wandb.proto.wandb_internal_pb2 import MetricRecord  # type: ignore[attr-defined]

    metrics = []
    for each in encoded:
        metric = MetricRecord(name=each.get("1"), glob_name=each.get("2"), goal=each.get("8"))
        metric.step_metric = encoded[each["5"] - 1]["1"] if each.get("5") else each.get("4", "")
        for flags, numbers in ((metric.options, each.get("6")), (metric.summary, each.get("7"))):
            for flag in flags.DESCRIPTOR.fields:
                if flag.number in (numbers or ()):
                    setattr(flags, flag.name, True)
        metrics.append(metric)
    return metrics
