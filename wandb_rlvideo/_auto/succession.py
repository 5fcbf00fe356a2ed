"""Envs that are used alike, such as a curriculum's stages. One at a time is filmed for them all."""

from __future__ import annotations

from .._axis.axis import Axis
from .._recorder.open_clip import OpenClip
from .candidate import Candidate
from .purpose import Role
from .recorders import StandbyRecorder


class Succession:
    """It begins on trial: its clips are held on disk, until it is accepted or rejected."""

    def __init__(self, first: Candidate, heard: int) -> None:
        self.current = first
        self._began = heard  # how many steps the script had logged by then
        self._moving: tuple[int, tuple[int, ...]] = heard, ()  # with the `heard` that it is for
        self.is_filmed = True
        self._held: list[OpenClip] | None = []
        self._earlier_steps = -first.steps
        self._recorder: StandbyRecorder | None = None  # the latest
        if first.purpose.role is Role.UNKNOWN and not first.has_own_recorder:
            first.counter.succeed(None)
        self.pass_to(first)

    @property
    def steps(self) -> int:
        return self._earlier_steps + self.current.steps

    @property
    def is_on_trial(self) -> bool:
        return self._held is not None

    def moving_slots(self, axis: Axis, name: str | None) -> tuple[int, ...]:
        """Of the envs that the logged step has risen with since this began."""
        if self._moving[0] != axis.heard:
            self._moving = axis.heard, axis.moving_slots(name, since=self._began)
        return self._moving[1]

    def pass_to(self, candidate: Candidate) -> None:
        if candidate is not self.current:
            self._earlier_steps = self.steps - candidate.steps
            self.current.release()
            candidate.counter.succeed(self.current.counter)
            self.current = candidate
        if recorder := candidate.recorder:
            recorder.deliver_to(self._deliver, self._recorder)
            self._recorder = recorder
        self._set_filmed(self.is_filmed)

    def accept(self) -> None:
        held, self._held = self._held, None
        for clip in held or ():
            clip.keep()
        self._set_filmed(True)

    def reject(self) -> None:
        """Clips that were handed in after `accept` stay."""
        held, self._held = self._held, None
        self._set_filmed(False)
        if held is not None:
            for clip in held:
                clip.withdraw()
            if self._recorder:
                self._recorder.discard()

    def _set_filmed(self, is_filmed: bool) -> None:
        self.is_filmed = is_filmed
        self.current.set_filmed(is_filmed)

    def _deliver(self, clip: OpenClip, replacing: OpenClip | None) -> None:
        if self._held is None:
            clip.keep(replacing)
        else:
            clip.hold(replacing)
            self._held.append(clip)
