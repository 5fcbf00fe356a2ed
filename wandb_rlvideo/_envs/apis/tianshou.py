"""Tianshou's vector envs. They step and reset subsets, and never reset by themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..._base.lazy_numpy import np
from ..intercept import Method, PickledCall
from ..layers import Env, callers_of_class, frames_in, is_a, layers, locals_of
from ..sub_envs import Answer, SubEnv, WorkerEnv, attempt
from ..vector import VectorAdapter


class TianshouAdapter(VectorAdapter):
    description = "a Tianshou vector env"
    class_names = ("tianshou.BaseVectorEnv",)
    base_classes = ("tianshou.env.venvs:BaseVectorEnv",)
    counted_methods = result_methods = ("step",)
    reset_methods = ("reset",)
    monitored_resets = ("tianshou.env.venvs:BaseVectorEnv.reset",)
    resets_itself = False
    is_heard_in_place = True

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._trainers_step, self._collected = -1, 0
        self._answered: Sequence[int] = range(self.num_envs)  # the latest result's sub-envs
        self._given: dict[str, object] = {}  # to `annotate`, for sub-envs that `step` will name

    @classmethod
    def matches(cls, env: Env) -> bool:
        return is_a(env, *cls.class_names)

    @classmethod
    def batch_size(cls, env: Env) -> int:
        return len(env)

    @classmethod
    def trains(cls, env: Env) -> bool | None:
        collector = getattr(getattr(_trainer(), "params", None), "training_collector", None)
        if any(frames_in(("_collect_test_episodes",))):
            return False
        return None if collector is None else collector.env is env

    @staticmethod
    def find_base(env: Env) -> Env:
        return layers(env)[-1]

    @staticmethod
    def count(advance: Callable[[int], None], size: int, step: Method, /, *a: Any, **k: Any) -> Any:
        """An async env answers for other sub-envs than those that it was given actions for."""
        actions = a[1] if a[1:] else k.get("action")
        advance(sent := 0 if actions is None else len(actions))
        result = step(*a, **k)
        advance(len(result[1]) - sent)
        return result

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self._read_trainer(steps=0)
        chosen = options.get("env_id")
        indices = range(self.num_envs) if chosen is None else np.atleast_1d(chosen).tolist()
        for index, row in self._rows_of(indices):
            self.trackers[index].reset(result[0][row])

    def on_step(self, result: Any) -> None:
        self._read_trainer(steps=len(result[1]))
        self._answered = [info["env_id"] for info in result[-1]]
        if self._given:
            given, self._given = self._given, {}
            self._annotate_rows(given, self._answered)
        super().on_step(result)

    def annotate(self, given: Mapping[str, object]) -> None:
        if self.base.is_async:  # the next actions are for those that have just answered
            self._annotate_rows(given, self._answered)
        else:
            self._given.update(given)

    def observation_space(self) -> Any:
        return self.env.get_env_attr("observation_space", 0)[0]

    def _read_trainer(self, steps: int) -> None:
        """Its step moves once for each collection, and stands still during a test."""
        if trainer := _trainer():
            if self.framework_step is None:
                self.on_training()
            if trainer._env_step != self._trainers_step:
                self._trainers_step, self._collected = trainer._env_step, 0
            if any(frames_in(("_collect_training_data",))):
                self._collected += steps
            self.framework_step = self._trainers_step + self._collected, "tianshou"

    def _rows(self, result: Any) -> Iterable[tuple[int, int]]:
        return self._rows_of(self._answered)

    def _autoreset_mode(self) -> str:
        return "Disabled"

    def _find_sub_envs(self) -> list[SubEnv]:
        workers = self.base.workers
        if is_a(workers[0], "DummyEnvWorker"):
            return [SubEnv(worker.env) for worker in workers]
        if is_a(workers[0], "SubprocEnvWorker"):
            return [_Worker(self.base, index) for index in range(len(workers))]
        return []


def _trainer() -> Any:
    return next(callers_of_class(("tianshou.Trainer",), ("run", "reset", "execute_epoch")), None)


class _Worker(WorkerEnv):
    """It has no request to call a method, so the call is made as it unpickles another request."""

    def _ask(self, function: Callable[..., object], *args: object) -> Answer:
        answer: Answer = self._request(["getattr", PickledCall(_answer, function, *args)])
        return answer

    def _is_busy(self, vector: Env) -> bool:
        return vector.is_closed or self._index in vector.waiting_id

    def _call(self, vector: Env, request: object) -> object:
        (pipe := vector.workers[self._index].parent_remote).send(request)
        answer, _attribute = pipe.recv(), pipe.recv()
        return answer


def _answer(function: Callable[..., object], *args: object) -> str:
    """Runs in the worker. Returns the name of an attribute that every env has."""
    loop = locals_of(next(frames_in(("_worker",))))
    loop["p"].send(attempt(function, loop["env"], *args))
    return "__module__"
