"""2,000 clips under seeded random faults. No finished clip may be lost, or logged twice.

A few jobs run one after another, each in a process of its own. In them ffmpeg dies or hangs,
`render` raises, the disk refuses writes, and children are forked; most end by a signal or an
exception. Then `wandb-rlvideo sync` runs, and the runs' own files are read back.
"""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import imageio_ffmpeg
import measure

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import read_run
from support.painted import PaintedEnv, play, stamps, whole_episode

FAULTS = ["die", "hang", "render", "disk", "fork"]
ENDINGS = ["finish", "SIGKILL", "exception", "SIGTERM", "SIGINT"]
SHARES = [0.6, 0.1, 0.1, 0.1, 0.1]  # the first job is the long one, in which growth would show
FLAKY_FFMPEG = """#!/bin/sh
if [ -e die ]; then echo injected >&2; exit 1; fi
if [ -e hang ]; then exec sleep 600; fi
exec "$REAL_FFMPEG" "$@"
"""


class Flaky(PaintedEnv):
    broken = False

    def render(self):
        if self.broken and self.steps == 2:
            raise OSError("injected")
        return super().render()


def job(number, clips, seed):
    """Film until `clips` have finished, noting each in finished.jsonl."""
    import wandb

    import wandb_rlvideo

    signal.signal(signal.SIGINT, signal.default_int_handler)  # it is ignored under `&`
    rng, run, base = random.Random(seed + number), wandb.init(), Flaky(lane=number)
    env, finished = wandb_rlvideo.record(base, "store", every_episodes=1, scale=1), 0
    while finished < clips:
        fault = rng.choice(FAULTS) if rng.random() < 0.03 else None
        start = time.perf_counter()
        if fault in ("die", "hang"):
            Path(fault).touch()
        elif fault == "disk" and finished:
            Path("store/unfinished").rename("aside")
            Path("store/unfinished").touch()
        elif fault == "fork" and os.fork() == 0:
            time.sleep(1)
            os._exit(0)
        base.broken = fault == "render"
        play(env)
        wandb_rlvideo.flush()
        if rng.random() < 0.9:
            run.log({"loss": 0})
        for name in ("die", "hang"):
            Path(name).unlink(missing_ok=True)
        if Path("aside").exists():
            Path("store/unfinished").unlink()
            Path("aside").rename("store/unfinished")
        elif fault in (None, "fork", "disk"):
            finished += 1
            seconds, megabytes = time.perf_counter() - start, measure.megabytes("VmRSS")
            with Path("finished.jsonl").open("a") as file:
                print(json.dumps([number, base.episode, seconds, megabytes]), file=file)
    if ENDINGS[number] == "exception":
        raise RuntimeError("injected")
    if ENDINGS[number] != "finish":
        os.kill(os.getpid(), getattr(signal, ENDINGS[number]))
        time.sleep(60)


def clips_in_runs():
    """(job, episode) for each clip that a run holds, read from the video itself."""
    found = Counter()
    for run in Path("wandb").glob("offline-run-*"):
        for row in read_run.history(run, strict=False):
            if "videos" in row:
                seen = stamps(run / "files" / row["videos"]["path"])
                number, episode, _ = seen[0]
                if seen == whole_episode(episode, 5, number) and row["videos/episode"] == episode:
                    found[number, episode] += 1
    return found


def soak(clips, seed):
    """Returns whether every finished clip reached its run once."""
    Path("ffmpeg.sh").write_text(FLAKY_FFMPEG)
    Path("ffmpeg.sh").chmod(0o755)
    variables = measure.ENVIRONMENT | {
        "REAL_FFMPEG": imageio_ffmpeg.get_ffmpeg_exe(),
        "IMAGEIO_FFMPEG_EXE": os.path.abspath("ffmpeg.sh"),
        "WANDB_RLVIDEO_TIMEOUT": "2",
    }
    for number, share in enumerate(SHARES):
        command = [sys.executable, __file__, f"--clips={round(clips * share)}", f"--seed={seed}"]
        with Path(f"job-{number}.log").open("w") as log:
            subprocess.run([*command, f"--job={number}"], env=variables, stderr=log)
    notes = [json.loads(line) for line in Path("finished.jsonl").read_text().splitlines()]
    finished = {(number, episode) for number, episode, _, _ in notes}
    time.sleep(5)  # wandb's own process outlives a killed job for a moment
    logged = clips_in_runs()
    for _ in range(2):
        sync = [sys.executable, "-m", "wandb_rlvideo", "sync", "store"]
        subprocess.run(sync, env=variables, check=True, capture_output=True)
    final = clips_in_runs()

    lost, twice = finished - final.keys(), [clip for clip, times in final.items() if times > 1]
    print(
        f"finished {len(finished)}, logged {len(logged)}, recovered {len(final) - len(logged)}, ",
        end="",
    )
    print(f"lost {len(lost)}, logged twice {len(twice)}")
    for number, episode in sorted([*lost, *twice]):
        print(f"job {number}, episode {episode}: logged {final[number, episode]} times")
    long_job = [note for note in notes if note[0] == 0]
    tenth = max(1, len(long_job) // 10)
    for name, part in (("first", long_job[:tenth]), ("last", long_job[-tenth:])):
        milliseconds = 1000 * statistics.median(note[2] for note in part)
        print(f"{name} tenth of the long job: {milliseconds:.0f} ms a clip, {part[-1][3]:.1f} MB")
    return not (lost or twice or len(finished) < clips)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job is not None:
        sys.exit(job(options.job, options.clips, options.seed))
    os.chdir(folder := tempfile.mkdtemp(prefix="soak-"))
    if not soak(options.clips, options.seed):
        sys.exit(f"The soak failed. Its runs, store and logs are in {folder}")
    shutil.rmtree(folder)
