"""Comparing what two clip stores hold."""

import dataclasses
import json
import re
from pathlib import Path

import wandb_rlvideo
from wandb_rlvideo._cli import cli


def everything(directory=None):
    """All that the public API tells of each clip, but for where it lies."""
    return [
        {
            **dataclasses.asdict(dataclasses.replace(clip, path=clip.path.name)),
            "fps": clip.fps,
            "video": clip.path.read_bytes(),
            "signals": {name: repr(values.tolist()) for name, values in clip.signals().items()},
        }
        for clip in wandb_rlvideo.clips(directory)
    ]


def gallery_of(directory):
    """The bytes of the page and of its files, by name."""
    site = Path(f"site of {Path(directory).name}")
    cli(["gallery", str(directory), "--output", f"{site}/"], standalone_mode=False)
    return {f.relative_to(site): f.read_bytes() for f in site.rglob("*") if f.is_file()}


def runs_in(gallery):
    page = gallery[Path("index.html")].decode()
    return json.loads(re.search(r'<script id="data" [^>]*>(.*?)</script>', page)[1])["runs"]
