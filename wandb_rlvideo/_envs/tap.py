"""The one listener on an env's step. `Tap.step` is all that runs while nothing is being filmed.

At the outermost env it counts the step, and tells recorders of it unless they are idle. At the
base env, where rewards are raw, it sums them. One env may be both.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, Protocol

from .._base.identity_map import IdentityMap
from .._base.lazy_numpy import np
from .._base.messages import guard, report
from .._recorder import labels
from .._recorder.episode import Episode, Notes
from .._recorder.labels import Labels
from .._step.counts import StepCounter
from .._store.clip import TASK
from .._wandb import lifecycle, runs, worker_channel
from .intercept import Interceptions, Method
from .layers import Env, beneath_proxies, layers
from .results import five_values
from .simulators import task_of

_taps: IdentityMap[dict[str, Tap]] = IdentityMap()  # by the method's name
_labels: IdentityMap[Labels] = IdentityMap()
_plain_numbers: set[type] = {float, int, bool}  # numpy's are added as they are met


class Listener(Protocol):
    depth: int  # how many of the env's own resets and steps are under way
    is_quiet: Callable[[Any], bool] | None  # while it is idle, whether it can do without a result

    def before_step(self, env: Env) -> None: ...
    def after_step(self, result: Any) -> None: ...


class Game:
    """The base env's episode so far."""

    __slots__ = ("agent_scores", "flags", "info", "length", "notes", "reward", "score", "success")

    def __init__(self) -> None:
        self.flags: Sequence[object] = ()  # the latest terminated and truncated, or gym's done
        self.info: dict[str, object] = {}  # only what we read, since an info could hold the env
        self.notes = Notes()
        self.success: object = None  # the latest step's flag
        self._become(Episode())

    def episode(self, number: int = 0) -> Episode:
        return Episode(number, self.length, self.score, self.agent_scores, self.reward)

    def noted(self, number: int = 0) -> Episode:
        return self.notes.add_to(self.episode(number))

    def add(self, reward: object) -> None:
        self._become(self.episode().plus(reward))

    def _become(self, episode: Episode) -> None:
        self.length, self.score, self.reward = episode.length, episode.score, episode.reward
        self.agent_scores = episode.agent_scores


