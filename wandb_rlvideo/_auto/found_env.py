"""An env's place among a run's envs, which its first step settles and its resets may change."""

from __future__ import annotations

from collections.abc import Collection
from types import CodeType

from .._envs.layers import Env
from .candidate import Candidate
from .choice import Choice
from .inspection import has_recorder
from .purpose import Purpose, Role, purpose_of
from .succession import Succession


class FoundEnv:
    def __init__(self, candidate: Candidate, neutral: Collection[CodeType]) -> None:
        self.candidate = candidate
        self.succession: Succession | None = None  # from its first step on
        self.is_borrowed = False  # whether it trains, but is being evaluated on or checked just now
        self._neutral = neutral
        self._choice: Choice | None = None  # that has its succession
        self._steps_at_reset: int | None = None  # of that succession, at this env's last reset

    def purpose_now(self, env: Env) -> Purpose:
        if self.candidate.has_own_recorder and self.candidate.counter.is_evaluation:
            return Purpose(Role.EVALUATION)  # as that recorder's key or folder may say
        return purpose_of(env, self.candidate.api, self._neutral)

    def is_outdated(self, purpose: Purpose, choice: Choice | None) -> bool:
        """Whether a reset for `purpose` makes the env a candidate anew."""
        role, succession = self.candidate.purpose.role, self.succession
        if self.candidate.is_released:
            return succession is None or choice is not self._choice or self._has_turn(succession)
        if succession is None or purpose.role is Role.TRAINING:
            return purpose.role is not role
        return role is Role.EVALUATION and purpose.role is Role.UNKNOWN

    def before_reset(self, purpose: Purpose, choice: Choice | None) -> None:
        if self.succession:
            self._note_use(self.succession, purpose)
        else:
            self.candidate.set_purpose(purpose)
        succession = self.succession or (choice and choice.succession_of(self.candidate))
        self._steps_at_reset = succession.steps if succession else None

    def before_step(self, env: Env, choice: Choice) -> bool:
        """Returns whether to be called at the next step too."""
        candidate, succession = self.candidate, self.succession
        if succession is None and self._is_evaluating_first(env):
            return True
        if succession is None or choice is not self._choice:
            succession = self._take_place(env, choice)
        elif self.is_borrowed:
            self._note_use(succession, self.purpose_now(env))
            if candidate.recorder and succession.steps == self._steps_at_reset:
                candidate.recorder.begin()
        elif candidate.recorder and has_recorder(candidate.recorder.adapter.env):
            candidate.survey(env)
        return self.is_borrowed or (not candidate.is_released and choice.review(succession))

    def _has_turn(self, succession: Succession) -> bool:
        """Whether the env that is filmed in its place has stood still since our last reset."""
        return succession.current.is_gone or succession.steps == self._steps_at_reset

    def _is_evaluating_first(self, env: Env) -> bool:
        """Whether an env that was reset as if to train takes its first steps in an evaluation."""
        candidate = self.candidate
        role = purpose_of(env, candidate.api, self._neutral).role
        self.is_borrowed = role <= Role.EVALUATION < candidate.purpose.role
        candidate.counter.set_paused(self.is_borrowed)
        return self.is_borrowed

    def _note_use(self, succession: Succession, purpose: Purpose) -> None:
        candidate = self.candidate
        self.is_borrowed = purpose.role < min(candidate.purpose.role, Role.UNKNOWN)
        if not candidate.is_released:
            candidate.counter.set_paused(self.is_borrowed)
            candidate.set_filmed(succession.is_filmed and not self.is_borrowed)
            candidate.watch()

    def _take_place(self, env: Env, choice: Choice) -> Succession:
        candidate = self.candidate
        candidate.survey(env)
        if candidate.has_own_recorder and candidate.counter.is_evaluation:
            candidate.set_purpose(Purpose(Role.EVALUATION))
        succession = choice.succession_of(candidate)
        if succession and not self._has_turn(succession):
            candidate.release()
        else:
            if not choice.is_idle_rank:
                candidate.attach(env)
            if succession:
                succession.pass_to(candidate)
            else:
                succession = choice.enter(candidate)
            if candidate.recorder and not candidate.steps:
                candidate.recorder.begin()
        self._choice, self.succession = choice, succession
        return succession
