"""PettingZoo's and RLlib's multi-agent envs. An episode lasts until every agent is done."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._recorder.episode import means
from ..._recorder.infos import success_in, values_in
from ..adapter import Adapter
from ..layers import Env, attribute
from ..results import Flags, observation_in, team_flags
from ..tracker import Ending


class TeamAdapter(Adapter):
    def observation_space(self) -> Any:
        """The first agent's, which is the one whose observations we can show."""
        agents, space = attribute(self.env, "possible_agents"), super().observation_space()
        return space(agents[0]) if agents and callable(space) else space

    def shown(self, observation: Any) -> object:
        return observation[next(iter(observation))]

    def _ending(self, flags: Flags, infos: Mapping[Any, Any]) -> Ending | None:
        """The team's info has the means of its agents' values, and succeeds if they all do."""
        self.trackers[0].hear(success := _team_success(infos), None)
        if not any(flags):
            return None
        keys = self.trackers[0].listener.info_keys
        return *flags, {**means(values_in(info, keys) for info in infos.values()), **success}


def _team_success(infos: Mapping[Any, Any]) -> dict[str, list[bool]]:
    return {"is_success": [each for each in map(success_in, infos.values()) if each is not None]}


class ParallelAdapter(TeamAdapter):
    description = "a PettingZoo parallel env, or RLlib's MultiAgentEnv"
    can_skip = True
    class_names = ("ParallelEnv", "MultiAgentEnv")
    base_classes = ("pettingzoo.utils.env:ParallelEnv",)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self.trackers[0].reset(observation_in(result))

    def is_quiet(self, result: Any) -> bool:
        if any(result[-1].values()) and success_in(_team_success(result[-1])):
            return False
        return bool(result[2]) and not (any(result[2].values()) or any(result[3].values()))

    def on_step(self, result: Any) -> None:
        observations, rewards, terminations, truncations, infos = result
        flags = team_flags(terminations, truncations)
        self.trackers[0].step(observations, rewards, self._ending(flags, infos))


class TurnAdapter(TeamAdapter):
    """PettingZoo's AEC API. Where all agents move at once, a round of turns is one step."""

    description = "a PettingZoo AEC env"
    class_names = ("AECEnv",)
    base_classes = ("pettingzoo.utils.env:AECEnv",)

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
            ending = self._ending(team_flags(env.terminations, env.truncations), env.infos)
            moved = self._mover in self._to_move  # a finished agent's turn is no move
            self._to_move = {a for a in self._to_move - {self._mover} if self._is_playing(a)}
            if ending or (moved and not (self._in_rounds and self._to_move)):
                tracker.step(_Observations(env), env.rewards, ending)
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
