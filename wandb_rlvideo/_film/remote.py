"""Filming on one machine and logging on another, as RLlib's env runners and driver do."""

from __future__ import annotations

import dataclasses
import functools
import io
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._base import background, signal_file
from .._base.messages import count, describe, guard, say, say_once
from .._envs.layers import Env
from .._recorder.clock import Moment
from .._recorder.options import RecordOptions
from .._store.clip import Clip
from .._store.draft import Draft
from .._store.format import ClipRecord, RunRef
from .._store.store import WAITING, Store
from .._wandb import runs
from .._wandb.destination import Destination
from .._wandb.open_row import metadata
from .._wandb.session import Session, how_to_sync
from .._wandb.side_files import SideRecord, SideWriter
from .env_recorder import EnvRecorder
from .proxy import stepping_proxy


class ShippedClip(NamedTuple):
    clip: Clip
    video: bytes
    signals: bytes | None


@dataclass
class Shipment:
    clips: list[ShippedClip] = field(default_factory=list)
    lost: dict[str, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    successes: dict[str, Any] | None = None


class Outbox:
    def __init__(self) -> None:
        self._recorders: list[EnvRecorder] = []
        self._errors: list[str] = []
        self._step: int | None = 0
        self._session: Session | None = None

    @contextmanager
    def catching_errors(self) -> Iterator[None]:
        """Send an exception along with the next shipment, instead of raising it here."""
        try:
            yield
        except Exception as error:
            self._errors.append(describe(error))

    def film(self, env: Env, options: RecordOptions, key: str) -> Env:
        if self._session is None:
            folder = tempfile.mkdtemp(prefix="wandb-rlvideo-")
            weakref.finalize(self, shutil.rmtree, folder, True)
            self._session = Session(None, Store(Path(folder)))
        # The driver applies the rest of the destination.
        private = Destination(key, own_session=self._session)
        options = dataclasses.replace(options, **vars(private))
        recorder = EnvRecorder(env, options, lambda: (self._step, None))
        self._recorders.append(recorder)
        return stepping_proxy(env, recorder)

    def film_sub_envs(self, envs: list[Env], options: RecordOptions, key: str) -> None:
        """For a vector env that no adapter knows: wrap the members of its list."""
        if options.is_grid:
            raise ValueError('env_index="all" is not supported on multi-agent envs.')
        for index in options.indices(len(envs)):
            envs[index] = self.film(envs[index], dataclasses.replace(options, env_index=0), key)

    def ship(self, step: int | None, *, wrap_up: bool) -> Shipment:
        """Hand over the clips that have ended, and take note of the training step."""
        shipment = Shipment()
        with self.catching_errors():
            self._step = step
            if wrap_up:
                for recorder in self._recorders:
                    recorder.end_clips()
                background.Backlog().wait()
            if self._session:
                for recorder in self._recorders:
                    recorder.wait()
                shipment.lost = self._session.account.take_losses()
                shipment.successes = self._session.success_rates.counts.take()
                for entry in self._session.home.entries():
                    files = entry.clip.path.read_bytes(), signal_file.read_bytes(entry.clip.path)
                    shipment.clips.append(ShippedClip(entry.clip, *files))
                    entry.remove()
        shipment.errors, self._errors = self._errors, []
        return shipment


class Receiver:
    """In a Tune trial with no run of its own, clips leave through the trial's results."""

    def __init__(self, destination: Destination, trial: str | None) -> None:
        self._destination = destination
        self._trial = None
        if trial:
            reference = RunRef(f"tune-{zlib.crc32(trial.encode()):08x}", name=trial)
            self._trial = Session(reference, logged_elsewhere=True)

    def receive(self, shipment: Shipment, now: Moment) -> None:
        destination, session = self._destination, self._session()
        store = destination.store(session)
        session.account.explain("no env runner finished a clip")
        session.account.add_losses(shipment.lost)
        if shipment.successes:
            session.success_rates.counts.merge(shipment.successes)
        for error in shipment.errors:
            say_once(error, f"an env runner can't film, and training goes on. {error}")
        for clip, video, signals in shipment.clips:
            size = len(video) + len(signals or b"")
            if destination.admits(session, draft := Draft(store, clip.id), size):
                stamped = dataclasses.replace(clip, global_step=now.step, step_source=now.source)
                complete = functools.partial(_filled, draft, video, signals, stamped)
                session.store(draft, complete, own_row=destination.commit)

    def mention_leftovers(self) -> None:
        """Call as a trial ends: there will be no more results to carry its clips."""
        if (trial := self._trial) and trial.reference:
            store = self._destination.store(trial)
            if left := len(store.names(trial.reference, WAITING)):
                say(
                    f"the trial ended with {count(left, 'clip')} not logged. {how_to_sync({store})}"
                )

    def next_result(self) -> dict[str, object]:
        """The oldest waiting clip of each key, as entries for a trial's result."""
        session = self._session()
        result: dict[str, object] = {}
        if session is self._trial and session.reference:
            for entry in self._destination.store(session).entries_of(session.reference, WAITING):
                clip = entry.clip
                if clip.key not in result and entry.claim(session.reference):
                    files = clip.path.read_bytes(), signal_file.read_bytes(clip.path)
                    video = _travelling_video(ShippedClip(clip, *files))
                    result[clip.key] = video
                    result |= {f"{clip.key}/{n}": value for n, value in metadata(clip).items()}
        return result

    def _session(self) -> Session:
        session = self._destination.session()
        return self._trial if self._trial and not session.has_run else session


def _filled(draft: Draft, video: bytes, signals: bytes | None, clip: Clip) -> Clip:
    draft.fill(video)
    draft.add_signals(signals)
    return clip


def _travelling_video(shipped: ShippedClip) -> object:
    return _travelling_class()(shipped)


@functools.cache
def _travelling_class() -> Any:
    import wandb

    writers: weakref.WeakKeyDictionary[runs.Run, SideWriter] = weakref.WeakKeyDictionary()

    class TravellingVideo(wandb.Video):
        """Pickled as its bytes: a path would mean nothing on the node where Tune logs."""

        def __init__(self, shipped: ShippedClip) -> None:
            super().__init__(io.BytesIO(shipped.video), caption=shipped.clip.caption, format="mp4")
            self._shipped = shipped

        def __reduce__(self) -> tuple[object, ...]:
            return _travelling_video, (self._shipped,)

        def bind_to_run(self, run: runs.Run, *args: Any, **kwargs: Any) -> None:
            """Only here do we meet the run, and we won't hear of its end."""
            super().bind_to_run(run, *args, **kwargs)
            with guard("giving the run a clip's record"):
                if run not in writers:
                    writers[run] = SideWriter(functools.partial(runs.upload, weakref.proxy(run)))
                record = ClipRecord(self._shipped.clip, None).for_run(runs.reference(run))
                writers[run].add(SideRecord(record, runs.digest_of(self)), self._shipped.signals)
                writers[run].write(now=True)

    return TravellingVideo
