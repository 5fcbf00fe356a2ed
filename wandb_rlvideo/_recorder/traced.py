"""A Recorder's calls under JAX's tracing: made when the compiled code runs, and done later."""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._base.background import TaskQueue
from .._base.lazy_numpy import np
from .._base.messages import guard
from .._wandb import lifecycle
from . import inputs
from .annotations import Annotations
from .clock import CallClock, Moment
from .feed import Call, Feed

_queue = TaskQueue(keeps_thread=True)

WAITING_BYTES = 256 << 20  # of states; past this, only rewards and dones are kept

Reader = Callable[..., Call]  # of `steps` and annotations; raises if they are wrong


def holds_tracer(*values: object) -> bool:
    if (jax := sys.modules.get("jax")) is None:
        return False
    with suppress(TypeError, ValueError):  # JAX sorts a dict's keys, which may be of any type
        return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(values))
    return False


class TracedCalls(lifecycle.ClipSource):
    """The device waits for a callback, so that only copies and reads the clock."""

    def __init__(self, feed: Feed, clock: CallClock) -> None:
        """`clock` is one of its own, since it runs ahead of the feed's."""
        self._feed, self._clock = feed, clock
        self._last_step, self._has_sent = 0, False
        self._lock = threading.Lock()  # callbacks come on several threads

    def send(
        self, read: Reader, steps: tuple[object, ...], annotations: Annotations | None, step: object
    ) -> None:
        """`steps` are states, rewards, dones and any info. Wrong shapes raise now, not later."""
        from .packing import Packing

        call = *steps, annotations, step
        *zeros, step = (packing := Packing(call)).zeros()
        read(*zeros)
        inputs.step(step)
        lifecycle.register(self)
        self._has_sent = True
        with guard("taking steps from JAX"):
            packing.call_back(call, partial(self._receive, read))

    def catch_up(self) -> None:
        if self._has_sent:
            with suppress(RuntimeError):  # a computation that failed is the script's to hear of
                sys.modules["jax"].effects_barrier()
            _queue.wait()

    def forget(self) -> None:
        self._has_sent = False

    def _receive(self, read: Reader, call: Any, size: int) -> None:
        states, rewards, dones, *rest, step = call
        with self._lock:
            step = inputs.step(_without_overflow(step, self._last_step))
            self._last_step = step or 0
            end = self._clock.end_of_call(np.size(dones), step)
            if _queue.weight < WAITING_BYTES:
                read_all = partial(read, states, rewards, dones, *rest)
                _queue.submit(partial(self._pass_on, read_all, step, end), size)
            else:
                read_rest = partial(_without_states, *copy.deepcopy((rewards, dones)))
                _queue.submit(partial(self._pass_on, read_rest, step, end))

    def _pass_on(self, read: Callable[[], Call], step: int | None, end: Moment) -> None:
        with guard("recording steps from JAX"):
            self._feed.feed(read(), step, end)


def _without_overflow(step: Any, last: int) -> object:
    """JAX's integers have 32 bits by default, which a long job outgrows."""
    if getattr(step, "dtype", None) not in (np.int32, np.uint32):
        return step
    gain = (step.item() - last) % 2**32
    return last + gain if gain < 2**28 else step


def _without_states(rewards: object, dones: object) -> Call:
    if rewards is None or dones is None:  # a rollout, which no later episode depends on
        return Call(None, [], [])
    return Call(None, inputs.numbers("reward", rewards), inputs.numbers("done", dones))
