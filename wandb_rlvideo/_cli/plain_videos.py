"""Taking a folder of ordinary video files into a store, for `sync`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from .._clips.clip import Clip, clip_id_at
from .._clips.records import Record
from .._clips.store import Entry, Store
from .._messages import say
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
            entries.append(Entry(Record(clip, None), file))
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
    try:
        store.copy_in(clip.path, clip.id)
        if frames := repair.make_playable(store.unfinished(clip.id)):
            return store.add(
                Record(Clip(path=clip.path, key=clip.key, id=clip.id, frames=frames), None)
            )
        reason = "it has no frames"
    except ffmpeg.EncoderError as error:
        reason = str(error)
    finally:
        store.drop_unfinished(clip.id)
    say(f"skipped {clip.path}: {reason}")
    return None
