"""The env rule of docs/filming.md: which env is filmed for training, and which for evaluation."""

from __future__ import annotations

import os

from .._base.messages import say_once
from .._envs.layers import Env
from .._recorder.options import RecordOptions
from .._step.counts import number_of_ranks
from .._wandb import worker_channel
from .._wandb.session import Session
from .found_env import FoundEnv, StandbyRecorder, evaluation_key
from .purpose import Role


def is_idle_rank(session: Session) -> bool:
    return not (session.has_run or session.curves) and number_of_ranks() > 1


class Place:
    """Training's, or evaluation's. One env at a time is filmed in it, all on one schedule."""

    def __init__(self, options: RecordOptions, *, is_evaluation: bool) -> None:
        self.env: FoundEnv | None = None
        self.key = evaluation_key(options.key) if is_evaluation else options.key
        self._options, self._is_evaluation = options, is_evaluation
        self._name = "evaluation" if is_evaluation else "training"
        self._earlier: StandbyRecorder | None = None  # the latest that has filmed in earnest
        self._confirmed: object = None

    def note_reset(self, found: FoundEnv) -> None:
        found.rivals_steps = self._steps()

    def is_open_to(self, found: FoundEnv) -> bool:
        holder, session = self.env, self._options.session()
        if is_idle_rank(session) or self._is_taken_by_parent():
            return False
        if found.calls and (channel := self._parents_channel()) and not channel.claim(self._name):
            return False  # another worker has it
        if holder is None or holder is found or holder.is_gone:
            return True
        if holder.counter.counts is not session.rule.counts:  # it belongs to an earlier run
            return True
        if found.rivals_steps == self._steps():  # so the two are not stepped side by side
            is_chosen = found.purpose.role is Role.TRAINING
            has_own_task = None not in (found.task, holder.task) and found.task != holder.task
            is_next_task = has_own_task and found.purpose == holder.purpose
            if self._is_evaluation or is_chosen or is_next_task or not holder.is_in_earnest():
                return True
        return holder.role is Role.UNKNOWN and self.has_step(found) and not self.has_step(holder)

    def has_step(self, found: FoundEnv) -> bool:
        """Whether the logged step last rose with that env."""
        series = self._options.session().rule.series(self._options.step_name)
        pace = series and series.points[-1].pace
        owners = found.counter.counts.owners
        return bool(pace and any(owners.get(slot) is found.counter for slot in pace.slots))

    def give_to(self, found: FoundEnv, env: Env) -> None:
        channel, holder = self._parents_channel(), self.env
        claim = channel and channel.claim(self._name)
        if holder and holder is not found:
            self._take_from(holder, found)
        self.env = found
        found.attach(env)
        if recorder := found.recorder:
            recorder.set_key(self.key)
            recorder.take_over(self._keeps, self._earlier)
            if claim and not self._earlier and (progress := claim.read()):
                recorder.resume(progress)
        if found.counter.has_workers:
            self.tell_workers()

    def vacate(self) -> None:
        if self.env:
            self._earlier = self.env.recorder or self._earlier
            self.env.detach()
        self.env = None

    def confirm(self, found: FoundEnv) -> None:
        """Its env is being filmed in earnest."""
        if self._confirmed != (state := (found, found.recorder, found.is_in_earnest())):
            self._confirmed, self._earlier = state, found.recorder or self._earlier
            self.tell_workers()
            self._announce(found)

    def tell_workers(self) -> None:
        """An env in this process goes before one in a worker."""
        if (channel := worker_channel.own) and not self._parents_channel():
            found = self.env
            # Its own workers would film the very same episodes.
            is_chosen = found and (found.is_in_earnest() or found.counter.has_workers)
            is_taken = bool(found and is_chosen and not (found.is_gone or found.why_not))
            channel.set_flag(f"{self._name} in the parent", is_taken)

    def save_progress(self) -> None:
        """A pool's next worker carries the schedule on."""
        channel, recorder = self._parents_channel(), self.env and self.env.recorder
        if channel and recorder and (claim := channel.claim(self._name)):
            claim.seek(0)
            claim.write(recorder.progress())

    def wrap_up(self) -> None:
        for recorder in {self._earlier, self.env and self.env.recorder} - {None}:
            assert recorder
            recorder.wrap_up(None)

    def _keeps(self) -> bool:
        """Asked as a clip is handed in."""
        if self.env:
            self.confirm(self.env)
        return not self._is_taken_by_parent()

    def _take_from(self, holder: FoundEnv, found: FoundEnv) -> None:
        rule = self._options.session().rule
        if holder.is_in_earnest():
            self.confirm(holder)
            if not (self._is_evaluation or holder.is_gone) and self.has_step(found):
                say_once(
                    "new training env",
                    f"from here on, {_describe(found)}, is filmed, since your step rises with it.",
                )
        elif holder.counter.counts is rule.counts and not (self._is_evaluation or rule.heard):
            holder.counter.take_back()
        holder.detach()

    def _steps(self) -> tuple[object, int] | None:
        return (self.env.counter, self.env.counter.steps) if self.env else None

    def _parents_channel(self) -> worker_channel.WorkerChannel | None:
        return worker_channel.parents if self._options.session().logged_elsewhere else None

    def _is_taken_by_parent(self) -> bool:
        channel = self._parents_channel()
        return bool(channel and channel.has_flag(f"{self._name} in the parent"))

    def _announce(self, found: FoundEnv) -> None:
        env = f"the {self._name} env, {found.name},"
        if found.recorder:
            text = f'filming {env} {found.recorder.how}, under "{self.key}".'
        elif found.has_own_recorder:
            text = f"{env} has a recorder of its own, and gets no second one."
        else:
            text = f"{env} can't be filmed: {found.why_not}."
            account = self._options.session().account
            account.explain(text.removesuffix("."), overrule=not self._is_evaluation)
        channel = worker_channel.own or worker_channel.parents
        if not (channel and channel.has_flag(text)):
            say_once(text, text)
        if channel:
            channel.set_flag(text)


def mention_unfilmed(found: FoundEnv) -> None:
    say_once(
        "unfilmed env",
        f"another env, {_describe(found)}, is not filmed, since it was not the first to be "
        "stepped. To film it, wrap it in record(env, key=...).",
    )


def _describe(found: FoundEnv) -> str:
    site = sorted(found.purpose.site, key=lambda place: "site-packages" in place[0])
    where = f"at {os.path.basename(site[0][0])}:{site[0][1]}" if site else "by its trainer"
    return f"{found.name}, which is reset {where}"
