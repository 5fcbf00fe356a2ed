"""Reading what a single env's `reset` and `step` return, in any shape that we know."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._video.frames import to_array

Flags = tuple[object, object]  # terminated and truncated


def observation_in(result: Any) -> Any:
    """Gymnasium's `reset` returns (observation, info), and older APIs the observation alone."""
    if hasattr(result, "step_type"):
        return result.observation
    return result if info_in(result) is None else result[0]


def info_in(result: Any) -> Any:
    """That of a reset, or None."""
    has_info = isinstance(result, tuple) and len(result) == 2
    return result[1] if has_info and isinstance(result[1], dict | list) else None


def five_values(result: Any) -> Any:
    """Spell a step's result the way that Gymnasium does. A team's rewards are a dict."""
    if hasattr(result, "step_type"):  # dm_env's, where an end that keeps a discount is a cut
        is_last = result.step_type == 2
        truncated = is_last and bool(to_array(result.discount).any())
        return result.observation, result.reward, is_last and not truncated, truncated, {}
    if not (isinstance(result, tuple | list) and len(result) >= 3):
        raise TypeError(
            "step() has to return an observation, a reward and whether the episode is over, as in "
            f"gym, Gymnasium or dm_env, but it gave {result!r:.80}. For any other shape, use a "
            "wandb_rlvideo.Recorder."
        )
    observation, reward, *rest = result
    if len(rest) >= 3:  # Safety-Gymnasium puts a cost after the reward
        terminated, truncated, info = rest[-3:]
    elif rest[1:] and not isinstance(rest[1], Mapping | list | tuple | None):
        terminated, truncated, info = *rest, {}
    else:
        terminated, truncated, info = rest[0], None, rest[1] if rest[1:] else {}
    is_team = _is_by_agent(terminated)
    # A vector reward is no team's, which has an observation for each agent too.
    is_listed = isinstance(reward, list | tuple) and isinstance(observation, list | tuple)
    if _is_by_agent(reward) and (is_team or (is_listed and len(reward) == len(observation))):
        reward = _by_agent(reward, ())
    if is_team:
        terminations = _by_agent(terminated, ())
        terminated, is_cut = team_flags(terminations, _by_agent(truncated, terminations))
        truncated = None if truncated is None else is_cut
    if truncated is None:
        is_cut = isinstance(info, Mapping) and info.get("TimeLimit.truncated")
        truncated = bool(terminated and is_cut)
        terminated = bool(terminated) and not truncated
    return observation, reward, terminated, truncated, info


def team_flags(terminations: Mapping[Any, Any], truncations: Mapping[Any, Any]) -> Flags:
    """An episode lasts until every agent is done."""
    if "__all__" in terminations:
        return terminations["__all__"], truncations.get("__all__", False)
    if not all(done or truncations.get(agent) for agent, done in terminations.items()):
        return False, False
    truncated = any(truncations.values())
    return any(terminations.values()) or not truncated, truncated


def _is_by_agent(value: Any) -> bool:
    is_array = bool(getattr(value, "ndim", 0)) and len(value) > 1
    return is_array or isinstance(value, Mapping | list | tuple)


def _by_agent(value: Any, agents: Any) -> Mapping[Any, Any]:
    """Agents in a list are named by their places. One value stands for all `agents`."""
    if isinstance(value, Mapping):
        return value
    if not _is_by_agent(value):
        return dict.fromkeys(agents, value)
    return {place: to_array(each).item() for place, each in enumerate(value)}
