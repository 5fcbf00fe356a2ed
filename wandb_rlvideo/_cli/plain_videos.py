"""Taking a folder of ordinary video files into a store, for `sync`."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from .._messages import say
from .._store.clip import Clip, clip_id_at
from .._store.draft import Draft
from .._store.format import ClipRecord
from .._store.store import Entry, Store
from .._video import ffmpeg, repair

_DIGEST_LENGTH = 16


def adopt(folder: Path, store: Store, key: str, *, dry_run: bool) -> list[Entry]:
    """Return an entry for each video. One that the store has seen before is not copied again."""
    known = {entry.clip.id[-_DIGEST_LENGTH:]: entry for entry in store.entries()}
    entries = []
    for file in _videos(folder):
        digest = hashlib.sha256(os.fsencode(f"{key}/{file.name}/") + file.read_bytes()).hexdigest()
        digest = digest[:_DIGEST_LENGTH]
        clip = Clip(path=file, key=key, id=clip_id_at(file.stat().st_mtime_ns, digest))
        if digest in known:
            entries.append(known[digest])
        elif dry_run:
            entries.append(Entry(ClipRecord(clip, None), file))
        elif entry := _copy(clip, store):
            entries.append(entry)
            known[digest] = entry
    return list({entry.file: entry for entry in entries}.values())


def _videos(folder: Path) -> Iterator[Path]:
    """Leaves out hidden folders, virtual environments, and what wandb has already."""
    for parent, folders, names in os.walk(folder):
        is_foreign = any(name == "pyvenv.cfg" or name.endswith(".wandb") for name in names)
        folders[:] = [] if is_foreign else sorted(f for f in folders if not f.startswith("."))
        for name in () if is_foreign else sorted(names):
            if Path(name).suffix.lower() in repair.SUFFIXES:
                yield Path(parent, name)


def _copy(clip: Clip, store: Store) -> Entry | None:
    ffmpeg.executable()
    reason = "it has no frames"
    with Draft(store, clip.id) as draft:
        draft.fill(clip.path)
        try:
            if frames := repair.make_playable(draft.path):
                return draft.commit(dataclasses.replace(clip, frames=frames), None)
        except ffmpeg.EncoderError as error:
            reason = str(error)
    say(f"skipped {clip.path}: {reason}")
    return None
