"""The environment to measure in, and a process's use of resources. Linux only."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import psutil

# Offline, and with no usage reports or metadata look-ups.
ENVIRONMENT = (
    {"MUJOCO_GL": "osmesa"}
    | os.environ
    | {
        "WANDB_MODE": "offline",
        "WANDB_SILENT": "true",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_META": "true",
        "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:9",
        "SDL_VIDEODRIVER": "dummy",
        "SDL_AUDIODRIVER": "dummy",
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or each process would compile torch again
    }
)


def megabytes(field, pid="self"):
    """VmRSS is the resident memory now, and VmHWM its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith(field)), 0.0)


def encoder_megabytes(processes):
    """The highest peak of any ffmpeg among `processes`."""
    peak = 0.0
    for process in processes:
        with suppress(psutil.Error, OSError):  # it has just ended
            if process.name().startswith("ffmpeg"):
                peak = max(peak, megabytes("VmHWM", process.pid))
    return peak


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def handles():
    """Threads, file descriptors and child processes."""
    process = psutil.Process()
    return [threading.active_count(), process.num_fds(), len(process.children())]
