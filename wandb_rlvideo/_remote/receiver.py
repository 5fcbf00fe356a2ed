"""The logging side: shipped clips join this process's store, and from there their run."""

from __future__ import annotations

import dataclasses
import functools
import io
import zlib
from collections import Counter
from typing import Any

from .._clips.destination import Destination
from .._clips.publisher import metadata
from .._clips.runs import RunRef
from .._clips.session import Session, how_to_sync
from .._messages import count, say, say_once
from .outbox import Shipment


class Receiver:
    """In a Tune trial with no run of its own, clips leave through the trial's results."""

    def __init__(self, destination: Destination, trial: str | None) -> None:
        self._destination = destination
        self._trial = None
        if trial:
            self._trial = Session(RunRef(f"tune-{zlib.crc32(trial.encode()):08x}", name=trial))
            self._trial.logged_elsewhere = True

    def receive(self, shipment: Shipment, step: int, source: str) -> None:
        destination, session = self._destination, self._session()
        store = destination.store(session)
        session.why_no_clip = "no env runner finished a clip"
        session.add_losses(shipment.lost)
        for error in shipment.errors:
            say_once(error, f"an env runner can't film, and training goes on. {error}")
        for clip, video in shipment.clips:
            if not destination.has_room(session):
                session.add_losses(Counter({"the store was over max_disk_mb": 1}))
                continue
            try:
                store.unfinished(clip.id).parent.mkdir(parents=True, exist_ok=True)
                store.unfinished(clip.id).write_bytes(video)
                stamped = dataclasses.replace(clip, global_step=step, step_source=source)
                session.add(store, stamped, destination.commit)
            except OSError as error:
                store.drop_unfinished(clip.id)
                session.lose(clip.id, "storing a clip", error)

    def mention_leftovers(self) -> None:
        """Call as a trial ends: there will be no more results to carry its clips."""
        if (trial := self._trial) and trial.reference:
            store = self._destination.store(trial)
            if left := len(store.waiting_names(trial.reference)):
                say(
                    f"the trial ended with {count(left, 'clip')} not logged. {how_to_sync({store})}"
                )

    def next_result(self) -> dict[str, Any]:
        """The oldest waiting clip of each key, as entries for a trial's result."""
        session = self._session()
        result: dict[str, Any] = {}
        if session is self._trial and session.reference:
            for entry in self._destination.store(session).waiting(session.reference):
                clip = entry.clip
                if clip.key not in result and entry.claim(session.reference):
                    video = _travelling_video(clip.path.read_bytes(), clip.caption)
                    result |= {clip.key: video, **metadata(clip)}
        return result

    def _session(self) -> Session:
        session = self._destination.session()
        return self._trial if self._trial and session.reference is None else session


def _travelling_video(data: bytes, caption: str) -> Any:
    return _travelling_class()(data, caption)


@functools.cache
def _travelling_class() -> Any:
    import wandb

    class TravellingVideo(wandb.Video):
        """Pickled as its bytes: a path would mean nothing on the node where Tune logs."""

        def __init__(self, data: bytes, caption: str) -> None:
            super().__init__(io.BytesIO(data), caption=caption, format="mp4")
            self._parcel = (data, caption)

        def __reduce__(self) -> Any:
            return _travelling_video, self._parcel

    return TravellingVideo
