import gc
import os
import signal

# Before wandb is imported: no usage reports, no metadata look-ups, and nobody's own account.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(
    WANDB_MODE="offline",
    WANDB_BASE_URL="http://127.0.0.1:9",
    WANDB_ERROR_REPORTING="false",
    WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL="http://127.0.0.1:9",
    WANDB_X_DISABLE_STATS="true",
    WANDB_X_DISABLE_META="true",
    WANDB_X_SAVE_REQUIREMENTS="false",
    WANDB_CONSOLE="off",
    WANDB_SILENT="true",
    WANDB_RLVIDEO_STRICT="1",
    RAY_USAGE_STATS_ENABLED="0",
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
    OMP_NUM_THREADS="1",
    NO_PROXY="127.0.0.1,localhost",
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each script would compile our package
# A job that a shell starts with `&` ignores Ctrl-C, and so would the scripts that we interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest
import wandb
from hypothesis import HealthCheck, settings

import wandb_rlvideo
from support import forks
from wandb_rlvideo._base import messages
from wandb_rlvideo._monitor import intake, recent
from wandb_rlvideo._monitor import monitor as monitors
from wandb_rlvideo._recorder import annotations, labels, schedule
from wandb_rlvideo._store import listing
from wandb_rlvideo._wandb import lifecycle, worker_channel

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # all that is imported stays, so no collection need go through it


def pytest_sessionfinish():
    forks.stop()


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a working directory and a home of its own, and leaves nothing running."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    messages._said.clear()
    intake._refused.clear()
    listing.last_store = None
    yield
    lifecycle.wrap_up(None)
    if monitors.current:
        monitors.current.close()
    wandb_rlvideo.flush()
    if wandb.run is not None:
        wandb.finish()
    wandb.teardown()
    lifecycle.forget_sessions()
    worker_channel.own = None
    recent.episodes.clear()
    labels.of_process.given, labels.is_used = {}, False
    annotations.shared.take_for_step()
    schedule.Requests().take()
    gc.collect(1)


@pytest.fixture
def run():
    return wandb.init()


@pytest.fixture
def as_for_users(monkeypatch):
    """Faults warn, and don't raise."""
    monkeypatch.delenv("WANDB_RLVIDEO_STRICT")
