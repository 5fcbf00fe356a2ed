"""What we read from wandb's Run objects. Every private name of wandb that we use is here."""

from __future__ import annotations

import functools
import glob
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base import shared_files
from .._store.format import RunRef

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run as Run
else:
    Run = Any  # wandb is slow to import, and env workers don't need it

MODULE = "wandb.sdk.wandb_run"
BLOCK_BYTES = 32768  # of a run-*.wandb file


def live_run() -> Run | None:
    return getattr(sys.modules.get("wandb"), "run", None)


def is_disabled(run: Run) -> bool:
    return bool(settings(run).mode == "disabled")


def is_finished(run: Run) -> bool:
    return bool(getattr(run, "_is_finished", False))


def is_ours(run: Run) -> bool:
    """Whether this process started `run`. Media logged from any other can be lost."""
    return bool(getattr(run, "_init_pid", os.getpid()) == os.getpid())


def age(run: Run) -> float:
    """The seconds since `wandb.init` made it."""
    return max(0.0, time.time() - run._start_time)


def settings(run: Run) -> Any:
    # In a child process, the public `run.settings` would attach to the run.
    return run._settings


def reference(run: Run) -> RunRef:
    known = settings(run)
    return RunRef(
        id=known.run_id,
        name=known.run_name,
        project=known.project,
        entity=known.entity,
        offline=known.mode in ("offline", "dryrun"),
        log_file=os.path.abspath(known.sync_file),
    )


def wandb_folder(run: Run) -> Path:
    return Path(settings(run).wandb_dir).absolute()


def is_resumed(run: Run) -> bool:
    """Offline, wandb doesn't know, so we look for the folder of an earlier start."""
    known = settings(run)
    if known.resumed or known.resume == "must" or known.resume_from or known.fork_from:
        return True
    if is_disabled(run) or not (known.resume and reference(run).offline):
        return False
    logs = wandb_folder(run).glob(f"*run-*/run-{glob.escape(known.run_id)}.wandb")
    return len({log.resolve() for log in logs}) > 1


def syncs_tensorboard() -> bool:
    return bool(sys.modules["wandb"].patched["tensorboard"])


def before_finish(run: Run, callback: Callable[[], None]) -> None:
    """Call back while `run` can still be logged to. Wrapping `finish` would miss `with`."""
    from wandb.sdk.wandb_run import TeardownHook, TeardownStage

    run._teardown_hooks.insert(0, TeardownHook(callback, TeardownStage.EARLY))


def before_each_log(module: Any, listener: Callable[[Run, Any, Any, Any], Any]) -> None:
    """`listener` gets the run, data, step and commit of `Run.log`, and returns the data to log.

    We can't wrap that method itself, as `wandb.log` is bound early.
    """
    log = module.Run._log

    @functools.wraps(log)
    def tell_and_log(run: Run, data: Any, step: Any = None, commit: Any = None, **kw: Any) -> None:
        log(run, listener(run, data, step, commit), step, commit, **kw)

    module.Run._log = tell_and_log


def before_each_definition(module: Any, listener: Callable[[Run, str, str], None]) -> None:
    """`listener` gets the run, the name and the `step_metric` of `Run.define_metric`."""
    define = module.Run._define_metric

    @functools.wraps(define)
    def tell_and_define(run: Run, name: str, step_metric: Any = None, *args: Any, **kw: Any) -> Any:
        listener(run, name, getattr(step_metric, "name", step_metric))
        return define(run, name, step_metric, *args, **kw)

    module.Run._define_metric = tell_and_define


def has_defined_metrics(run: Run) -> bool:
    """wandb doesn't keep the definitions themselves in this process."""
    return not is_disabled(run) and bool(run._telemetry_obj.feature.metric)


def was_given_a_step(run: Run) -> bool:
    """Whether `log` has had `step=`, also before we listened."""
    return not is_disabled(run) and bool(run._telemetry_obj.feature.set_step_log)


def is_lone_tensor(value: Any) -> bool:
    """Whether wandb would log `value` as its `item()`."""
    return hasattr(value, "item") and hasattr(value, "shape") and math.prod(value.shape) == 1


def captioned(video: Any, caption: str) -> Any:
    video._caption = caption or None
    return video


def as_one_value(run: Run, videos: Sequence[Any]) -> object:
    """What wandb would make of the list, though without uploading each file a second time."""
    return type(videos[0]).seq_to_json(videos, run, "", "summary")


def before_each_summary_update(run: Run, listener: Callable[[Run, str, object], None]) -> None:
    def tell_and_update(record: Any) -> None:
        for item in record.update:
            listener(run, item.key[0], item.value)
        run._summary_update_callback(record)

    run.summary._set_update_callback(tell_and_update)


def write_out(run: Run) -> None:
    """An offline run's file is written in whole blocks, so fill one, with a record of no effect."""
    del run.summary["_" * 2 * BLOCK_BYTES]  # type: ignore[no-untyped-call]


def whole_summary(run: Run) -> dict[str, Any]:
    return run._summary_get_current_summary_callback()


def without_default_config() -> AbstractContextManager[object]:
    """For `wandb.init`, which reads a config-defaults.yaml that lies in the working directory."""
    from unittest import mock

    return mock.patch("wandb.sdk.wandb_config.Config._load_defaults")


def set_internal_config(run: Run, name: str, value: object) -> None:
    """Set a part of the config's `_wandb` entry, where wandb keeps a run's metadata."""
    run._config_callback(key=("_wandb", name), val=value)


def define_again(run: Run, metric: object) -> None:
    """Repeat a definition that wandb has recorded, with all that `define_metric` was told."""
    run._metric_callback(metric)


def mark_as_ours(video: Any) -> None:
    video._is_a_clip = True


def scripts_file(video: Any) -> tuple[Path, str] | None:
    """The file and the SHA-256 of a `wandb.Video` that is not ours."""
    return None if hasattr(video, "_is_a_clip") else (Path(video._path), video._sha256)


def digest_of(video: Any) -> str:
    return str(video._sha256)


def upload(run: Run, name: str, data: bytes) -> None:
    """As a file of `run`, with no row. `Run.save` would warn of links, and print."""
    shared_files.write_atomically(Path(settings(run).files_dir, name), data)
    interface = getattr(run, "_interface", None) or vars(run)["_backend"].interface
    interface.publish_files({"files": [(name, "now")]})


def config(run: Run) -> dict[str, Any]:
    """Without wandb's own entries."""
    return {name: value for name, value in dict(run._config._items).items() if name != "_wandb"}


def without_globals() -> AbstractContextManager[object]:
    """For a `wandb.init` that is to leave `wandb.run` and `wandb.log` as they are."""
    from unittest import mock

    return mock.patch("wandb.sdk.lib.module.set_global")
