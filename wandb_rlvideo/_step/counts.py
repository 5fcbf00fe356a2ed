"""The env steps of one run, by slot. Taps add to them, and they are read only when needed."""

from __future__ import annotations

import os
import re
import sys
import weakref
from collections.abc import Callable

# A local env that may train has a slot to itself, which passes to the next env when it is gone.
WORKERS, ENVS = 0, range(1, 7)  # further envs share the last
RECORDERS = range(7, 9)  # theirs may be an env's steps over again, so the two are never added up
ROLLOUTS, EVALUATION, WORKERS_EVALUATION, IGNORED = range(9, 13)
SUCCESSIONS = 13  # no steps, but how often a slot has passed to another env
SLOTS = 14
TRAINING, EVALUATIONS = (WORKERS, *ENVS), (EVALUATION, WORKERS_EVALUATION)
Tally = tuple[int, ...]  # the count of each slot, at one moment
NO_STEPS: Tally = (0,) * SLOTS
# Of torchrun, Open MPI and MPICH. Slurm's tasks are left out, since those are often separate jobs.
_RANK_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_OWN_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def names_evaluation(name: str) -> bool:
    """The one test of a key, a folder, a function or a variable."""
    return re.search(r"(?<![a-z])(eval|test(s|er|ing)?(?![a-z]))", words_in(name)) is not None


def words_in(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def number_of_ranks() -> int:
    """How many processes share this training, as under DDP."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    return _highest(_RANK_VARIABLES, 1)


def rank() -> int:
    """As this process's launcher tells it."""
    return _highest(_OWN_RANK_VARIABLES, 0) if number_of_ranks() > 1 else 0


def _highest(variables: tuple[str, ...], default: int) -> int:
    values = (os.environ.get(name, "") for name in variables)
    return max((int(value) for value in values if value.isdecimal()), default=default)


def trained(tally: Tally) -> int:
    return sum(tally[WORKERS : ENVS.stop]) or max(tally[RECORDERS.start : RECORDERS.stop])


def total(tally: Tally) -> int:
    """Where nothing trains, the envs that are named for evaluation are all that there is."""
    return trained(tally) or tally[EVALUATION] + tally[WORKERS_EVALUATION]


class Counts:
    def __init__(self, earlier: int | None = 0) -> None:
        self.earlier = earlier  # the steps of the run's earlier starts, if they are known
        self.cells = memoryview(bytearray(8 * SLOTS)).cast("q")
        self.owners: dict[int, StepCounter] = {}  # by slot
        self.has_counter = False
        self.ranks = 1  # as at an env's first step, since the group is gone by the run's end
        self.tell_workers: Callable[[], None] = lambda: None  # for news that is not in the cells
        self.tells_each_step = False
        self._read_shared: Callable[[], Tally] | None = None

    def read(self) -> Tally:
        return self._read_shared() if self._read_shared else tuple(self.cells)

    def share(self, cells: memoryview, read: Callable[[], Tally]) -> None:
        """Move into memory that workers see. `read` adds their counts to `cells`."""
        tally, self.cells, self._read_shared = self.read(), cells, read
        self._set(tally)

    def unshare(self) -> None:
        tally, self._read_shared = self.read(), None
        self.cells = memoryview(bytearray(8 * SLOTS)).cast("q")
        self.tell_workers, self.tells_each_step = lambda: None, False
        self._set(tally)

    def clear(self) -> None:
        self._set(NO_STEPS)

    def slot_for(self, counter: StepCounter) -> int:
        self.ranks = max(self.ranks, number_of_ranks())
        if counter.is_ignored or counter.is_wrapped:
            return IGNORED
        if counter.is_evaluation:
            return EVALUATION
        slots, owners = RECORDERS if counter.is_recorders else ENVS, self.owners
        own = (slot for slot in slots if owners.get(slot) is counter)
        free = (slot for slot in slots if slot not in owners or owners[slot].is_gone)
        slot = next(own, None) or next(free, slots[-1])
        self.cells[SUCCESSIONS] += owners.get(slot, counter) is not counter
        owners[slot] = counter
        return slot

    def _set(self, tally: Tally) -> None:
        for slot, (now, wanted) in enumerate(zip(self.read(), tally, strict=True)):
            self.cells[slot] += wanted - now


class StepCounter:
    """The steps of an outermost env, or of a Recorder, in its latest run."""

    def __init__(self, env: object = None, size: int = 1, *, is_recorders: bool = False) -> None:
        self.steps = 0
        self.size = size  # how far each step moves it
        self.counts = Counts()
        self.slot: int | None = None  # from its next step on
        self.live_run: object = None  # what `wandb.run` was when it joined,
        self.follows_live_run = False  # and whether it is to move on when that changes
        self.is_recorders = is_recorders
        self.is_filmed = self.is_closed = self.is_restored = self.has_workers = False
        self.is_wrapped = False  # whether its env has since been put inside another
        self.is_ignored = False
        self.episode_source: str | None = None
        self._is_named_evaluation = self.is_evaluating = self._has_joined = False
        self.is_inside_another: Callable[[], bool] = lambda: False  # asked within its first step
        self.env: Callable[[], object] = object if env is None else weakref.ref(env)

    @property
    def is_evaluation(self) -> bool:
        return self._is_named_evaluation or self.is_evaluating

    @property
    def is_training(self) -> bool:
        return not (self.is_evaluation or self.is_ignored)

    @property
    def is_gone(self) -> bool:
        return self.is_closed or self.is_wrapped or self.env() is None

    def takes_episodes_from(self, source: str) -> bool:
        if self.episode_source is None:
            self.episode_source = source
        return self.episode_source == source

    def advance(self, steps: int) -> None:
        if self.slot is None:
            self.slot = self.counts.slot_for(self)
        self.steps += steps
        self.counts.cells[self.slot] += steps

    def take_back(self) -> None:
        """Its steps so far were not training's."""
        self.advance(-self.steps)

    def join(self, counts: Counts) -> None:
        """A Recorder carries on a resumed run's count, or else that of its own checkpoint."""
        if counts is not self.counts:
            left, self.counts, self.slot = self.counts, counts, None
            restored = 0 if self._has_joined else self.steps
            self.is_restored = restored > 0
            self.steps = (counts.earlier or 0) if self.is_recorders else 0
            if restored:
                self.advance(restored - self.steps)
            counts.has_counter = self._has_joined = True
            left.tell_workers()

    def mark_name(self, name: str) -> None:
        """That of its recorder's key or files."""
        self._is_named_evaluation |= names_evaluation(name)
        self.slot = None

    def set_use(self, *, is_evaluating: bool, is_ignored: bool) -> None:
        if (is_evaluating, is_ignored) != (self.is_evaluating, self.is_ignored):
            self.is_evaluating, self.is_ignored, self.slot = is_evaluating, is_ignored, None

    def set_wrapped(self, is_wrapped: bool) -> None:
        self.is_wrapped, self.slot = is_wrapped, None
