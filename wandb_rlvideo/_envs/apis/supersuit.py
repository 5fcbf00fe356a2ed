"""SuperSuit's vector envs. Each sub-env is an agent, and its picture is that of its game."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..intercept import Method
from ..layers import Env, is_a
from ..render_modes import can_render
from ..rendering import render
from ..vector import VectorAdapter

_CLASSES = {
    "concat_vec_env": "ConcatVecEnv",
    "markov_vector_wrapper": "MarkovVectorEnv",
    "multiproc_vec": "ProcConcatVec",
}


class SuperSuitAdapter(VectorAdapter):
    description = "a vector env of SuperSuit"
    class_names = tuple(f"supersuit.{name}" for name in _CLASSES.values())
    monitored_resets = tuple(f"supersuit.vector.{m}:{name}.reset" for m, name in _CLASSES.items())

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._result: Any = None  # the latest from beneath the wrappers
        self._is_in_workers = is_a(self.base, "ProcConcatVec")
        # For each sub-env, the number of its game and the sub-envs that play in it.
        self._places: list[tuple[int, range]] = []
        sizes = [1] * self.num_envs if self._is_in_workers else [g.num_envs for g in self._games()]
        for game, size in enumerate(sizes):
            self._places += [(game, range(len(self._places), len(self._places) + size))] * size

    @classmethod
    def stepping_methods(cls, env: Env, names: Sequence[str]) -> Sequence[str]:
        """In this process, their own `step_wait` calls `step`, and `step_async` does nothing."""
        is_local = is_a(env, "ConcatVecEnv", "MarkovVectorEnv")
        return ["step"] if is_local else super().stepping_methods(env, names)

    def on_step(self, result: Any) -> None:
        """An agent may be done before its game is, and SB3's wrapper drops `truncated`."""
        _, rewards, terminations, truncations, infos = self._result or result
        terminated, truncated = {}, {}
        for index in self.trackers:
            agents = self._places[index][1]
            is_over = all(terminations[n] or truncations[n] for n in agents) or any(
                "terminal_observation" in infos[n] for n in agents
            )
            truncated[index] = is_over and any(truncations[n] for n in agents)
            terminated[index] = is_over and (terminations[index] or not truncated[index])
        self._result = None
        super().on_step((result[0], rewards, terminated, truncated, result[-1]))

    def can_render(self, indices: Sequence[int]) -> bool:
        if self._is_in_workers:
            return list(indices) == [0]
        return all(can_render(self._game(index)) for index in indices)

    def may_render(self, indices: Sequence[int]) -> bool:
        return False

    def render_advice(self) -> str:
        if self._is_in_workers:
            return "Leave env_index at 0, since its workers draw only the first game"
        return super().render_advice()

    def render(self, index: int) -> object:
        if not self._is_in_workers:
            return render(self._game(index))
        if not len(picture := self.base.render()):
            raise ValueError('the games in SuperSuit\'s workers need render_mode="rgb_array"')
        return picture

    def sub_envs_in_render(self) -> Sequence[int]:
        return self._places[0][1]

    def _games(self) -> list[Env]:
        return list(vars(self.base).get("vec_envs", [self.base]))

    def _game(self, index: int) -> Env:
        held = vars(game := self._games()[self._places[index][0]])
        return held.get("par_env", held.get("gym_env", game))

    def _note_rewards(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        self._result = None, result[1].copy(), *result[2:]
        return result
