"""An episode's numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(slots=True)  # not frozen, which would triple the cost of a step
class Episode:
    """An episode as far as it has come. It is replaced at each step, and never changed."""

    number: int = 0
    length: int = 0
    score: float | None = 0.0  # the return; None if the rewards are not numbers
    agent_scores: Mapping[str, float] | None = None
    ended: bool = False
    terminated: bool | None = None
    truncated: bool | None = None
    is_success: bool | None = None

    def next(self) -> Episode:
        return Episode(self.number + 1 if self.length else self.number)  # two resets make one

    def plus(self, reward: object, steps: int = 1) -> Episode:
        """`reward` is a number, a one-element array or tensor, or a dict of those by agent."""
        length, score, shares = self.length + steps, self.score, self.agent_scores
        if score is None:
            return Episode(self.number, length, None)
        try:
            if not hasattr(reward, "items"):
                return Episode(self.number, length, score + _number(reward), shares)
            shares = dict(shares or {})
            for agent, share in reward.items():
                shares[str(agent)] = shares.get(str(agent), 0.0) + (value := _number(share))
                score += value
            return Episode(self.number, length, score, shares)
        except (TypeError, ValueError, RuntimeError):
            return Episode(self.number, length, None)

    def with_ending(self, terminated: object, truncated: object, info: object = None) -> Episode:
        return replace(
            self,
            ended=bool(terminated or truncated),
            terminated=bool(terminated),
            truncated=bool(truncated),
            is_success=success_in(info),
        )


def success_in(info: object) -> bool | None:
    success = info.get("is_success") if isinstance(info, Mapping) else None
    return None if success is None else bool(success.all() if hasattr(success, "all") else success)


def _number(value: Any) -> float:
    return float(value if isinstance(value, float) or not hasattr(value, "item") else value.item())


def outcome(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The fields of a Clip in which `episodes` ended."""
    if not episodes:
        return {"partial": True}
    last = episodes[-1]
    scores = [episode.score for episode in episodes if episode.score is not None]
    shares: dict[str, list[float]] = {}
    for episode in episodes:
        for agent, score in (episode.agent_scores or {}).items():
            shares.setdefault(agent, []).append(score)
    length = _mean([episode.length for episode in episodes])
    return {
        "episode_return": _mean(scores) if len(scores) == len(episodes) else None,
        "episode_length": (int(length) if length.is_integer() else length) or None,
        "terminated": last.terminated,
        "truncated": last.truncated,
        "is_success": last.is_success,
        "agent_returns": {agent: _mean(each) for agent, each in shares.items()} or None,
    }


def _mean(numbers: Sequence[float]) -> float:
    return sum(numbers) / len(numbers)  # statistics.fmean raises on infinities of both signs
