"""The filming side: clips wait in a private store until they are fetched."""

from __future__ import annotations

import dataclasses
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .. import _background, _signals
from .._env_recording.env_recorder import EnvRecorder
from .._env_recording.proxy import stepping_proxy
from .._envs.layers import Env
from .._messages import describe
from .._recorder.options import RecordOptions
from .._store.clip import Clip
from .._store.store import Store
from .._wandb.destination import Destination
from .._wandb.session import Session


class ShippedClip(NamedTuple):
    clip: Clip
    video: bytes
    signals: bytes | None


@dataclass
class Shipment:
    clips: list[ShippedClip] = field(default_factory=list)
    lost: dict[str, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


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
                _background.Backlog().wait()
            if self._session:
                for recorder in self._recorders:
                    recorder.wait()
                shipment.lost = self._session.account.take_losses()
                for entry in self._session.home.entries():
                    files = entry.clip.path.read_bytes(), _signals.read_bytes(entry.clip.path)
                    shipment.clips.append(ShippedClip(entry.clip, *files))
                    entry.remove()
        shipment.errors, self._errors = self._errors, []
        return shipment
