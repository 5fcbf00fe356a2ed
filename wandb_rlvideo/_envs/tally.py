"""Counting episodes, steps and return. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Episode:
    index: int
    score: float | None  # the return; None if the rewards are not numbers
    length: int
    terminated: bool | None = None
    truncated: bool | None = None
    is_success: bool | None = None
    agent_scores: Mapping[str, float] | None = None


class Tally:
    """The episode under way."""

    __slots__ = ("agent_scores", "index", "length", "running", "score", "scored")

    def __init__(self) -> None:
        self.index = 0
        self.running = False
        self.length = 0
        self.score = 0.0
        self.scored = True
        self.agent_scores: dict[str, float] = {}

    def start(self) -> None:
        if self.length:  # two resets in a row make one episode
            self.index += 1
        self.running, self.length, self.score, self.scored = True, 0, 0.0, True
        self.agent_scores = {}

    def step(self, reward: Any) -> None:
        self.length += 1
        try:
            self.score += float(reward)
        except (TypeError, ValueError, RuntimeError):
            self.add(reward)

    def add(self, reward: Any) -> None:
        """Add a number, a one-element array or tensor, or a dict of those for each agent."""
        try:
            if isinstance(reward, Mapping):
                for agent, share in reward.items():
                    name, value = str(agent), _number(share)
                    self.agent_scores[name] = self.agent_scores.get(name, 0.0) + value
                    self.score += value
            else:
                self.score += _number(reward)
        except (TypeError, ValueError, RuntimeError):
            self.scored = False

    def copy_from(self, episode: Episode) -> None:
        self.length, self.score = episode.length, episode.score or 0.0
        self.scored = episode.score is not None

    def so_far(self, terminated: Any = False, truncated: Any = False, info: Any = None) -> Episode:
        success = info.get("is_success") if isinstance(info, Mapping) else None
        return Episode(
            self.index,
            self.score if self.scored else None,
            self.length,
            bool(terminated),
            bool(truncated),
            None
            if success is None
            else bool(success.all() if hasattr(success, "all") else success),
            dict(self.agent_scores) if self.scored and self.agent_scores else None,
        )

    def end(self, terminated: Any, truncated: Any, info: Any = None) -> Episode:
        self.running = False
        return self.so_far(terminated, truncated, info)


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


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
        "episode_length": int(length) if length.is_integer() else length,
        "terminated": last.terminated,
        "truncated": last.truncated,
        "is_success": last.is_success,
        "agent_returns": {agent: _mean(each) for agent, each in shares.items()} or None,
    }


def _mean(numbers: Sequence[float]) -> float:
    return sum(numbers) / len(numbers)
