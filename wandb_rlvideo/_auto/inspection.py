"""What we ask of an env that we have found, and of its sub-envs, wherever those live."""

from __future__ import annotations

from contextlib import closing

from .._envs.binding import Binding
from .._envs.layers import Env, attribute, beneath_proxies, layers
from .._envs.registry import api_of, heard_env
from .._process import process
from .recorders import StandbyRecorder


def has_recorder(env: Env) -> bool:
    """Whether the script films `env` itself. Every recorder that we know of has a Binding."""
    recorded = {
        id(beneath_proxies(source.adapter.env))
        for source in list(process.clip_sources)
        if isinstance(source, Binding)
        and not (isinstance(source, StandbyRecorder) or source.is_closed)
    }
    return any(id(beneath_proxies(layer)) in recorded for layer in layers(env))


def survey(env: Env) -> tuple[str, bool]:
    """The env's name, and whether it or a sub-env has a recorder. Its workers leave it to us."""
    answers = []
    if api := api_of(env := heard_env(env)):
        with closing(api(env)) as adapter:
            sub_envs = filter(None, map(adapter.sub_env, range(adapter.num_envs)))
            answers = [each.run(_survey_one, adapter.has_workers) for each in sub_envs]
    answers.append(_survey_one(env, False))
    return answers[0][0], any(is_recorded for _, is_recorded in answers)


def _survey_one(env: Env, is_in_worker: bool) -> tuple[str, bool]:
    if is_in_worker and process.monitor and process.monitor.auto:
        process.monitor.auto.close()
    name = getattr(attribute(env, "spec"), "id", None)
    return name if isinstance(name, str) else type(layers(env)[-1]).__name__, has_recorder(env)
