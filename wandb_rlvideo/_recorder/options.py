"""The keywords of `record()`, which Recorder and the callbacks take too, checked once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from .._base import checks
from .._base.messages import option
from .._store.clip import Clip
from .._video.cameras import MOST_CAMERAS
from .._video.encoder import DEFAULT_FPS, VideoFormat
from .._wandb.destination import Destination
from .._wandb.open_row import OWN_NAMES
from .schedule import PacedSchedule

Frames = Literal["auto", "render", "obs", "substeps"] | Callable[[Any], object]
EnvIndex = int | Sequence[int] | Literal["all"]
CameraOption = str | int | Sequence[str | int] | None
FrameStride = int | Literal["auto"]
Overlay = bool | Callable[[Any], object]
Keep = Literal["best", "worst"] | Callable[[Clip], object] | None

MOST_SUB_ENVS = 32  # each has an ffmpeg process while it films


@dataclass
class RecordOptions(Destination):
    every_steps: int | None = None
    every_episodes: int | None = None
    every_seconds: float | None = None
    episodes: int = 1
    max_frames: int | None = None
    frame_stride: FrameStride = "auto"
    mid_episode: bool = False
    frames: Frames = "auto"
    env_index: EnvIndex = 0
    fps: float | None = None
    scale: int | Literal["auto"] = "auto"
    overlay: Overlay = False
    keep: Keep = None
    replay: bool = False
    draft: bool | Literal["auto"] = "auto"
    info_keys: Sequence[str] = ()
    camera: CameraOption = None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> RecordOptions:
        names = {field.name for field in fields(cls)} - {"own_session"}
        if unknown := keywords.keys() - names:
            known = ", ".join(sorted(names))
            raise TypeError(f"unknown keyword {min(unknown)!r}; those of record() are: {known}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("every_steps", "every_episodes", "max_frames"):
            if getattr(self, name) is not None:
                setattr(self, name, checks.whole_number(name, getattr(self, name)))
        for name in ("every_seconds", "fps"):
            if getattr(self, name) is not None:
                setattr(self, name, checks.positive_number(name, getattr(self, name)))
        self.episodes = checks.whole_number("episodes", self.episodes)
        if self.frame_stride != "auto":
            name = 'frame_stride, unless "auto",'
            self.frame_stride = checks.whole_number(name, self.frame_stride)
        if self.scale != "auto":
            self.scale = checks.whole_number('scale, unless "auto",', self.scale)
        sources = ("auto", "render", "obs", "substeps")
        _choice_or_function("frames", self.frames, sources, "lambda obs: obs[0]")
        _choice_or_function("overlay", self.overlay, (True, False), "lambda obs: 'some text'")
        _choice_or_function(
            "keep", self.keep, ("best", "worst", None), "lambda clip: not clip.is_success"
        )
        self.info_keys = _info_keys(self.info_keys)
        checks.flag("replay", self.replay)
        if self.cameras and (self.replay or self.frames not in ("auto", "substeps")):
            other = option("replay=True" if self.replay else "frames=")
            raise ValueError(
                f"{option('camera=')} draws from MuJoCo's states, so it can't have {other}"
            )
        if self.replay:
            self._check_replay()
        if self.draft != "auto":
            checks.flag('draft, unless "auto",', self.draft)
        checks.flag("mid_episode", self.mid_episode)
        if self.mid_episode:
            self._check_mid_episode()
        if self.frames == "substeps" and self.is_grid:
            raise ValueError('frames="substeps" follows one env, so it can\'t have env_index="all"')

    def schedule(self) -> PacedSchedule:
        if callable(self.keep) and not self.has_schedule:
            return PacedSchedule(None, 1, None)  # the predicate is the only choice that was made
        return PacedSchedule(self.every_steps, self.every_episodes, self.every_seconds)

    def video_format(self, fps: float = DEFAULT_FPS, time_step: float | None = None) -> VideoFormat:
        scale = None if self.scale == "auto" else self.scale
        most_bytes = self.max_disk_mb and 0.9e6 * self.max_disk_mb  # its index comes on top
        time_step = None if self.fps else time_step
        return VideoFormat(self.fps or fps / self.stride, scale, most_bytes, time_step)

    @property
    def stride(self) -> int:
        """Under "auto" every picture is taken, and the drawing process may leave some out."""
        return 1 if self.frame_stride == "auto" else self.frame_stride

    @property
    def cameras(self) -> list[str | int]:
        if self.camera is None:
            return []
        is_list = isinstance(self.camera, Iterable) and not isinstance(self.camera, str)
        listed: Any = self.camera if is_list else [self.camera]
        name = "camera, unless it is a name,"
        cameras = [
            each if isinstance(each, str) else checks.whole_number(name, each, least=0)
            for each in listed
        ]
        if not 0 < len(cameras) <= MOST_CAMERAS:
            raise ValueError(f"camera must list 1 to {MOST_CAMERAS} cameras, got {len(cameras)}")
        return cameras

    @property
    def has_schedule(self) -> bool:
        return bool(self.every_steps or self.every_episodes or self.every_seconds)

    def indices(self, num_envs: int) -> list[int]:
        """The sub-envs to follow."""
        chosen = self.env_index
        if isinstance(chosen, str):
            if chosen != "all":
                raise ValueError(f'env_index must be an index, a list or "all", got {chosen!r}')
            return list(range(num_envs))
        indices = [
            checks.whole_number("env_index", index, least=0)
            for index in (chosen if isinstance(chosen, Iterable) else [chosen])
        ]
        if not indices or max(indices) >= num_envs or len(set(indices)) < len(indices):
            raise ValueError(
                f"env_index must name distinct sub-envs from 0 to {num_envs - 1}, got {chosen!r}"
            )
        if len(indices) > MOST_SUB_ENVS:
            raise ValueError(
                f"env_index lists {len(indices)} sub-envs, past the limit of {MOST_SUB_ENVS}. "
                'env_index="all" shows any number of them in one grid.'
            )
        return indices

    @property
    def is_grid(self) -> bool:
        return isinstance(self.env_index, str)

    def _check_mid_episode(self) -> None:
        if self.max_frames is None:
            raise ValueError("mid_episode=True needs max_frames=, to say how long a clip is")
        if self.keep is not None or self.replay:
            other = "replay=True" if self.replay else "keep="
            raise ValueError(f"{other} works on whole episodes, so it can't have mid_episode=True")

    def _check_replay(self) -> None:
        clashes = {
            'frames="substeps"': self.frames == "substeps",
            "frames from observations": self.frames not in ("auto", "render"),
            "an overlay function": callable(self.overlay),
            'env_index="all"': self.is_grid,
        }
        for what, clash in clashes.items():
            if clash:
                raise ValueError(f"replay=True renders one base env later, so it can't have {what}")


def _info_keys(given: object) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) else given
    keys = tuple(listed) if isinstance(listed, Iterable) else (None,)
    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f'info_keys must be names such as ("cost",), got {given!r}')
    for key in keys:
        if not key or "*" in key or key in OWN_NAMES:
            raise ValueError(
                f"info_keys can't have {key!r}: a name must not be empty, hold a *, or be one of "
                f"those that a clip has already, which are {', '.join(sorted(OWN_NAMES))}"
            )
    return keys


def _choice_or_function(
    name: str, value: object, choices: tuple[object, ...], example: str
) -> None:
    if callable(value):
        checks.function(name, value, arguments=1, example=example)
    elif not any(type(value) is type(choice) and value == choice for choice in choices):
        spelled = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be {spelled} or a function, got {value!r}")
