"""Adapters for multi-agent envs. An episode lasts until every agent is done."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .adapter import Adapter, observation_in
from .layers import Env, attribute


class TeamAdapter(Adapter):
    def observation_space(self) -> Any:
        """The first agent's, which is the one whose observations we can show."""
        agents, space = attribute(self.env, "possible_agents"), super().observation_space()
        return space(agents[0]) if agents and callable(space) else space


class ParallelAdapter(TeamAdapter):
    """PettingZoo's parallel API, and RLlib's MultiAgentEnv."""

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self.lanes[0].reset(observation_in(result))

    def on_step(self, result: Any) -> None:
        observations, rewards, terminations, truncations, _ = result
        if "__all__" in terminations:
            ending = terminations["__all__"], truncations.get("__all__", False)
        else:
            ending = _ending(terminations, truncations)
        self.lanes[0].step(observations, rewards, *ending, None)


class TurnAdapter(TeamAdapter):
    """PettingZoo's AEC API. Where all agents move at once, a round of turns is one step."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._in_rounds = bool(self._metadata().get("is_parallelizable"))
        self._to_move: set[Any] = set()
        self._mover: Any = None

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self._to_move.clear()
        self._begin_turn()
        self.lanes[0].reset(_Observations(self.env))

    def on_step(self, result: Any) -> None:
        env, lane = self.env, self.lanes[0]
        if lane.tally.running:
            ending = _ending(env.terminations, env.truncations)
            moved = self._mover in self._to_move  # a finished agent's turn is no move
            self._to_move = {a for a in self._to_move - {self._mover} if self._is_playing(a)}
            if any(ending) or (moved and not (self._in_rounds and self._to_move)):
                lane.step(_Observations(env), env.rewards, *ending, None)
            else:
                lane.tally.add(env.rewards)
            self._begin_turn()

    def _begin_turn(self) -> None:
        self._mover = self.env.agent_selection
        if not (self._in_rounds and self._to_move):
            self._to_move = set(filter(self._is_playing, self.env.agents))

    def _is_playing(self, agent: Any) -> bool:
        return not (self.env.terminations.get(agent, True) or self.env.truncations.get(agent, True))


class _Observations(Mapping[Any, Any]):
    """Each agent's observation, computed only if someone looks."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def __getitem__(self, agent: Any) -> Any:
        return self._env.observe(agent)

    def __iter__(self) -> Any:
        return iter(self._env.agents)

    def __len__(self) -> int:
        return len(self._env.agents)


def _ending(terminations: Mapping[Any, Any], truncations: Mapping[Any, Any]) -> tuple[bool, bool]:
    if not all(done or truncations.get(agent) for agent, done in terminations.items()):
        return False, False
    truncated = any(truncations.values())
    return any(terminations.values()) or not truncated, truncated
