"""An env's place among a run's envs, which its first step settles and its resets may change."""

from __future__ import annotations

from .._envs.layers import Env
from .candidate import Candidate
from .choice import Choice
from .inspection import has_recorder
from .purpose import Purpose, PurposeReader, Role
from .succession import Succession


class FoundEnv:
    def __init__(self, candidate: Candidate, reader: PurposeReader) -> None:
        self.candidate = candidate
        self.succession: Succession | None = None  # from its first step on, if it has a turn
        self.is_borrowed = False  # whether it trains, but is being evaluated on or checked just now
        self._reader = reader
        self._choice: Choice | None = None  # in which it has asked for a turn
        self._is_at_reset = False
        self._sites_steps: int | None = None  # of the envs from its site, at its own last reset

    def purpose_now(self, env: Env) -> Purpose:
        if self.candidate.has_own_recorder and self.candidate.counter.is_evaluation:
            return Purpose(Role.EVALUATION)  # as that recorder's key or folder may say
        return self._reader.purpose_of(env, self.candidate.api)

    def is_outdated(self, purpose: Purpose, choice: Choice | None) -> bool:
        """Whether a reset for `purpose` makes the env a candidate anew."""
        known = self.candidate.purpose
        if self.candidate.is_released:
            if choice is None or choice is not self._choice:
                return True
            return choice.has_turn(known, self._sites_steps)
        if self.succession is None:
            return (purpose.role is Role.CHECK) != (known.role is Role.CHECK)
        return purpose.role > max(known.role, Role.EVALUATION)

    def before_reset(self, purpose: Purpose, choice: Choice | None) -> None:
        if self._choice is None:
            self.candidate.set_purpose(purpose)
        else:
            self._note_use(purpose)
        self._is_at_reset = True
        self._sites_steps = choice.steps_at(self.candidate.purpose) if choice else None

    def before_step(self, env: Env, choice: Choice) -> bool:
        """Returns whether to be called at the next step too."""
        candidate, is_at_reset, self._is_at_reset = self.candidate, self._is_at_reset, False
        if choice is not self._choice:
            self._ask_for_turn(env, choice, is_at_reset)
        elif self.is_borrowed:
            self._note_use(self.purpose_now(env))
            if is_at_reset:
                candidate.begin()
        elif is_at_reset and candidate.recorder and has_recorder(candidate.recorder.adapter.env):
            candidate.survey(env)
        if self.is_borrowed or candidate.is_released or self.succession is None:
            return self.is_borrowed
        if choice.is_training_after_all(self.succession):
            self._reader.distrust_running_functions()
            purpose = self._reader.purpose_of(env, candidate.api)
            if purpose.role > Role.EVALUATION:
                self.succession = choice.promote(self.succession, purpose)
        is_watched = choice.review(self.succession)
        if self.succession.is_filmed and candidate.attach(env):
            self.succession.pass_to(candidate)
            choice.announce(self.succession)
        return is_watched

    def _note_use(self, purpose: Purpose) -> None:
        candidate = self.candidate
        self.is_borrowed = purpose.role < min(candidate.purpose.role, Role.UNKNOWN)
        if not candidate.is_released:
            is_filmed = bool(self.succession and self.succession.is_filmed)
            candidate.counter.set_paused(self.is_borrowed)
            candidate.set_filmed(is_filmed and not self.is_borrowed)
            candidate.watch()

    def _ask_for_turn(self, env: Env, choice: Choice, is_at_reset: bool) -> None:
        candidate = self.candidate
        candidate.survey(env)
        if self._choice is None:  # the first step has to agree that it is an evaluation's
            purpose = self.purpose_now(env)
            if candidate.counter.is_evaluation:
                candidate.set_purpose(purpose)
            self._note_use(purpose)
            if self.is_borrowed:
                return
        self._choice, self.succession = choice, None
        if choice.has_turn(candidate.purpose, self._sites_steps):
            self.succession = choice.enter(candidate)
            if is_at_reset and not candidate.steps:
                candidate.begin()
        else:
            candidate.release()
