"""Real wandb runs, in this process or in a script's, and what they logged."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import imageio_ffmpeg
import psutil
import wandb

import wandb_rlvideo
from support import forks, read_run

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent


@dataclass
class LoggedClip:
    path: Path
    caption: str
    row_step: int
    values: dict

    def __getitem__(self, name):
        return self.values[name]

    @property
    def numbers(self):
        names = ("global_step", "episode", "episode_return", "episode_length")
        return tuple(self.values.get(name) for name in names)


class History:
    """An offline run, read from its folder."""

    def __init__(self, folder):
        file = read_run.find_run_file(folder)
        self.folder = file.parent
        self.id = file.stem.removeprefix("run-")  # wandb may add a number to the folder's name
        self.rows = list(read_run.history(self.folder, strict=False))

    def clips(self, key="videos"):
        return [
            LoggedClip(
                self.folder / "files" / row[key]["path"],
                row[key].get("caption", ""),
                row["_step"],
                {n.removeprefix(f"{key}/"): v for n, v in row.items() if n.startswith(f"{key}/")},
            )
            for row in self.rows
            if key in row
        ]

    def extra_clips(self, key="videos"):
        """Those that got no row, and are listed in the summary."""
        summary = read_run.summary(self.folder)
        return [
            LoggedClip(self.folder / "files" / video["path"], video["caption"], None, numbers)
            for name, value in summary.items()
            if re.fullmatch(rf"{key}/extra\w*", name)
            for video, numbers in zip(value["videos"], summary[f"{name}/numbers"], strict=True)
        ]

    def all_clips(self, key="videos"):
        """For a script that passes `step=`, where the encoder's speed decides who gets a row."""
        return self.clips(key) + self.extra_clips(key)

    def numbers(self, key="videos"):
        """(global step, episode, return, length) for each clip."""
        return [clip.numbers for clip in self.clips(key)]

    def success_rates(self, key="videos"):
        """By task, and under "" over all."""
        prefix, summary = f"{key}/success_rate", read_run.summary(self.folder)
        return {n[len(prefix) + 1 :]: v for n, v in summary.items() if n.startswith(prefix)}

    def user_rows(self, *names):
        return [
            {name: row[name] for name in ("_step", *names) if name in row}
            for row in self.rows
            if any(name in row for name in names)
        ]


def finish(run):
    """Finish `run` and read it. wandb writes its file out only at teardown."""
    folder = Path(run.dir).parent
    run.finish()
    wandb.teardown()
    return History(folder)


def histories(folder="."):
    return [History(run) for run in sorted(Path(folder).glob("wandb/offline-run-*"))]


def history(folder="."):
    (only,) = histories(folder)
    return only


PRELUDE = """\
import os, signal, sys, time
import gymnasium as gym, numpy as np, wandb, wandb_rlvideo
from support.painted import SIDE, PaintedEnv, PaintedForRay, filmed_by_hand, made, paint
from support.painted import play, play_steps
"""


def write_script(code, name="script.py"):
    Path(name).write_text(PRELUDE + textwrap.dedent(code))
    return name


def _variables(env):
    variables = {k: v for k, v in os.environ.items() if k != "WANDB_SERVICE"}
    variables["PYTHONPATH"] = os.pathsep.join(
        [str(TESTS), *filter(None, [os.getenv("PYTHONPATH")])]
    )
    return variables | (env or {})


_USUAL_VARIABLES = _variables(None)
_OF_ONE_TEST = ("HOME", "PYTEST_CURRENT_TEST")


def _imports_wandb_anyway(first, *others):
    if first == "-m":
        return others[:2] in (("wandb_rlvideo", "sync"), ("wandb_rlvideo", "pull"))
    return os.path.isfile(first) and Path(first).read_text().startswith(PRELUDE)


def _for_python_itself(variables):
    return {k: v for k, v in variables.items() if k.startswith(("PYTHON", "LD_", "TMPDIR"))}


def start(*arguments, env=None, cwd=None, fresh=False, imports=()):
    """Start Python in a process group of its own, as a shell would.

    A script that begins with `PRELUDE`, `sync` and `pull` are forked with Gymnasium and wandb
    imported, unless they must be `fresh`. So is any program that names its other slow `imports`.
    """
    arguments, variables = list(map(str, arguments)), _variables(env)
    if forks.IS_POSSIBLE and not fresh and not os.getenv("TESTS_START_FRESH"):
        modules = ("gymnasium", "numpy", "wandb", *imports)
        if imports:  # which may read any variable, as MuJoCo does
            at_import = {k: v for k, v in variables.items() if k not in _OF_ONE_TEST}
            return forks.start(arguments, modules, variables, cwd, at_import=at_import)
        is_usual = _for_python_itself(variables) == _for_python_itself(_USUAL_VARIABLES)
        if is_usual and _imports_wandb_anyway(*arguments):
            return forks.start(arguments, modules, variables, cwd, at_import=_USUAL_VARIABLES)
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait(process, code=0, timeout=280):
    stdout, stderr = process.communicate(timeout=timeout)
    assert process.returncode == code, stdout[-2000:] + stderr[-6000:]
    if code == 0:  # errors on other threads and at exit don't change the exit code
        assert 'wandb_rlvideo/_base/messages.py", line' not in stderr, stderr[-6000:]
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


def python(*arguments, code=0, **options):
    return wait(start(*arguments, **options), code)


def script(source, *arguments, **options):
    return python(write_script(source), *arguments, **options)


def command(*arguments, **options):
    return python("-m", "wandb_rlvideo", *arguments, **options)


def notices(stderr, *, step_sources=False):
    """What wandb_rlvideo said, less what depends on speed, and the steps' sources unless asked."""
    of_speed = r" Filming took .*|wandb_rlvideo: filming (the episodes that you|is slow here).*"
    stderr = re.sub(of_speed, "", stderr)
    stderr = stderr if step_sources else re.sub(r" Steps are from .*", "", stderr)
    marker = "wandb_rlvideo: "
    lines = (line.partition(marker)[2] for line in stderr.splitlines() if marker in line)
    return [line for line in lines if not line.startswith("finishing")]


def stored(directory=None):
    """The store's clips, once all that have ended are in it."""
    wandb_rlvideo.flush()
    return wandb_rlvideo.clips(directory)


def numbers(clips):
    return [(c.global_step, c.episode, c.episode_return, c.episode_length) for c in clips]


def processes_here():
    """Other processes that have this test's folder as their working directory."""
    here, found = Path.cwd(), []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and Path(process.cwd()) == here:
                found.append(process)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, [process.cmdline() for process in processes_here()]
        time.sleep(0.05)


def wait_for_orphans():
    """Fail unless everything that a dead script started goes away by itself."""
    wait_until(lambda: not processes_here())


def fake_ffmpeg(misbehaviour):
    """Variables for an ffmpeg that runs the shell code `misbehaviour` for the first clip."""
    real, fake = shlex.quote(imageio_ffmpeg.get_ffmpeg_exe()), Path("ffmpeg.sh").absolute()
    fake.write_text(f"""#!/bin/sh
case "$*" in *pipe:0*) if mkdir first-clip 2>/dev/null; then {misbehaviour}; exit 1; fi;; esac
exec {real} "$@"
""")
    fake.chmod(0o755)
    return {"IMAGEIO_FFMPEG_EXE": str(fake)}
