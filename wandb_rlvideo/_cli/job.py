"""A script under `run` as a run of its own: in the store, and with --project in W&B too."""

from __future__ import annotations

import ast
import atexit
import json
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click

from .._base import background, checks
from .._base.messages import describe, guard, one_line, say
from .._step.counts import rank, total
from .._step.rule import DEFAULT_NAME
from .._store.format import RunRef
from .._view.configs import is_secret
from .._wandb import lifecycle, listening, runs, worker_channel
from .._wandb.curves import Curves
from .._wandb.open_row import OurData
from .._wandb.session import Session
from .login import start_run, where_it_went

_ROUND_SECONDS = 1
_KILLED = 255  # wandb's exit code for Ctrl-C
_PATIENCES = 1.5  # 30 seconds by default


def start(name: str, arguments: Sequence[str], project: str | None) -> Job | None:
    """Returns what starts the W&B run, if this process is to have one."""
    if checks.is_off():
        return None
    project = project if rank() == 0 else None
    # `wandb agent` has made the run already, and says so in these.
    given = os.environ if project else {}
    project = (given.get("WANDB_SWEEP_ID") and given.get("WANDB_PROJECT")) or project
    id_ = given.get("WANDB_RUN_ID") or secrets.token_hex(4)
    reference = RunRef(id_, given.get("WANDB_NAME") or f"{name}-{id_}", project)
    session = lifecycle.start_job(reference, config_of(arguments))
    return Job(session, reference, session.curves) if session.curves else None


def config_of(arguments: Sequence[str]) -> dict[str, Any]:
    """`--name value`, `--name=value`, `--flag` and Hydra's `name=value`. The rest are "args"."""
    values: dict[str, list[str]] = {}
    taking: list[str] | None = None  # the values of the latest option, while more may follow
    is_empty = False  # whether that has none yet
    for argument in arguments:
        option = re.fullmatch(r"--?(?!inf$)([^\W\d][\w./-]*)(?:=(.*))?", argument, re.DOTALL)
        setting = re.fullmatch(r"\+{0,2}([^\W\d][\w./-]*)=(.*)", argument, re.DOTALL)
        if named := option or (not is_empty and setting):
            own, is_empty = values.setdefault(named[1].replace("-", "_"), []), named[2] is None
            own += [] if is_empty else [named[2]]
            taking = own if is_empty else None
        elif argument == "--":
            taking, is_empty = None, False
        else:
            (values.setdefault("args", []) if taking is None else taking).append(argument)
            is_empty = False
    lists = {name: [_value(text) for text in texts] or [True] for name, texts in values.items()}
    config = {name: each if each[1:] or name == "args" else each[0] for name, each in lists.items()}
    return {name: value for name, value in config.items() if not is_secret(name, value)}


def _value(text: str) -> Any:
    """What only looks like a number, such as a hash or "007", stays text."""
    spelled = {"true": "True", "false": "False", "null": "None"}.get(text, text)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if re.fullmatch(r"True|False|None|[-+\d.,_e\[\] ]+", spelled):
            return json.loads(json.dumps(ast.literal_eval(spelled), allow_nan=False))
    return text


class Job(lifecycle.ClipSource):
    """Its run starts late, since the script may yet start its own. Nothing is lost meanwhile."""

    def __init__(self, session: Session, reference: RunRef, curves: Curves) -> None:
        self._session, self._reference, self._curves = session, reference, curves
        self._run: runs.Run | None = None
        self._is_over = False
        self._exit_code, self._pid = 0, os.getpid()
        self._lock = threading.RLock()
        self._starter: threading.Thread | None = None  # while it is in `wandb.init`
        lifecycle.register(self)
        lifecycle.call_before_init(self._make_way)
        listening.scalar_listeners.append(curves.add_scalar)
        threading.Thread(target=self._work, name="wandb_rlvideo", daemon=True).start()

    def run(self, script: Callable[[], None]) -> None:
        """A script that exits or fails before it has done anything, as for --help, gets no run."""
        has_returned = False
        try:
            script()
            has_returned = True
        except BaseException as error:
            usual = _KILLED if isinstance(error, KeyboardInterrupt) else 1
            code = error.code if isinstance(error, SystemExit) else usual
            self._exit_code = code if isinstance(code, int) else int(code is not None)
            raise
        finally:
            if os.getpid() == self._pid and (has_returned or self._has_begun()):
                with guard("starting the W&B run"):
                    self._start()

    def explain_no_clip(self, session: Session) -> None:
        """Every recorder has ended its episode by now."""
        if session is self._session and self._run and not self._is_over:
            with guard("logging the last episodes"):
                self._log(at_end=True)
            if not self._curves.has_episodes:
                say("the run has no episode/return, since we saw no episode of training end.")
            self._stop()

    def _has_begun(self) -> bool:
        has_steps = total(self._session.rule.counts.read()) > 0
        return has_steps or self._curves.has_scalars or self._session.account.has_clips

    def _work(self) -> None:
        due = None
        while not self._is_over:
            time.sleep(_ROUND_SECONDS)
            with guard("logging the job's curves"):
                self._curves.hear_workers()
                if due is None and self._has_begun():
                    due = time.monotonic() + _PATIENCES * background.patience()
                if due and time.monotonic() > due and threading.main_thread().is_alive():
                    self._start()
                self._log()

    def _log(self, *, at_end: bool = False) -> None:
        with self._lock:
            if self._run and not self._is_over:
                for row in self._curves.take_rows(at_end=at_end):
                    self._run.log(OurData(row))

    def _start(self) -> None:
        with self._lock:
            channel = worker_channel.own
            if self._run or self._is_over:
                return
            if runs.live_run() or (channel and channel.has_flag(worker_channel.OWN_RUN)):
                self._make_way()
                return
            try:
                run = self._init()
            except Exception as error:
                self._stop()
                say(f"--project could not start a run, and the job goes on. {describe(error)}")
                return
            if runs.is_disabled(run):
                self._stop()
                say(where_it_went(run))
                return
            self._run = run
            run.define_metric(DEFAULT_NAME)
            run.define_metric("*", step_metric=DEFAULT_NAME)
            atexit.register(self._finish)  # after wandb's own, so that it comes before
            lifecycle.give_job(run)

    def _init(self) -> runs.Run:
        """The script doesn't see the run, and so behaves as it would without it."""
        job, self._starter = self._reference, threading.current_thread()
        options: dict[str, Any] = {"id": job.id, "name": job.name, "project": job.project}
        options |= {"config": self._session.config(), "dir": self._session.home.root.parents[1]}
        try:
            with runs.without_globals():
                try:
                    return start_run(**options)
                except click.ClickException as error:
                    why = one_line(str(error.__context__ or error)).partition(" Please ")[0]
                    say(f"the W&B server did not start a run, so it is kept offline. {why}")
                    sys.modules["wandb"].teardown()
                    return start_run(**options, mode="offline")
        finally:
            self._starter = None

    def _make_way(self) -> None:
        if self._starter is threading.current_thread():
            return
        with self._lock:
            if self._is_over:
                return
            if self._run is None:
                self._stop()
                say("the script starts a W&B run itself, so --project starts none.")
                return
        say("the script starts a W&B run only now, so that of --project ends here.")
        self._finish()
        sys.modules["wandb"].teardown()  # or it would keep the settings that it has read for ours

    def _stop(self) -> None:
        self._is_over = True
        self._curves.close()

    def _finish(self) -> None:
        if (run := self._run) and os.getpid() == self._pid and not runs.is_finished(run):
            where = where_it_went(run)
            run.finish(exit_code=self._exit_code)
            say(where)
