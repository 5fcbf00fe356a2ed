"""2,000 clips under seeded random faults. No finished clip may be lost, or logged twice.

Six jobs run one after another, first offline, and then against a local server that refuses some
uploads. After each series `wandb-rlvideo sync` runs, and the runs' videos are read back.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path

import imageio_ffmpeg
import measure
import soak_job

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import read_run
from support.fake_wandb_server import FakeWandbServer
from support.painted import stamps, whole_episode

SHARES = [0.6, 0.08, 0.08, 0.08, 0.08, 0.08]  # growth would show in the first job
FLAKY_FFMPEG = """#!/bin/sh
if [ -e die ]; then echo injected >&2; exit 1; fi
if [ -e hang ]; then exec sleep 600; fi
exec "$REAL_FFMPEG" "$@"
"""


class RefusingServer(FakeWandbServer):
    """Answers 403 to a share of the videos, which wandb then gives up in silence."""

    def __init__(self, seed):
        super().__init__(fail_status=403)
        self.share, self._random = 0.05, random.Random(seed)

    def respond(self, method, path, body):
        if path.endswith(".mp4") and self._random.random() < self.share:
            self.fail_uploads += 1
        return super().respond(method, path, body)


def videos_in(row):
    for name, value in row.items():
        if isinstance(value, dict) and value.get("_type") == "video-file":
            yield value["path"], row[f"{name}/episode_length"]


def offline_videos():
    """The video and the logged length of each clip that a run holds."""
    for folder in Path("wandb").glob("offline-run-*"):
        for row in read_run.history(folder, strict=False):
            for path, length in videos_in(row):
                yield (folder / "files" / path).read_bytes(), length


def online_videos(server):
    for run in server.runs.values():
        for path, length in (video for row in run.history for video in videos_in(row)):
            if path in run.files:
                yield run.files[path], length


@cache
def identify(video, length):
    """(lane, episode), read from the pictures, if they are a whole episode of that length."""
    Path("video.mp4").write_bytes(video)
    seen = stamps("video.mp4")
    lane, episode, _ = seen[0]
    return (lane, episode) if seen == whole_episode(episode, length, lane) else None


def run_jobs(clips, seed, variables):
    """Returns their notes."""
    Path("ffmpeg.sh").write_text(FLAKY_FFMPEG)
    Path("ffmpeg.sh").chmod(0o755)
    variables = variables | {
        "REAL_FFMPEG": imageio_ffmpeg.get_ffmpeg_exe(),
        "IMAGEIO_FFMPEG_EXE": os.path.abspath("ffmpeg.sh"),
        "WANDB_RLVIDEO_TIMEOUT": "2",
    }
    for number, share in enumerate(SHARES):
        arguments = map(str, (number, round(clips * share), seed))
        with Path(f"job-{number}.log").open("w") as log:
            command = [sys.executable, soak_job.__file__, *arguments]
            subprocess.run(command, env=variables, stderr=log)
    time.sleep(20)  # wandb's own process outlives a killed job, and sends what it has
    return [json.loads(line) for line in Path("finished.jsonl").read_text().splitlines()]


def soak(clips, seed, server=None):
    """Returns whether every finished clip reached a run once."""
    variables = measure.ENVIRONMENT | (server.env if server else {})
    videos = partial(online_videos, server) if server else offline_videos
    notes = run_jobs(clips, seed, variables)
    finished = {(lane, episode) for lane, episode, _, _ in notes}
    logged = Counter(identify(*video) for video in videos())
    pruned = len(finished) - len(list(Path("wandb/rlvideo").glob("*/*.mp4")))
    if server:
        server.share = 0
    with Path("sync.log").open("w") as log:
        for _ in range(2):
            sync = [sys.executable, "-m", "wandb_rlvideo", "sync"]
            subprocess.run(sync, env=variables, check=True, stdout=log, stderr=log)
    final = Counter(identify(*video) for video in videos())

    lost, twice = finished - final.keys(), [clip for clip, times in final.items() if times > 1]
    print(
        f"{'online' if server else 'offline'}: finished {len(finished)}, pruned {pruned}, logged "
        f"{len(logged)}, recovered {len(final) - len(logged)}, lost {len(lost)}, logged twice "
        f"{len(twice)}, wrong {final[None]}"
    )
    for clip in [*sorted(lost), *twice]:
        print(f"  lane and episode {clip}: logged {final[clip]} times")
    long_job = [note for note in notes if note[0] == 0]
    tenth = max(1, len(long_job) // 10)
    for name, part in (("first", long_job[:tenth]), ("last", long_job[-tenth:])):
        milliseconds = 1000 * statistics.median(note[2] for note in part)
        print(f"  {name} tenth of the long job: {milliseconds:.0f} ms a clip, {part[-1][3]:.1f} MB")
    return not (lost or twice or final[None] or len(finished) < clips)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with RefusingServer(options.seed) as server:
        for seed, each in enumerate((None, server), start=2 * options.seed):
            os.chdir(folder := tempfile.mkdtemp(prefix="soak-"))
            if not soak(options.clips // 2, 10 * seed, each):
                sys.exit(f"The soak failed. Its runs, store and logs are in {folder}")
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
