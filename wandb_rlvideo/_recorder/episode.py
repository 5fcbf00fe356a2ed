"""An episode's numbers, and the notes that are taken as it goes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._base.messages import say_once
from .._store.clip import Clip
from .._wandb.session import Session
from . import infos, labels
from .infos import success_in, values_in

MOST_TERMS = 32


class Terms(NamedTuple):
    """What the reward is made of, by name."""

    totals: Mapping[str, float]
    latest: Mapping[str, float]
    is_whole: bool  # whether they have been gathered since the episode began


@dataclass(slots=True)  # not frozen, which would triple the cost of a step
class Episode:
    """An episode as far as it has come. It is replaced at each step, and never changed."""

    number: int = 0
    length: int = 0
    score: float | None = 0.0  # the return; None if the rewards are not numbers
    agent_scores: Mapping[str, float] | None = None
    reward: float | None = None  # the latest
    ended: bool = False
    terminated: bool | None = None
    truncated: bool | None = None
    is_success: bool | None = None
    info: Mapping[str, float] | None = None  # the values of `info_keys`
    # These come from `Notes`, so `plus` drops them.
    success_once: bool | None = None
    terms: Terms | None = None
    given: labels.Given = field(default_factory=dict)

    @property
    def task(self) -> str | None:
        return labels.task_in(self.given)

    def of_row(self, row: Callable[[], labels.Row]) -> Episode:
        return replace(self, given=labels.of_row(self.given, row)) if self.given else self

    def next(self) -> Episode:
        return Episode(self.number + 1 if self.length else self.number)  # two resets make one

    def plus(self, reward: object, steps: int = 1) -> Episode:
        """`reward` is a number, a one-element array or tensor, or a dict of those by agent."""
        length, score, shares = self.length + steps, self.score, self.agent_scores
        try:
            if hasattr(reward, "items"):
                total, shares = 0.0, dict(shares or {})
                for agent, share in reward.items():
                    shares[str(agent)] = shares.get(str(agent), 0.0) + (value := _number(share))
                    total += value
            else:
                total = _number(reward)
        except (TypeError, ValueError, RuntimeError):
            return Episode(self.number, length, None)
        if score is None:
            return Episode(self.number, length, None, None, total)
        return Episode(self.number, length, score + total, shares, total)

    def with_ending(
        self, terminated: object, truncated: object, info: object = None, keys: Sequence[str] = ()
    ) -> Episode:
        return replace(
            self.with_info(info, keys),
            ended=bool(terminated or truncated),
            terminated=bool(terminated),
            truncated=bool(truncated),
        )

    def with_info(self, info: object, keys: Sequence[str]) -> Episode:
        is_success, values = success_in(info), values_in(info, keys)
        once = either(self.success_once, is_success)
        return replace(self, is_success=is_success, success_once=once, info=values)


class Notes:
    """What one episode's infos and observations have said so far, and its labels."""

    __slots__ = ("_found", "_gatherers", "given", "success_once", "terms")

    def __init__(self) -> None:
        self.success_once: bool | None = None
        self.terms: Terms | None = None  # while they are gathered
        self.given: tuple[labels.Given, ...] = ()  # as at its latest step
        self._found: labels.Given = {}
        self._gatherers: frozenset[Hashable] = frozenset()

    def hear_success(self, info: object) -> bool | None:
        """Returns what this info says, unless there has been a success already."""
        is_success = self.success_once or success_in(info)
        self.success_once = either(self.success_once, is_success)
        return is_success

    def hear_text(self, sources: Iterable[object], keys: Sequence[str] = ()) -> None:
        """Other mappings than these may compute a value when they are asked for it."""
        for source in sources:
            if isinstance(source, (dict, InfoView)) and (texts := infos.texts_in(source, keys)):
                self._found = {**self._found, **labels.found(texts)}

    def gather_terms(self, gatherer: Hashable, is_wanted: bool, *, is_at_start: bool) -> None:
        """They are gathered for as long as any recorder of the env wants them."""
        self._gatherers = (
            self._gatherers | {gatherer} if is_wanted else self._gatherers - {gatherer}
        )
        self.terms = (self.terms or Terms({}, {}, is_at_start)) if self._gatherers else None

    def hear_terms(self, info: object, reward: object) -> None:
        if self.terms is None:
            return
        totals, latest = dict(self.terms.totals), {}
        for name, value in infos.terms_in(info, reward).items():
            if name in totals or len(totals) < MOST_TERMS:
                totals[name], latest[name] = totals.get(name, 0.0) + value, value
            else:
                say_once("many terms", f"a clip has only the first {MOST_TERMS} reward terms.")
        self.terms = Terms(totals, latest, self.terms.is_whole)

    def add_to(self, episode: Episode) -> Episode:
        """Terms that it has already are from beneath the wrappers, and so go first."""
        terms, beneath = self.terms or episode.terms, episode.terms
        if beneath and not (self.terms and self.terms.totals.keys() - beneath.totals.keys()):
            terms = beneath
        elif self.terms and beneath:
            totals = {**self.terms.totals, **beneath.totals}
            terms = Terms(totals, {**self.terms.latest, **beneath.latest}, beneath.is_whole)
        given = labels.merged(episode.given, self._found, *self.given)
        once = either(episode.success_once, self.success_once)
        if once is episode.success_once and terms is episode.terms and not given:
            return episode
        return replace(episode, success_once=once, terms=terms, given=given)