class Tap:
    def __init__(self, name: str) -> None:
        self.name = name
        self.counter: StepCounter | None = None
        self.listeners: tuple[Listener, ...] = ()
        self.before: tuple[Callable[[Env], None], ...] = ()  # for whoever must act before a step
        self.game = Game()
        # Each is told of the game's last step, or of None for a step that was a reset.
        self.at_end: tuple[Callable[[Any], None], ...] = ()
        self.read: Callable[[Any], Any] | None = None  # spells a result as Gymnasium does
        self.info_keys: tuple[str, ...] = ()
        self.labels: Labels | None = None  # the env's own

    def step(self, step: Method | None, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        """`step` is None where `env` is the proxy of `record()`, which passes the call on."""
        for wake in self.before:
            wake(env)
        listeners = self.listeners
        for listener in listeners:
            if not (listener.is_quiet or listener.depth):
                listener.before_step(env)
        if counter := self.counter:  # first, since a clip may end within the call
            run = getattr(sys.modules.get("wandb"), "run", None)  # `live_run`, less its call
            if counter.slot is None or counter.live_run is not run:
                count(counter, counter.size)
            else:
                counter.steps += counter.size
                counter.counts.cells[counter.slot] += counter.size
                if counter.counts.tells_each_step:
                    counter.counts.tell_workers()

        for listener in listeners:
            listener.depth += 1
        try:
            if step:
                result = step(env, *args, **kwargs)
            else:
                result = getattr(env.__wrapped__, self.name)(*args, **kwargs)
        finally:
            for listener in listeners:
                listener.depth -= 1

        try:
            game, values = self.game, self.read(result) if self.read else result
            if self.at_end and values is not None:
                if (
                    type(values) is tuple
                    and len(values) > 3
                    and type(reward := values[1]) in _plain_numbers
                    and type(values[2]) in _plain_numbers
                    and type(values[-1]) is dict
                    and game.score is not None
                ):
                    game.length += 1
                    game.reward = reward = float(reward)
                    game.score += reward
                else:
                    values = self._add_unusual(values)
                game.flags = flags = values[-3:-1] if len(values) > 4 else values[2:3]
                game.info, info = {}, values[-1]
                if isinstance(info, dict):
                    for key in self.info_keys:
                        if key in info:
                            game.info[key] = info[key]
                    game.success = flag = info.get("is_success", info.get("success"))
                    if type(flag) in _plain_numbers and not flag:
                        game.notes.success_once = game.notes.success_once or False
                    elif flag is not None and not game.notes.success_once:
                        game.notes.hear_success(info)
                if game.notes.terms:
                    game.notes.hear_terms(info, values[1])
                if labels.is_used or worker_channel.parents:
                    game.notes.given = labels.current(self.labels)
                is_last = flags[0] or flags[-1]
                if is_last or game.length == 1:
                    game.notes.hear_text((values[0], info), self.info_keys)
                if is_last:
                    self._end(values)
            elif self.read:
                self._end(None)
        except Exception as error:
            if self.info_keys:  # or else nobody has vouched that this is an env that we can read
                report("following the env's step", error)

        for listener in listeners:
            try:
                is_heard = not (listener.depth or (listener.is_quiet and listener.is_quiet(result)))
            except Exception:
                is_heard = True  # and it says what is wrong with the result
            if is_heard:
                listener.after_step(result)
        return result

    def restart(self) -> None:
        """The base env is being reset. Whoever holds the last game keeps it as it is."""
        if self.game.length:
            self.game = Game()
        else:
            self.game.notes = Notes()
        self.game.notes.given = labels.current(self.labels)

    def hear_reset(self, reset: Method, /, *args: Any, **kwargs: Any) -> Any:
        """For the reset of the base env, or of a wrapper around it."""
        result = reset(*args, **kwargs)
        with guard("following the env's reset"):
            self.game.notes.given = labels.current(self.labels)
            self.game.notes.hear_text(result if type(result) is tuple else [result], self.info_keys)
        return result

    def _add_unusual(self, values: Any) -> Any:
        """Returns them as Gymnasium spells them."""
        if not (self.info_keys or is_one_envs(values)):
            raise TypeError("it steps a batch, or has an API of its own")
        values = five_values(values)
        _plain_numbers.update(type(v) for v in values[1:3] if isinstance(v, Real | np.bool_))
        self.game.add(values[1])
        return values

    def _end(self, values: Any) -> None:
        for tell in self.at_end:
            with guard("following the env's step"):
                tell(values)

    def add(self, part: str, item: object) -> None:
        setattr(self, part, (*getattr(self, part), item))

    def remove(self, part: str, item: object) -> None:
        items = list(getattr(self, part))
        if item in items:
            items.remove(item)
            setattr(self, part, tuple(items))


def count(counter: StepCounter, steps: int) -> None:
    """What `Tap.step` does for a count, where there may be more to it than adding."""
    if counter.live_run is not (run := runs.live_run()):
        counter.live_run = run
        if counter.follows_live_run:
            with guard("counting steps"):
                counter.join(lifecycle.session_for().rule.counts)
    with guard("counting steps"):
        if counter.slot is None and counter.is_inside_another():
            counter.set_wrapped(True)
        counter.advance(steps)
    if counter.counts.tells_each_step:
        counter.counts.tell_workers()


def is_one_envs(result: Any) -> bool:
    return (
        type(result) is tuple
        and len(result) >= 4
        and isinstance(result[-1], Mapping)
        and not getattr(result[-2], "shape", ())
    )


def labels_of(env: Env) -> Labels:
    """Those that it has been given, which it shares with its wrappers."""
    base = [each for each in map(beneath_proxies, layers(env)) if type(each).__weakrefoffset__][-1]
    if (own := _labels.get(base)) is None:
        _labels.set(base, own := Labels())
        if task := task_of(base):
            own.found = labels.found({TASK: task})
    return own


def task_given_to(env: Env) -> str | None:
    return labels.task_in(labels.in_force(labels_of(env)))


def tap_on(
    env: Env, name: str, group: Interceptions, leave: Callable[[Tap], None] = lambda _: None
) -> tuple[Tap, weakref.finalize[..., Any]]:
    """The tap on `env.name`, which stays while any group wants it. Then `leave` is called."""
    tap = _taps.setdefault(beneath_proxies(env), dict).setdefault(name, Tap(name))
    return tap, group.add(env, name, tap.step, partial(leave, tap))


def sum_rewards(env: Env, group: Interceptions, at_end: Callable[[Any], None]) -> Tap:
    """Have the `game` of the result follow the steps of `env`, until `group` is removed."""
    tap, _ = tap_on(env, "step", group, lambda tap: tap.remove("at_end", at_end))
    if not tap.at_end:
        tap.game, tap.read, tap.info_keys = Game(), None, ()
        tap.labels = labels_of(env)
    tap.add("at_end", at_end)
    return tap
