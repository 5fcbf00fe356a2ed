"""Standing in for stock code: wandb's own gym hook, and with `fast=True` Gymnasium's recorder."""

from __future__ import annotations

import sys
from typing import Any

from .._envs.layers import attribute
from .monitor import Monitor

_HOOKED_BY_WANDB = (
    ("gymnasium.wrappers.rendering", "RecordVideo"),
    ("gymnasium.wrappers.monitoring.video_recorder", "VideoRecorder"),
    ("gym.wrappers.monitoring.video_recorder", "VideoRecorder"),
    ("gym.wrappers.monitoring.video_recorder", "ImageEncoder"),
)


def undo_wandb_hook() -> None:
    """Take out what `monitor_gym=True` put in. It would log twice, or crash."""
    for module, name in _HOOKED_BY_WANDB:
        cls = getattr(sys.modules.get(module), name, None)
        if cls is not None and "orig_close" in vars(cls):
            cls.close = cls.orig_close
            del cls.orig_close
            if getattr(vars(cls).get("__del__"), "__module__", "").startswith("wandb."):
                del cls.__del__


def do_nothing(*_: object) -> None:
    pass


def fast_recorder(monitor: Monitor, original: Any) -> type:
    from .._env_recording.drop_in import RecordVideo as DropIn

    if issubclass(original, DropIn):
        return original  # type: ignore[no-any-return]

    class RecordVideo(DropIn):
        def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
            # Gymnasium 0.29's recorder takes vector envs too, and ours doesn't.
            use_stock = monitor.closed or attribute(env, "is_vector_env")
            if use_stock and env is not None and cls is RecordVideo:
                return original(env, *args, **kwargs)
            return super().__new__(cls)

    RecordVideo.__module__, RecordVideo.__qualname__ = "gymnasium.wrappers", "RecordVideo"
    return RecordVideo
