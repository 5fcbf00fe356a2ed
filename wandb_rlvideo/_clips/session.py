"""One run's share of the recording: its store, its clips under way, and the account at finish."""

from __future__ import annotations

import shlex
import time
from collections import Counter
from typing import ClassVar

from .. import _background
from .._messages import count, guard, progress_bar, report, say, say_once
from . import board, runs
from .budget import Budget
from .clip import Clip
from .courier import Courier
from .records import Record
from .runs import RunRef
from .store import Store

_FINISH_PATIENCES = 15  # five minutes by default: a replayed MuJoCo episode takes over one


class Session:
    """With no `run`, clips stay in the store: marked for `reference`, if there is one."""

    last_store: ClassVar[Store | None] = None  # where this process last put a clip

    def __init__(
        self, reference: RunRef | None, home: Store | None = None, run: runs.Run | None = None
    ) -> None:
        self.reference = reference
        self.logged_elsewhere = False  # whether another process logs these clips
        self.why_no_clip: str | None = None
        self.underway: set[str] = set()  # ids of clips that have ended but are not yet stored
        self.stores: set[Store] = set()
        self._home = home
        self._stored = 0
        self._lost: Counter[str] = Counter()
        self._budgets: dict[Store, Budget] = {}
        self._resumable = run is not None and bool(runs.settings(run).resume)
        self._courier = None if run is None else Courier(run, self._enforce_budgets)

    @property
    def home(self) -> Store:
        """The store for clips that were given no directory."""
        return self._home or Store.default()

    def watch(self, store: Store) -> None:
        """Have the run log the clips that wait for it in `store`."""
        self.stores.add(store)
        if self._courier:
            self._courier.watch(store)
        elif self.logged_elsewhere and board.parent:
            board.parent.post_store(store)

    def has_room(self, store: Store, megabytes: float) -> bool:
        budget = self._budgets.get(store)
        if budget is None or budget.megabytes != megabytes:
            budget = self._budgets[store] = Budget(store, megabytes)
            budget.enforce()
        elif budget.exhausted and not self._courier:  # a courier would look by itself
            budget.enforce()
        if budget.exhausted:
            self.why_no_clip = "the store is over max_disk_mb"
        return budget.allows_a_clip()

    def add(self, store: Store, clip: Clip, commit: bool) -> None:
        """Store the clip whose video is complete at `store.unfinished(clip.id)`."""
        store.add(Record(clip, self.reference, commit))
        self._stored += 1
        Session.last_store = store
        self.underway.discard(clip.id)
        self.watch(store)
        if self._courier is None:
            self._enforce_budgets()
            if self.reference and not self.logged_elsewhere:
                say_once(
                    "stranded",
                    "a clip can't be logged from here, because its run has finished or belongs to "
                    "another process. For env workers, call monitor() in the parent first. "
                    f"{how_to_sync({store})}",
                )

    def lose(self, clip_id: str, doing: str, error: Exception) -> None:
        """Account for a clip that will not reach the store, and warn."""
        self.underway.discard(clip_id)
        self._lost[f"{doing} failed"] += 1
        report(doing, error)

    def take_losses(self) -> Counter[str]:
        lost, self._lost = self._lost, Counter()
        return lost

    def add_losses(self, lost: Counter[str]) -> None:
        self._lost += lost

    def deliver(self) -> None:
        if self._courier:
            self._courier.deliver()

    def finish(self) -> None:
        """Wait for clips under way, log them all, and print the account."""
        self._await_clips()
        courier, logged, unlogged, rows = self._courier, 0, self._stored, 0
        why_unlogged = "no W&B run was live"
        if courier:
            with guard("logging the last clips"):
                rows = courier.finish()
            self._courier = None
            logged, unlogged = courier.logged, courier.left_behind()
            why_unlogged = "wandb did not take them"
            self._enforce_budgets()
        elif self.reference or self.logged_elsewhere:
            return  # the run's owner gives the account
        self._print_account(logged, unlogged, why_unlogged)
        self._stored, self.why_no_clip = 0, None
        self._lost.clear()
        if rows and self._resumable:
            say(
                f"the last clips added {count(rows, 'history row')}. If you resume this run and "
                "pass step= to log(), wandb drops rows below its `run.step`."
            )

    def _await_clips(self) -> None:
        backlog = _background.Backlog()
        if backlog.wait(2):
            return
        give_up = time.monotonic() + _FINISH_PATIENCES * _background.patience()
        total = len(self.underway)
        with progress_bar("finishing", total) as bar:
            done = False
            while not done and time.monotonic() < give_up:
                done = backlog.wait(0.5)
                bar.n = total - len(self.underway)
                bar.refresh()

    def _enforce_budgets(self, store_changed: bool = True) -> None:
        for budget in list(self._budgets.values()):
            if store_changed or budget.exhausted:
                with guard("keeping the store under max_disk_mb"):
                    budget.enforce()

    def _print_account(self, logged: int, unlogged: int, why_unlogged: str) -> None:
        reasons = [f"{number:,} lost: {why}." for why, number in self._lost.items()]
        if self.underway:
            reasons.append(f"{len(self.underway):,} not encoded before the wait ran out.")
        if unlogged:
            reasons.append(f"{unlogged:,} kept: {why_unlogged}. {how_to_sync(self.stores)}")
        recorded = logged + unlogged + len(self.underway) + sum(self._lost.values())
        if recorded:
            say(" ".join([f"{count(recorded, 'clip')} recorded, {logged:,} logged.", *reasons]))
        elif self.why_no_clip:
            say(f"0 clips recorded, 0 logged: {self.why_no_clip}.")


def how_to_sync(stores: set[Store]) -> str:
    commands = (f"`wandb-rlvideo sync {shlex.quote(str(store.root))}`" for store in stores.copy())
    return f"Upload with {' and '.join(sorted(commands))}."
