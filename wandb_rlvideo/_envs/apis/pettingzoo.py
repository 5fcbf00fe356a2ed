"""PettingZoo's and RLlib's multi-agent envs. An episode lasts until every agent is done."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..adapter import Adapter
from ..gym_versions import observation_in
from ..layers import Env, attribute
from ..tracker import Ending


class TeamAdapter(Adapter):
    def observation_space(self) -> Any:
        """The first agent's, which is the one whose observations we can show."""
        agents, space = attribute(self.env, "possible_agents"), super().observation_space()
        return space(agents[0]) if agents and callable(space) else space

    def shown(self, observation: Any) -> object:
        return observation[next(iter(observation))]


class ParallelAdapter(TeamAdapter):
    description = "a PettingZoo parallel env, or RLlib's MultiAgentEnv"
    class_names = ("ParallelEnv", "MultiAgentEnv")

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self.trackers[0].reset(observation_in(result))

    def on_step(self, result: Any) -> None:
        observations, rewards, terminations, truncations, _ = result
        if "__all__" in terminations:
            ending: Ending = terminations["__all__"], truncations.get("__all__", False), None
        else:
            ending = _ending(terminations, truncations)
        self.trackers[0].step(observations, rewards, ending if any(ending) else None)


class TurnAdapter(TeamAdapter):
    """PettingZoo's AEC API. Where all agents move at once, a round of turns is one step."""

    description = "a PettingZoo AEC env"
    class_names = ("AECEnv",)

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._in_rounds = bool(self._metadata().get("is_parallelizable"))
        self._to_move: set[Any] = set()
        self._mover: Any = None

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self._to_move.clear()
        self._begin_turn()
        self.trackers[0].reset(_Observations(self.env))

    def on_step(self, result: Any) -> None:
        env, tracker = self.env, self.trackers[0]
        if tracker.is_running:
            ending = _ending(env.terminations, env.truncations)
            moved = self._mover in self._to_move  # a finished agent's turn is no move
            self._to_move = {a for a in self._to_move - {self._mover} if self._is_playing(a)}
            if any(ending) or (moved and not (self._in_rounds and self._to_move)):
                tracker.step(_Observations(env), env.rewards, ending if any(ending) else None)
            else:
                tracker.add_reward(env.rewards)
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

    def __iter__(self) -> Iterator[Any]:
        yield from self._env.agents

    def __len__(self) -> int:
        return len(self._env.agents)


def _ending(terminations: Mapping[Any, Any], truncations: Mapping[Any, Any]) -> Ending:
    if not all(done or truncations.get(agent) for agent, done in terminations.items()):
        return False, False, None
    truncated = any(truncations.values())
    return any(terminations.values()) or not truncated, truncated, None
