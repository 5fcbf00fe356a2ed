"""`wandb-rlvideo run`: an unmodified script under `monitor()`."""

from __future__ import annotations

import builtins
import functools
import os
import re
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from .._base import messages
from .._monitor import start
from . import job
from .errors import plain_errors

_PROJECT = (
    r"(?=.*\S)[^/\\#?%:]{1,128}"  # as wandb would check it, but only once the job has trained
)
_RECORD_FLAGS = (
    "every_steps",
    "every_episodes",
    "every_seconds",
    "max_frames",
    "frame_stride",
    "camera",
    "keep",
    "replay",
    "draft",
    "overlay",
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT names a module, as with python -m.")
@click.option(
    "--project",
    metavar="NAME",
    help="Start a W&B run in this project, unless the script starts its own.",
)
@click.option("--record", is_flag=True, help="Film the training env, unless it has a recorder.")
@click.option("--every-steps", type=float, metavar="N", help="Film every N global steps.")
@click.option("--every-episodes", type=float, metavar="N", help="Film every N-th episode.")
@click.option(
    "--every-seconds",
    type=float,
    metavar="N",
    help="Film every N seconds. Default: 10, 20, ... 300.",
)
@click.option("--max-frames", type=float, metavar="N", help="Cut a filmed clip at N frames.")
@click.option("--frame-stride", type=float, metavar="N", help="Render only every N-th frame.")
@click.option(
    "--camera",
    multiple=True,
    metavar="NAME",
    callback=lambda _, __, names: [int(n) if n.isdecimal() else n for n in names] or None,
    help="Film through this MuJoCo camera, or id. Repeat it for several.",
)
@click.option(
    "--keep", type=click.Choice(["best", "worst"]), help="Film that episode of each period."
)
@click.option("--replay", is_flag=True, default=None, help="Make the env again, and render there.")
@click.option(
    "--draft/--no-draft", default=None, help="Cheaper MuJoCo pictures. Default: without a GPU."
)
@click.option("--overlay", is_flag=True, default=None, help="Draw step, reward and return.")
@click.option("--key", default="videos", show_default=True, help="The W&B key.")
@click.option("--step", metavar="NAME", help="The logged metric that holds the global step.")
@click.option("--include", multiple=True, metavar="GLOB", help="Log only files that match.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Log no file that matches.")
@click.option("--fast", is_flag=True, help="Swap Gymnasium's RecordVideo for ours.")
@click.option("--commit", is_flag=True, help="Give each clip a history row of its own at once.")
@click.option("--max-disk-mb", type=float, help="Keep the clip store under this size.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(
    is_module: bool, script: str, args: tuple[str, ...], include: tuple[str, ...], **options: Any
) -> Callable[[], None]:
    """Run SCRIPT as Python would, and log every video that it writes.

    With --record, it need write none. The options from --every-steps to --overlay are for that.
    """
    if not (is_module or os.path.isfile(script)):
        raise click.BadParameter(f"there is no file {script!r}.", param_hint="SCRIPT")
    if (project := options.pop("project")) is not None and not re.fullmatch(_PROJECT, project):
        raise click.UsageError(
            f"--project must have 1 to 128 characters, and none of /\\#?%:, got {project!r}. "
            "WANDB_ENTITY names a team."
        )
    flags = {name: value for name in _RECORD_FLAGS if (value := options.pop(name)) is not None}
    if options.pop("record"):
        messages.flags.update(_RECORD_FLAGS)
        start.record_flags = flags  # they hold even if the script calls monitor() too
    elif flags:
        raise click.UsageError(f"--{min(flags).replace('_', '-')} needs --record.")
    messages.flags.update(options, ["include"])
    with plain_errors():
        with_run = job.start(
            script.rpartition(".")[2] if is_module else Path(script).stem, args, project
        )
        start.monitor(include=include or None, **options)
    # Returned, not called: click would catch the script's Ctrl-C and change its exit code.
    main = functools.partial(_run_as_main, script, args, is_module)
    return functools.partial(with_run.run, main) if with_run else main


def _run_as_main(script: str, args: tuple[str, ...], is_module: bool) -> None:
    # Not runpy.run_path, which takes `__main__` away before threads and exit handlers have run.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv = ["-m" if is_module else script, *args]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    if is_module:
        runpy._run_module_as_main(script)  # type: ignore[attr-defined]  # what `python -m` calls
        return
    path = os.path.abspath(script)
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
