"""The recorder: one lane's frames and outcomes, made into clips."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .. import _background
from .._envs.lane import Lane
from .._envs.tally import Episode, outcome
from .._steps.clock import Clock, Moment
from .._store.clip import Clip, new_clip_id
from .._store.draft import Draft
from .._store.store import Store
from .._video.encoder import Encoder, VideoFormat
from .._video.overlay import Labels
from .._wandb.destination import Destination
from .._wandb.session import Session
from .camera import Camera
from .labels import Progress, own_labels
from .plan import Overlay
from .replay import Replay, Replayer


@dataclass
class Take:
    """A clip in the making."""

    id: str
    footage: Encoder | Replay
    store: Store
    episode: int
    start: Moment
    end: Moment
    file: Path | None = None  # where the drop-in RecordVideo wants it
    publish: bool = True
    ended: list[Episode] = field(default_factory=list)
    stepped: bool = False  # whether it holds more than a reset frame
    cut: bool = False  # whether its frames stop short of the episodes' end


class Recorder:
    """Told when to begin and end a take. A fault costs the open take, and nothing else."""

    def __init__(
        self,
        lane: Lane,
        clock: Clock,
        destination: Destination,
        camera: Camera | None,
        look: VideoFormat,
        *,
        overlay: Overlay = False,
        replayer: Replayer | None = None,
        env_index: int | None = None,
    ) -> None:
        self.lane = lane
        self.clock = clock
        self.destination = destination
        self.take: Take | None = None
        self.clips = 0
        self._camera, self._look, self._overlay = camera, look, overlay
        self._replayer = replayer
        self._env_index = env_index
        self._line = _background.TaskQueue()
        self._progress = Progress()

    def now(self) -> Moment:
        return self.clock.now(self.destination)

    def begin(self, now: Moment, file: Path | None = None, publish: bool = True) -> Take:
        clip_id, store = new_clip_id(), self.destination.store(now.session)
        path = file.with_name(f".{clip_id}.part") if file else store.unfinished(clip_id)
        footage: Encoder | Replay
        if self._replayer and not (self._replayer.diverged and self._camera):
            footage = Replay(path, self._replayer)
        else:
            if self._replayer:
                self._replayer = None
                self.lane.stop_taping()
            footage = Encoder(path, self._look, self._line)
        self.take = Take(clip_id, footage, store, self.lane.tally.index, now, now, file, publish)
        self.lane.watched = isinstance(footage, Encoder)
        return self.take

    def capture(self, *, stepped: bool) -> None:
        """Add the lane's current picture to the open take."""
        take = self.take
        if take is None:
            return
        doing = "taking a frame"
        try:
            take.end = self.now()
            take.stepped |= stepped
            if isinstance(take.footage, Replay):
                take.footage.frames += not take.cut
            elif take.footage.error:
                doing = take.footage.activity
                raise take.footage.error
            elif not take.cut and self._camera and (frame := self._camera(self.lane)) is not None:
                take.footage.write(frame, self._labels(take))
        except Exception as error:
            self.fail(doing, error)

    def note(self, episode: Episode | None) -> None:
        """The lane's episode has ended in the open take, or (None) is left unfinished there."""
        if self.take and episode:
            self.take.ended.append(episode)
        if self.take and isinstance(self.take.footage, Replay):
            self._add_tape(self.take, self.take.footage, ended=episode is not None)

    def end(self) -> Take | None:
        """Close the open take. It then waits for `keep` or `discard`."""
        take, self.take, self.lane.watched = self.take, None, False
        if take and not (take.footage.frames or take.stepped):
            take.footage.discard()
            return None
        return take

    def fail(self, doing: str, error: Exception) -> None:
        if take := self.take:
            self.end()
            take.footage.discard()
            self.clips += 1
            take.end.session.account.lose(doing, error)

    def describe(self, take: Take) -> Clip:
        reference = take.end.session.reference
        clip = Clip(
            id=take.id,
            path=take.footage.path,
            key=self.destination.key,
            global_step=take.end.step,
            start_step=take.start.step,
            step_source=take.end.source,
            episode=take.episode,
            env_index=self._env_index,
            frames=take.footage.frames if isinstance(take.footage, Encoder) else None,
            run_id=reference.id if reference else None,
            run_name=reference.name if reference else None,
            **outcome(take.ended),
        )
        clip = take.store.place(clip, reference)
        return dataclasses.replace(clip, partial=True) if take.cut else clip

    def keep(self, take: Take) -> None:
        """Send an ended take to the store, in the background."""
        session = take.end.session
        self.clips += 1
        session.account.expect(take.id)
        try:
            take.footage.close()
            take.footage.then(partial(self._store, take, self.describe(take), session))
        except Exception as error:
            take.footage.discard()
            session.account.settle(take.id)
            session.account.lose(take.footage.activity, error)

    def wait(self) -> None:
        """Wait until the takes that were filmed live are complete."""
        _background.Backlog(self._line).wait()

    def _store(self, take: Take, clip: Clip, session: Session) -> None:
        draft = Draft(take.store, take.id)

        def complete() -> Clip | None:
            if take.file:
                take.footage.path.replace(take.file)
                if not take.publish:
                    return None
                draft.fill(take.file)
            return dataclasses.replace(clip, frames=take.footage.frames)

        try:
            take.footage.produce()
        except Exception as error:
            with draft:
                session.account.settle(take.id)
                session.account.lose(take.footage.activity, error)
        else:
            session.store(draft, complete, own_row=self.destination.commit)

    def _add_tape(self, take: Take, replay: Replay, *, ended: bool) -> None:
        try:
            if not (ended or self.lane.watched):  # no event has said how far it has come
                take.end = self.now()._replace(session=take.end.session)
            replay.add(self.lane.tape(), take.episode + replay.episodes, take.end.step)
            take.stepped |= replay.has_steps()
        except Exception as error:
            self.fail(replay.activity, error)

    def _labels(self, take: Take) -> Labels:
        if not self._overlay:
            return ()
        labels = self._progress.labels(take.end.step, self.lane.tally)
        if callable(self._overlay) and self.lane.observation is not None:
            return [*labels, *own_labels(self._overlay(self.lane.observation))]
        return labels