class InfoView(Mapping[str, Any]):
    """An info that is made of a part of something else, and is cheap to ask."""


def either(first: bool | None, second: bool | None) -> bool | None:
    """None only if neither is known."""
    return second if first is None else first or bool(second)


def _number(value: Any) -> float:
    return float(value if isinstance(value, float) or not hasattr(value, "item") else value.item())


class Endings:
    """Who has ended an env's episodes so far. It tells whether one that is cut off was over."""

    by_env = by_script = False

    def note(self, *, by_script: bool) -> None:
        self.by_script, self.by_env = self.by_script or by_script, self.by_env or not by_script

    def is_over(self, cut_off: Episode) -> bool:
        """A script that ends its episodes itself has no reset to end the last one with."""
        return bool(cut_off.success_once) or self.by_script or not self.by_env


def count_success(session: Session, key: str, episode: Episode) -> None:
    session.success_rates.add(key, episode.task, episode.success_once)


def with_outcome(
    clip: Clip,
    episodes: Sequence[Episode],
    latest: Episode | None = None,
    found: labels.Given | None = None,
) -> Clip:
    """`clip`, with the numbers of the `episodes` that ended in it.

    Its labels are theirs, those of the `latest` if that is still under way, and those `found`.
    """
    is_shown = latest and not latest.ended and (latest.length or not episodes)
    shown = [*episodes, latest] if latest and is_shown else episodes
    texts = labels.texts_in(labels.merged(found or {}, each.given) for each in shown)
    if not episodes:  # it may yet succeed
        once = (shown and shown[-1].success_once) or None
        return replace(clip, partial=True, labels=texts, success_once=once)
    terms = [each.terms.totals for each in episodes if each.terms and each.terms.is_whole]
    return replace(
        clip,
        episode_return=mean_return(episodes),
        episode_length=mean_length(episodes) or None,  # 0 stands for a length that is not known
        terminated=episodes[-1].terminated,
        truncated=episodes[-1].truncated,
        is_success=episodes[-1].is_success,
        success_once=episodes[-1].success_once,
        labels=texts,
        reward_terms=means(terms) if len(terms) == len(episodes) else {},
        agent_returns=means(episode.agent_scores for episode in episodes) or None,
        info=means(episode.info for episode in episodes),
    )


def means(each: Iterable[Mapping[str, float] | None]) -> dict[str, float]:
    """By name, over those that have the name."""
    by_name: dict[str, list[float]] = {}
    for values in each:
        for name, value in (values or {}).items():
            by_name.setdefault(name, []).append(value)
    return {name: _mean(values) for name, values in by_name.items()}


def mean_return(episodes: Sequence[Episode]) -> float | None:
    scores = [episode.score for episode in episodes if episode.score is not None]
    return _mean(scores) if len(scores) == len(episodes) else None


def mean_length(episodes: Sequence[Episode]) -> float:
    length = _mean([episode.length for episode in episodes])
    return int(length) if length.is_integer() else length


def _mean(numbers: Sequence[float]) -> float:
    return sum(numbers) / len(numbers)  # statistics.fmean raises on infinities of both signs
