"""One run's share of the recording: its stores, its publisher and its account."""

from __future__ import annotations

import json
import math
import multiprocessing
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .._base import background, shared_files
from .._base.interrupts import is_handling_sigterm
from .._base.messages import guard, option, progress_bar, quoted, say_once
from .._step.counts import total
from .._step.rule import DEFAULT_NAME, StepRule
from .._store import listing
from .._store.clip import Clip
from .._store.draft import Draft
from .._store.format import RunRef, new_runless_path
from .._store.liveness import Presence
from .._store.pruning import Budget
from .._store.requests import Listener
from .._store.store import HELD, UNDRAWN, WAITING, Entry, Store
from .._video import helper
from . import listening, runs, worker_channel
from .account import Account, Cost
from .curves import Curves
from .publisher_thread import PublisherThread
from .scripts_videos import ScriptsVideos
from .settling import Settler
from .success_rates import SuccessRates

_FINISH_PATIENCES = 15  # five minutes by default: a replayed MuJoCo episode takes over one
_COUNT_SECONDS = 10  # how often a run's counts and its config are written down
LAST_ROW_SECONDS = 1  # for an encoder to finish, so that its clip can join the script's last row


class Session:
    """With no `run`, clips stay in the store: marked for `reference`, if there is one.

    That of a job under `wandb-rlvideo run` has one from the start, and may be given a run later.
    """

    def __init__(
        self,
        reference: RunRef | None,
        home: Store | None = None,
        run: runs.Run | None = None,
        *,
        logged_elsewhere: bool = False,  # whether another process logs these clips
        rule: StepRule | None = None,
        config: Mapping[str, Any] | None = None,  # a job's
        runless_path: str | None = None,  # a worker's parent's
    ) -> None:
        self.reference = reference
        self.run_path = reference.path if reference else runless_path or new_runless_path()
        self.logged_elsewhere = logged_elsewhere
        self._presence = Presence(reference, Listener(reference, self.run_path).look)
        self.account = Account(Cost(0.0 if run is None else runs.age(run)))
        self._stores: set[Store] = set()
        self._home = home
        self._stored = 0
        self._budgets: dict[tuple[Store, float], Budget] = {}
        self._saved_states: set[str] = set()  # the ids of clips
        self.rule = rule or StepRule()
        self._saved_count, self._count_is_due = -1, 0.0
        self._rates_are_due, self._counts_lock = 0.0, threading.RLock()
        self._run, self.scripts_videos = run, ScriptsVideos()
        self.config: Callable[[], dict[str, Any]]
        self.config = partial(dict, config or {}) if run is None else partial(runs.config, run)
        self._saved_configs: dict[Store, str] = {}
        self.advice = ""  # for the closing line, if clips are kept
        self.is_job = bool(reference and reference.is_job)
        self.curves: Curves | None = None
        if self.is_job and reference and reference.project:
            self.curves = Curves(self.rule, is_in_worker=logged_elsewhere)
        self._settler = Settler(self.rule, reference, has_publisher=run is not None)
        self.success_rates = SuccessRates(reference, self.run_path, is_in_worker=logged_elsewhere)
        self._publisher: PublisherThread | None = None
        if run is not None:
            self.publish_to(run)

    def publish_to(self, run: runs.Run) -> None:
        assert self.reference
        self.rule.is_resumed |= self.is_job and runs.is_resumed(run)
        if self.rule.is_resumed:
            self._read_count(self.reference)
            self.success_rates.resume(self.home)
        self._settler.has_publisher = True
        self._presence.add(self.home)
        self._publisher = publisher = PublisherThread(
            run,
            self.reference,
            self._settler,
            self.scripts_videos,
            self._presence,
            self._note,
            self._save_counts,
        )
        for store in self._stores.copy():
            publisher.watch(store)

    @property
    def has_run(self) -> bool:
        return bool(self._publisher or (self.reference and not self.is_job))

    @property
    def home(self) -> Store:
        """The store for clips that were given no directory."""
        return self._home or Store.default()

    @property
    def is_in_worker(self) -> bool:
        """A parent may kill its worker at any time, as a vector env does when it is dropped."""
        return bool(multiprocessing.parent_process()) and not self._publisher

    @property
    def is_stranded(self) -> bool:
        """Whether its run has finished, or belongs to a process that can't hear from this one."""
        return self.has_run and not (self._publisher or self.logged_elsewhere)

    @property
    def may_end_abruptly(self) -> bool:
        """Whether this is a worker like a pool's, which is killed as soon as it has answered."""
        target = getattr(multiprocessing.current_process(), "_target", None)
        return self.is_in_worker and "vec" not in str(getattr(target, "__module__", ""))

    def listen_for(self, metric: str) -> None:
        """`step=` names `metric`."""
        if metric not in self.rule.required:
            self.rule.require(metric)
            self.catch_up(metric)

    def catch_up(self, metric: str = DEFAULT_NAME) -> None:
        """Ask wandb what was logged before we listened."""
        if self._run is not None and self._publisher:
            with guard("reading the script's step"):
                listening.catch_up(self._run, metric)

    def start_training(self) -> None:
        """With no run to tell trainings apart, a new recorder starts the count anew."""
        is_alone = not (self.has_run or self.curves or self.logged_elsewhere)
        if is_alone and any(self.rule.counts.read()):
            self._settle()
            self.rule.forget()

    def watch(self, store: Store) -> None:
        """Have the run log the clips that wait for it in `store`."""
        self._stores.add(store)
        if self._publisher:
            self._publisher.watch(store)
        elif self.logged_elsewhere and worker_channel.parents:
            worker_channel.parents.post_store(store)

    def mark_alive(self, store: Store) -> None:
        """Call as a clip is begun. A worker leaves that to its parent's run, if there is one."""
        if self._publisher or not (
            self.has_run or (self.logged_elsewhere and not worker_channel.parents)
        ):
            self._presence.add(store)

    def has_room(
        self, store: Store, megabytes: float, draft: str | None = None, size: int = 0
    ) -> bool:
        """Whether `max_disk_mb` allows a clip. For a draft of known size, the room is kept."""
        if (store, megabytes) not in self._budgets:
            self._budgets[store, megabytes] = Budget(store, megabytes)
        if not (allows := self._budgets[store, megabytes].allows(draft, size)):
            self.account.explain(f"the store is over {option('max_disk_mb')}")
        return allows

    def store(
        self,
        draft: Draft,
        complete: Callable[[], Clip | None],
        *,
        own_row: bool = False,
        held: bool = False,
    ) -> Entry | None:
        """Commit `draft` as the clip that `complete` returns, or drop it. A fault loses it.

        A clip that is `held` goes to the run only after `release`, or after a crash.
        """
        entry = None
        try:
            with draft:
                if clip := complete():
                    clip, state = replace(clip, run_path=self.run_path), HELD if held else WAITING
                    if not self.logged_elsewhere:
                        clip = self._settler.revised(clip, draft.span)
                    entry = draft.commit(clip, self.reference, own_row=own_row, state=state)
                    self._after_storing(draft.store, entry)
        except Exception as error:
            self.account.lose("storing a clip", error)
        finally:
            self.account.settle(draft.id)
            for budget in list(self._budgets.values()):
                budget.settle(draft.id)
        return entry

    def note_states(self, store: Store, clip: Clip) -> None:
        """`clip` lies in `store` as MuJoCo's states, and is about to be drawn."""
        self._saved_states.add(clip.id)
        self.account.cost.being_drawn[clip.id] = clip.key
        self._save_config(store)
        self.watch(store)

    def release(self, store: Store, held: Entry) -> None:
        try:
            self._after_storing(store, held.release())
        except OSError as error:
            if not held.clip.path.exists():  # or else `sync` was quicker, or can still send it
                self.account.lose("storing a clip", error)
        finally:
            self.account.settle(held.clip.id)

    def _after_storing(self, store: Store, entry: Entry) -> None:
        listing.last_store = store
        self.mark_alive(store)
        if entry.file.parent.name == WAITING:
            self._stored += 1
            self._note(entry)
            if self.logged_elsewhere and worker_channel.parents and not self.reference:
                worker_channel.parents.post_runless_clip(entry.clip.id)
            if not (self._publisher or self.logged_elsewhere):
                self._settler.add(entry)
        self.watch(store)
        if self._publisher or self.logged_elsewhere:
            return
        if self.has_run or self.may_end_abruptly:
            why = "its run has finished or belongs to another process"
            say_once(
                "stranded",
                f"a clip can't be logged from here, because "
                f"{why if self.has_run else 'this worker has no run'}. For workers, call "
                f"monitor() in the parent first. {how_to_sync({store})}",
            )

    def _note(self, entry: Entry) -> None:
        if (store := Store(entry.clip.path.parent.parent)) not in self._saved_configs:
            self._save_config(store)
        for budget in list(self._budgets.values()):
            if budget.store.root == store.root:
                budget.note(entry)

    def deliver(self) -> None:
        self._save_counts(now=True)
        if self._publisher:
            self._publisher.deliver(now=True)
        self._settle(at_end=False)
        self._await_budgets()

    def finish(self) -> None:
        """Wait for clips under way, and log them all. After Ctrl-C, it can be called again."""
        self.account.cost.end_training()
        self._save_counts(now=True)
        is_urgent = is_handling_sigterm()
        if self._publisher:
            self.send_row_unless(background.Backlog().wait(0 if is_urgent else LAST_ROW_SECONDS))
        if is_urgent and self.account.cost.being_drawn:  # their states are on disk
            background.Backlog(helper.queue()).abandon()
        self.await_clips()
        self._save_counts(now=True)  # only now are all its stores known
        if self._publisher:
            with guard("logging the last clips"):
                self._publisher.drain()
        self._settle()
        self._await_budgets()
        self.close("wandb did not take them")

    def prepare_for_exit(self, simulator: str) -> None:
        """`simulator` may be about to end the process, with no `finish` and no exit handlers."""
        if self.account.has_clips and not (self.logged_elsewhere or self.is_stranded):
            self.await_clips()
            self._save_counts(now=True)
            say_once(
                (simulator, self.reference),
                f"{simulator} may end this process before its clips are logged. If no closing "
                f"line follows, they wait in the store. {how_to_sync(self._stores or {self.home})}",
            )

    def send_row_unless(self, clips_are_ready: bool) -> None:
        """At finish, the script's rows go before any long wait, which a kill may end."""
        if self._publisher and not clips_are_ready:
            with guard("sending the script's last row"):
                self._publisher.send_open_row()

    def close(self, why_unlogged: str) -> None:
        """Log no more clips, and print the account."""
        publisher, self._publisher = self._publisher, None
        unlogged = publisher.close() if publisher else 0
        self._presence.close()
        if publisher:
            logged = publisher.logged
        elif self.has_run or self.logged_elsewhere:
            return  # the run's owner gives the account
        else:
            unlogged, logged, why_unlogged = self._count_kept(), 0, "no W&B run was live"
        stores = self._stores.copy()
        names = (name for store in stores for name in store.names(self.reference, UNDRAWN))
        undrawn = {name.removesuffix(".json") for name in names}
        if not publisher:  # the others are those of other jobs
            undrawn &= self._saved_states
        origins, sync = self._settler.take_origins(), how_to_sync(stores)
        self.account.close(logged, unlogged, why_unlogged, undrawn, sync + self.advice, origins)
        self._stored, self._run = 0, None

    def _count_kept(self) -> int:
        """The clips that had no run, with those of workers, whose stores become ours."""
        channel = worker_channel.own
        theirs = set(channel.stores() if channel else ())
        if self.reference:
            kept = {s: len(s.names(self.reference, WAITING)) for s in self._stores | theirs}
            for store in filter(kept.get, kept):
                self._stores.add(store)
                self._save_config(store)
            return sum(kept.values())
        if workers := channel.take_runless_clips() if channel else 0:
            self._stores |= theirs
        return self._stored + workers

    def await_clips(self, queue: background.TaskQueue | None = None) -> None:
        """Wait for `queue`, or for all. Give up when no frame has been done for a long time."""
        backlog, began = background.Backlog(queue), time.monotonic()
        if not backlog.wait(2):
            self._await_with_progress(backlog)
        self.account.cost.waited += time.monotonic() - began

    def _await_with_progress(self, backlog: background.Backlog) -> None:
        total, queued, give_up = self.account.underway, math.inf, math.inf
        with progress_bar("finishing", total) as bar:
            done = False
            while not done and time.monotonic() < give_up:
                if (now_queued := background.queued_bytes()) < queued:
                    give_up = time.monotonic() + _FINISH_PATIENCES * background.patience()
                queued = min(queued, now_queued)
                done = backlog.wait(0.5)
                bar.n = total - self.account.underway
                bar.refresh()
        if not done:
            backlog.abandon()

    def _read_count(self, run: RunRef) -> None:
        try:
            self.rule.counts.earlier = int(shared_files.read(self.home.count_file(run)))
        except (OSError, ValueError):
            self.rule.counts.earlier = None

    def _save_counts(self, *, now: bool = False) -> None:
        if not self.is_stranded and (now or time.monotonic() > self._rates_are_due):
            self._rates_are_due, publisher = time.monotonic() + _COUNT_SECONDS, self._publisher
            with guard("reporting the success rate"), self._counts_lock:
                show = publisher.show_successes if publisher else None
                self.success_rates.update(self._stores.copy(), show)
            for store in list(self._saved_configs):
                self._save_config(store)
        counts, is_due = self.rule.counts, now or time.monotonic() > self._count_is_due
        if self._publisher and self.reference and counts.earlier is not None and is_due:
            steps = counts.earlier + total(counts.read())
            if steps != self._saved_count:
                self._saved_count, self._count_is_due = steps, time.monotonic() + _COUNT_SECONDS
                with suppress(OSError):  # whoever stores a clip there says what is wrong
                    shared_files.write_atomically(self.home.count_file(self.reference), str(steps))

    def _save_config(self, store: Store) -> None:
        """An offline resume knows only what this start was given, so earlier entries stay."""
        if self.reference and not (self.logged_elsewhere or self.is_stranded):
            with guard("keeping the run's config"), suppress(OSError):
                text = json.dumps(config := self.config(), default=str)
                if text != self._saved_configs.setdefault(store, "{}"):
                    store.write_config(self.reference, store.read_config(self.reference) | config)
                    self._saved_configs[store] = text

    def _settle(self, *, at_end: bool = True) -> None:
        """Where there is a publisher, its thread does this."""
        if not (self._publisher or self.logged_elsewhere):
            with guard("correcting a clip's step"):
                self._settler.save(at_end=at_end)

    def _await_budgets(self) -> None:
        for budget in list(self._budgets.values()):
            budget.wait()


def how_to_sync(stores: set[Store]) -> str:
    commands = (f"`wandb-rlvideo sync {quoted(store.root)}`" for store in stores.copy())
    return f"Upload with {' and '.join(sorted(commands))}."
