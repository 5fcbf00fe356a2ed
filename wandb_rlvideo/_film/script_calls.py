"""`label()`, `annotate()` and `request_clip()`, for a script that holds no recorder of ours."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from itertools import takewhile

from .._base.checks import is_off
from .._base.messages import guard, say, say_once
from .._envs import sub_envs
from .._envs.binding import Binding
from .._envs.counting import ENV_CALLS, is_env
from .._envs.layers import Env, attribute, frames_in, locals_of
from .._envs.tap import labels_of
from .._recorder import labels
from .._recorder.annotations import shared
from .._recorder.feed import Feed
from .._recorder.schedule import request_everywhere
from .._store import listing, requests
from .._wandb import lifecycle, worker_channel


def label(**texts: object) -> None:
    """Attach text to the episode under way and to those after it, until it is changed.

    An episode has the labels that held at its last step, so call this just before or after its
    reset. Each `task` has its own schedule and success rate. Called from inside an env, it labels
    that env alone, and from another thread than the main one, the envs which that thread steps.

    Args:
        **texts: Text of up to 1,000 characters or a number, or None to remove a label. For a
            vector env, it may be a list with a row for each sub-env.

    Example:
        >>> import gymnasium as gym, wandb_rlvideo
        >>> with wandb_rlvideo.record(gym.make("CartPole-v1", max_episode_steps=1)) as env:
        ...     for task in ("left", "right"):
        ...         wandb_rlvideo.label(task=task)
        ...         _ = env.reset(), env.step(int(task == "right"))
        >>> [clip.labels for clip in wandb_rlvideo.clips()]
        [{'task': 'left'}, {'task': 'right'}]
        >>> wandb_rlvideo.label(task=None)
    """
    if not is_off():
        give_labels(texts)


def give_labels(texts: Mapping[str, object], env: Env = None) -> None:
    with guard("label()"):
        given, sources, callers = labels.parsed(texts), lifecycle.sources(), _calling_envs()
        for source in sources:
            source.catch_up()  # the steps that JAX has yet to hand over keep the earlier labels
        if env is not None:
            owners = [labels_of(env)]
        elif callers:  # one env may be adapted by another, with no wrapper between them
            singles = takewhile(lambda each: not _is_vector(each), callers)
            owners = [labels_of(each) for each in [*singles] or callers]
        else:
            is_main = threading.current_thread() is threading.main_thread()
            owners = [labels.of_process if is_main else labels.of_thread]
        for owner in owners:
            owner.change(given)
        if env is None and not callers and worker_channel.own:
            worker_channel.own.post_labels(labels.in_force())
        for source in sources:
            source.wake()
            if not callers:
                source.note_labels()


def annotate(**signals: object) -> None:
    """Attach numbers or short vectors to the next step that this thread takes in a followed env.

    For a vector env, pass batches. A `Recorder` takes them as it does those of its own method.

    Example:
        >>> import gymnasium as gym, wandb_rlvideo
        >>> with wandb_rlvideo.monitor(record=True):
        ...     env = gym.make("CartPole-v1", max_episode_steps=2)
        ...     _ = env.reset()
        ...     for value in (0.5, 0.25):
        ...         wandb_rlvideo.annotate(value=value)
        ...         _ = env.step(0)
        >>> wandb_rlvideo.clips()[0].signals()["value"].tolist()
        [0.5, 0.25]
    """
    if is_off():
        return
    with guard("annotate()"):
        sources = lifecycle.sources()
        if sub_envs.is_followed_from_parent() or any(map(_is_stepping_sub_envs, sources)):
            text = "annotate() can't tell sub-envs apart from within. Pass it a batch in your loop."
            say_once("annotate in a sub-env", text)
            return
        shared.add(signals)
        for source in sources:
            source.wake()


def request_clip() -> None:
    """Have the next episode filmed, by each of our recorders and by any `RecordVideo` monitored.

    Example:
        >>> import gymnasium as gym, wandb_rlvideo
        >>> with wandb_rlvideo.record(gym.make("CartPole-v1", max_episode_steps=1)) as env:
        ...     for episode in range(4):
        ...         if episode == 2:
        ...             wandb_rlvideo.request_clip()
        ...         _ = env.reset(), env.step(0)
        >>> [clip.episode for clip in wandb_rlvideo.clips()]
        [0, 2]
    """
    if not is_off():
        request_everywhere()


def film(directory: str | os.PathLike[str] | None = None) -> list[str]:
    """Ask the jobs that are running on a store to film their next episode.

    They may be on other machines that share the disk. It takes about two seconds.

    Args:
        directory: As for `clips()`.

    Returns:
        The names of the runs that have heard. We say why any other has not.

    Example:
        >>> import gymnasium as gym, wandb, wandb_rlvideo
        >>> with wandb.init(mode="offline", name="first"):
        ...     _ = (env := wandb_rlvideo.record(gym.make("CartPole-v1"))).reset(), env.step(0)
        ...     wandb_rlvideo.film()
        ['first']
    """
    answers = requests.ask(listing.stores_in_use(directory))
    heard = list(dict.fromkeys(run for run, _, will_film in answers if will_film))
    if not heard or any(run not in heard for run, _, _ in answers):
        say(requests.describe([each for each in answers if each.run not in heard]))
    return heard


def _hear_request() -> bool:
    request_everywhere()
    has_recorder = any(isinstance(each, Binding | Feed) for each in lifecycle.sources())
    return has_recorder or worker_channel.own is not None


requests.on_request = _hear_request


def _calling_envs() -> list[Env]:
    """Those whose reset or step this thread is in, innermost first, whatever they call `self`."""
    frames = (frame for frame in frames_in(ENV_CALLS) if frame.f_code.co_argcount)
    firsts = (locals_of(frame).get(frame.f_code.co_varnames[0]) for frame in frames)
    return [each for each in firsts if is_env(each)]


def _is_vector(env: Env) -> bool:
    return attribute(env, "num_envs") is not None


def _is_stepping_sub_envs(source: lifecycle.ClipSource) -> bool:
    if not (isinstance(source, Binding) and source.depth and source.adapter.num_envs > 1):
        return False
    return not all(map(_is_vector, _calling_envs()[:1]))
