"""One run's share of the recording: its stores, its publisher and its account."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable

from .. import _background
from .._messages import count, guard, progress_bar, say, say_once
from .._process import process
from .._store.budget import Budget
from .._store.clip import Clip
from .._store.draft import Draft
from .._store.format import RunRef
from .._store.store import Store
from . import runs
from .account import Account
from .publisher_thread import PublisherThread

_FINISH_PATIENCES = 15  # five minutes by default: a replayed MuJoCo episode takes over one


class Session:
    """With no `run`, clips stay in the store: marked for `reference`, if there is one."""

    def __init__(
        self,
        reference: RunRef | None,
        home: Store | None = None,
        run: runs.Run | None = None,
        *,
        logged_elsewhere: bool = False,  # whether another process logs these clips
    ) -> None:
        self.reference = reference
        self.logged_elsewhere = logged_elsewhere
        self.account = Account()
        self._stores: set[Store] = set()
        self._home = home
        self._stored = 0
        self._budgets: dict[Store, Budget] = {}
        self._resumable = run is not None and bool(runs.settings(run).resume)
        self._publisher = None if run is None else PublisherThread(run, self._enforce_budgets)

    @property
    def home(self) -> Store:
        """The store for clips that were given no directory."""
        return self._home or Store.default()

    def watch(self, store: Store) -> None:
        """Have the run log the clips that wait for it in `store`."""
        self._stores.add(store)
        if self._publisher:
            self._publisher.watch(store)
        elif self.logged_elsewhere and process.parent_channel:
            process.parent_channel.post_store(store)

    def has_room(self, store: Store, megabytes: float) -> bool:
        budget = self._budgets.get(store)
        if budget is None or budget.megabytes != megabytes:
            budget = self._budgets[store] = Budget(store, megabytes)
            budget.enforce()
        elif budget.exhausted and not self._publisher:  # its thread would look by itself
            budget.enforce()
        if budget.exhausted:
            self.account.explain("the store is over max_disk_mb")
        return budget.allows_a_clip()

    def store(
        self, draft: Draft, complete: Callable[[], Clip | None], *, own_row: bool = False
    ) -> None:
        """Commit `draft` as the clip that `complete` returns, or drop it. A fault loses it."""
        try:
            with draft:
                if clip := complete():
                    draft.commit(clip, self.reference, own_row=own_row)
                    self._after_storing(draft.store)
        except Exception as error:
            self.account.lose("storing a clip", error)
        finally:
            self.account.settle(draft.id)

    def _after_storing(self, store: Store) -> None:
        self._stored += 1
        process.last_store = store
        self.watch(store)
        if self._publisher is None:
            self._enforce_budgets()
            if self.reference and not self.logged_elsewhere:
                say_once(
                    "stranded",
                    "a clip can't be logged from here, because its run has finished or belongs to "
                    "another process. For env workers, call monitor() in the parent first. "
                    f"{how_to_sync({store})}",
                )

    def deliver(self) -> None:
        if self._publisher:
            self._publisher.deliver()

    def finish(self) -> None:
        """Wait for clips under way, log them all, and print the account."""
        self.await_clips()
        publisher, logged, unlogged, rows = self._publisher, 0, self._stored, 0
        why_unlogged = "no W&B run was live"
        if publisher:
            with guard("logging the last clips"):
                rows = publisher.finish()
            self._publisher = None
            logged, unlogged = publisher.logged, publisher.left_behind()
            why_unlogged = "wandb did not take them"
            self._enforce_budgets()
        elif self.reference or self.logged_elsewhere:
            return  # the run's owner gives the account
        self.account.close(logged, unlogged, f"{why_unlogged}. {how_to_sync(self._stores)}")
        self._stored = 0
        if rows and self._resumable:
            say(
                f"the last clips added {count(rows, 'history row')}. If you resume this run and "
                "pass step= to log(), wandb drops rows below its `run.step`."
            )

    def await_clips(self, queue: _background.TaskQueue | None = None) -> None:
        """Wait for `queue`, or for all. Give up when no frame has been done for a long time."""
        backlog = _background.Backlog(queue)
        if backlog.wait(2):
            return
        total, queued, give_up = self.account.underway, math.inf, math.inf
        with progress_bar("finishing", total) as bar:
            done = False
            while not done and time.monotonic() < give_up:
                if (now_queued := sum(process.queued_bytes.copy().values())) < queued:
                    give_up = time.monotonic() + _FINISH_PATIENCES * _background.patience()
                queued = min(queued, now_queued)
                done = backlog.wait(0.5)
                bar.n = total - self.account.underway
                bar.refresh()

    def _enforce_budgets(self, store_changed: bool = True) -> None:
        for budget in list(self._budgets.values()):
            if store_changed or budget.exhausted:
                with guard("keeping the store under max_disk_mb"):
                    budget.enforce()


def how_to_sync(stores: set[Store]) -> str:
    commands = (f"`wandb-rlvideo sync {shlex.quote(str(store.root))}`" for store in stores.copy())
    return f"Upload with {' and '.join(sorted(commands))}."
