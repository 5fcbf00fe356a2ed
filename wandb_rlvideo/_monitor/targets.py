"""Everything that `monitor()` patches. A target that a version lacks is skipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from .._envs.adapter import Adapter
from .._envs.registry import APIS
from . import encoders, envs, ffmpeg_pipes, stock, workers
from .encoders import WriterClose, writer_exit
from .env_finder import EnvFinder
from .patching import Target
from .recorders import RecorderHook


def _all_sub_envs(recorder: Any, adapter: Adapter) -> Sequence[int]:
    return [0] if vars(recorder).get("record_first_only") else adapter.sub_envs_in_render()


def _listed_by_apis(attribute: str) -> Iterator[tuple[type[Adapter], str, str]]:
    """Each "module:name" once, with the API that lists it, and not with those that inherit it."""
    for api in APIS:
        for each in vars(api).get(attribute, ()):
            module, name = each.split(":")
            yield api, module, name


def _written_by_imageio(plugin: Any) -> Any:
    return plugin.request.filename if plugin.request.mode.io_mode == "w" else None


_GYMS = ("gymnasium", "gym")

_RECORDER = RecorderHook(has_frame_each_step=True)
_TILED_RECORDER = RecorderHook(shown=_all_sub_envs, has_frame_each_step=True)
_GYMNASIUM_029_RECORDER = RecorderHook(forgets_at_reset=True, has_frame_each_step=True)
_GYM_MONITOR = RecorderHook(
    folder=attrgetter("directory"),
    is_filming=lambda monitor: bool(monitor.video_recorder and monitor.video_recorder.enabled),
    numbers_episodes=False,
)
_IMITATION_RECORDER = RecorderHook(
    folder=attrgetter("directory"),
    is_filming=lambda wrapper: wrapper.video_recorder is not None,
    numbers_episodes=False,
)
_GYM3_RECORDER = RecorderHook(
    folder=lambda wrapper: vars(wrapper).get("_directory", "."),
    is_filming=lambda wrapper: True,
    shown=lambda wrapper, _: [wrapper._env_index],
)

_MANI_SKILL_RECORDER = RecorderHook(
    folder=attrgetter("output_dir"), is_filming=attrgetter("save_video"), numbers_episodes=False
)
_MJLAB_RECORDER = RecorderHook(is_filming=attrgetter("is_recording"), numbers_episodes=False)
_ISAAC_LAB_RECORDER = RecorderHook(
    folder=lambda recorder: recorder.cfg.output_dir or "videos",
    is_filming=attrgetter("_recording"),
    numbers_episodes=False,
).within(attrgetter("_env"))

_VIDEO_RECORDER = WriterClose(
    path=lambda recorder: recorder.path if recorder.enabled else None,
    is_empty=lambda recorder: vars(recorder).get("recorded_frames") == [],
    episodes=encoders.stated_episodes,
    lossy=True,
)
_IMAGE_ENCODER = WriterClose(path=attrgetter("output_path"), process=attrgetter("proc"))
_MOVIEPY = WriterClose(path=attrgetter("filename"), process=attrgetter("proc"), lossy=True)
_IMAGEIO = WriterClose(path=_written_by_imageio, is_empty=encoders.nothing_appended)
_IMAGEIO_PLUGIN = WriterClose(path=_written_by_imageio)
_MEDIAPY = WriterClose(path=attrgetter("path"))

# fmt: off
TARGETS = [
    # Recorders
    Target("gymnasium.wrappers.rendering", "RecordVideo.reset", _RECORDER, "Gymnasium 1.x RecordVideo"),
    Target("gymnasium.wrappers.rendering", "RecordVideo.step", _RECORDER),  # a simulator is often reset first
    Target("gymnasium.wrappers.vector.rendering", "RecordVideo.reset", _TILED_RECORDER, "Gymnasium vector RecordVideo"),
    Target("gymnasium.wrappers.record_video", "RecordVideo.reset", _GYMNASIUM_029_RECORDER, "Gymnasium 0.29 RecordVideo"),
    Target("gymnasium.wrappers.record_video", "RecordVideo.step", _GYMNASIUM_029_RECORDER),
    Target("gym.wrappers.record_video", "RecordVideo.reset", _RECORDER, "gym RecordVideo"),
    Target("gym.wrappers.monitor", "Monitor.reset", _GYM_MONITOR, "gym Monitor"),
    Target("stable_baselines3.common.vec_env.vec_video_recorder", "VecVideoRecorder.reset", _TILED_RECORDER, "SB3 VecVideoRecorder"),
    Target("pettingzoo.utils.wrappers.record_video", "RecordVideo.reset", _RECORDER, "PettingZoo RecordVideo"),
    Target("pettingzoo.utils.wrappers.record_video_parallel", "RecordVideoParallel.reset", _RECORDER, "PettingZoo RecordVideoParallel"),
    Target("gym3.video_recorder", "VideoRecorderWrapper.act", _GYM3_RECORDER, "gym3 VideoRecorderWrapper"),
    Target("imitation.util.video_wrapper", "VideoWrapper.reset", _IMITATION_RECORDER, "imitation VideoWrapper"),
    Target("mani_skill.utils.wrappers.record", "RecordEpisode.reset", _MANI_SKILL_RECORDER, "ManiSkill RecordEpisode"),
    Target("mani_skill.utils.wrappers.record", "RecordEpisode.step", _MANI_SKILL_RECORDER),
    Target("mjlab.utils.wrappers.video_recorder", "VideoRecorder.reset", _MJLAB_RECORDER, "mjlab VideoRecorder"),
    Target("mjlab.utils.wrappers.video_recorder", "VideoRecorder.step", _MJLAB_RECORDER),
    Target("isaaclab.envs.utils.video_recorder", "VideoRecorder.__init__", _ISAAC_LAB_RECORDER, "Isaac Lab VideoRecorder"),
    Target("isaaclab.envs.utils.video_recorder", "VideoRecorder.step", _ISAAC_LAB_RECORDER),

    # Encoders
    Target("gymnasium.wrappers.monitoring.video_recorder", "VideoRecorder.close", _VIDEO_RECORDER, "Gymnasium 0.29 VideoRecorder"),
    Target("gym.wrappers.monitoring.video_recorder", "VideoRecorder.close", _VIDEO_RECORDER, "gym VideoRecorder"),
    Target("gym.wrappers.monitoring.video_recorder", "ImageEncoder.close", _IMAGE_ENCODER, "gym ImageEncoder"),
    Target("moviepy.video.io.ffmpeg_writer", "FFMPEG_VideoWriter.close", _MOVIEPY, "moviepy, save_video"),
    Target("moviepy.video.io.ffmpeg_writer", "FFMPEG_VideoWriter.__exit__", writer_exit),
    Target("imageio.core.format", "Format.Writer.close", _IMAGEIO, "imageio ffmpeg"),
    Target("imageio.core.format", "Format.Writer.append_data", encoders.writer_append),
    Target("imageio.core.format", "Format.Writer.__exit__", writer_exit),
    Target("imageio.plugins.pillow", "PillowPlugin.close", _IMAGEIO_PLUGIN, "imageio gif"),
    Target("imageio.plugins.pyav", "PyAVPlugin.close", _IMAGEIO_PLUGIN, "imageio PyAV"),
    Target("imageio.core.v3_plugin_api", "PluginV3.__exit__", writer_exit),
    Target("imageio.v2", "LegacyWriter.__exit__", writer_exit),
    Target("imageio_ffmpeg", "write_frames", encoders.frame_generator, "imageio-ffmpeg"),
    Target("av", "open", encoders.pyav_open, "PyAV"),
    Target("cv2", "VideoWriter", encoders.opencv_class, "OpenCV VideoWriter"),
    Target("mediapy", "VideoWriter.close", _MEDIAPY, "mediapy"),
    Target("mediapy", "VideoWriter.__exit__", writer_exit),
    Target("PIL.Image", "Image.save", encoders.pillow_save, "Pillow gif"),
    Target("matplotlib.animation", "MovieWriter.finish", encoders.matplotlib_finish, "matplotlib animations"),
    Target("matplotlib.animation", "PillowWriter.finish", encoders.matplotlib_finish),
    Target("matplotlib.animation", "AbstractMovieWriter.saving", encoders.matplotlib_saving),
    Target("subprocess", "Popen.__init__", ffmpeg_pipes.popen_init, "a script's own ffmpeg"),
    Target("subprocess", "Popen.wait", ffmpeg_pipes.popen_ended),
    Target("subprocess", "Popen.poll", ffmpeg_pipes.popen_ended),
    Target("subprocess", "Popen.__exit__", ffmpeg_pipes.popen_exit),
    Target("tempfile", "_mkstemp_inner", encoders.temporary_file),  # for NamedTemporaryFile too
    Target("tempfile", "mktemp", encoders.temporary_file),
    Target("tempfile", "TemporaryDirectory.__init__", encoders.temporary_folder),

    # The global step
    *(Target(f"{gym}.core", "Env.reset", envs.base_reset) for gym in _GYMS),
    Target("crafter.env", "Env.reset", envs.base_reset),
    *(Target(f"{gym}.wrappers", "OrderEnforcing.reset", envs.made_reset) for gym in _GYMS),
    *(
        Target(module, name, envs.counted_reset)
        for _, module, name in _listed_by_apis("monitored_resets")
    ),
    *(
        Target("stable_baselines3.common.callbacks", f"BaseCallback.on_{event}", envs.sb3_event)
        for event in ("training_start", "training_end")
    ),

    # Worker processes, and wandb itself
    Target("multiprocessing.process", "BaseProcess.start", workers.process_start),
    Target("wandb", "init", workers.wandb_init),
    Target("wandb.integration.gym", "monitor", stock.do_nothing),
    Target("wandb", "gym.monitor", stock.do_nothing),  # a lazy module, with a copy of that function
    Target("wandb", "Video.encode", encoders.mute),
    Target("wandb", "Video.to_json", encoders.wandb_video),
]
# fmt: on

FAST_TARGETS = [
    stock.fast_recorder(f"gymnasium.wrappers.{module}") for module in ("rendering", "record_video")
]


def finder_targets(finder: EnvFinder) -> list[Target]:
    return [
        *(
            Target(module, name, partial(envs.env_base_class, api.reset_methods, finder))
            for api, module, name in _listed_by_apis("base_classes")
        ),
        *(
            Target(module, name, partial(envs.trainer_class, finder))
            for _, module, name in _listed_by_apis("trainer_classes")
        ),
        Target("envpool.python.lax", "XlaMixin.xla", envs.xla_handles),
        Target("ale_py.vector_env", "AtariVectorEnv.xla", envs.xla_handles),
    ]
