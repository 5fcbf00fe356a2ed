"""Removing a clip from the store without losing it: its run's folder takes it over.

wandb keeps a copy of each video in that folder. We add the clip's record beside it, and leave a
note in the store, so that `sync` can still send the clip if its upload has failed.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from .. import _files
from .._messages import describe, say_once
from .clip import Clip
from .format import DAMAGE, dumps, loads
from .store import PRUNED, Entry, Store

_LIST_NAME = "rlvideo-pruned.jsonl"


def media_name(clip: Clip) -> str:
    """What wandb calls the video among its run's files."""
    return f"media/videos/{clip.key}_summary_{_files.sha256(clip.path)[:20]}.mp4"


def prune(entry: Entry) -> bool:
    """Remove a logged clip, if the server or its run's folder is known to hold it."""
    run = entry.record.run
    if not entry.record.delivered:
        if run is None or run.log_file is None:
            return False
        folder, copy = Path(run.log_file).parent, f"files/{media_name(entry.clip)}"
        size = entry.clip.path.stat().st_size
        if not (folder / copy).is_file() or (folder / copy).lstat().st_size != size:
            return False
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        if not (note := entry.clip.path.parent / PRUNED / f"{name}.txt").exists():
            _files.write_atomically(note, json.dumps(str(folder)))
        with (folder / _LIST_NAME).open("a", encoding="utf-8") as file:
            # The line break goes first, in case that a crash has cut the last line short.
            file.write("\n" + json.dumps([copy, dumps(entry.record, indent=None)]))
    entry.remove()
    return True


def pruned_entries(store: Store) -> Iterator[Entry]:
    """The clips that run folders still hold. An entry's file is the list that names it."""
    for note in (note for folder in store.run_folders() for note in folder.glob(f"{PRUNED}/*.txt")):
        try:
            file = store.find_wandb_folder(Path(json.loads(note.read_bytes()))) / _LIST_NAME
            lines = file.read_bytes().splitlines() if file.exists() else []
        except (*DAMAGE, OSError) as error:
            say_once(note, f"skipped the clips that {note} leads to: {describe(error)}")
            continue
        for line in filter(None, lines):
            try:
                copy, text = json.loads(line)
                record = loads(text, file.parent)
                clip = dataclasses.replace(record.clip, path=file.parent / copy)
            except DAMAGE as error:
                say_once(file, f"skipped a clip: {file} is damaged ({describe(error)})")
                continue
            if clip.path.is_file():
                yield Entry(dataclasses.replace(record, clip=clip), file)


def is_pruned(entry: Entry) -> bool:
    return entry.file.name == _LIST_NAME
