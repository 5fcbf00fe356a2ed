"""A static page of clips, with its videos in a folder beside it."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from .html import render
from .players import run_label

if TYPE_CHECKING:
    from .._store.clip import Clip


def write_gallery(clips: Sequence[Clip], page: Path) -> Path:
    """Returns the folder that has to travel with `page`."""
    folder = page.with_name(f"{page.stem}_files")
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {f"clip-{clip.id}.mp4": clip for clip in clips}
    for file in folder.iterdir():
        if re.fullmatch(r"clip-[0-9a-f]{22,}\.mp4", file.name) and file.name not in wanted:
            file.unlink()
    for name, clip in wanted.items():
        if not (folder / name).exists():
            _link_or_copy(clip.path, folder / name)
    labels = _run_labels(clips)
    rows = [_row(clip, labels, quote(f"{folder.name}/{name}")) for name, clip in wanted.items()]
    page.write_text(render("gallery.html", clips=rows), encoding="utf-8")
    return folder


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        draft = target.with_suffix(".part")
        shutil.copyfile(source, draft)
        draft.replace(target)


def _run_labels(clips: Sequence[Clip]) -> dict[str | None, str]:
    """Each run's name, with its id where two runs share a name."""
    labels = {clip.run_id: run_label(clip) for clip in clips}
    uses = Counter(labels.values())
    return {id_: f"{name} ({id_})" if uses[name] > 1 else name for id_, name in labels.items()}


def _row(clip: Clip, labels: dict[str | None, str], source: str) -> dict[str, object]:
    score = clip.episode_return
    return {
        "source": source,
        "run": labels[clip.run_id],
        "key": clip.key,
        "step": clip.global_step,
        "score": score if score is not None and math.isfinite(score) else None,
        "length": clip.episode_length,
        "partial": clip.partial,
        "caption": clip.caption,
    }
