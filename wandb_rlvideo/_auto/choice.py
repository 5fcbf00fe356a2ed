"""Which of a run's envs is the one that trains."""

from __future__ import annotations

import time

from .._process import process
from .._steps.counter import SEVERAL_ENVS, StepCounter
from .._steps.ranks import number_of_ranks
from .._wandb.destination import Destination
from .._wandb.session import Session
from . import notices
from .candidate import Candidate
from .purpose import Purpose, Role
from .succession import Succession

TRIAL_SECONDS = 60
STEPS_OF_A_GLANCE = 10  # a script may step an env a few times just to see what it returns
_MOST_AT_ONE_SITE = 3


class Choice:
    """An unnamed evaluation may come first, so the first envs are all filmed, and on trial.

    The trial ends when a framework or the logged step shows which one trains. Failing that, after
    a minute or at the run's end, it is the one that has taken the most steps.
    """

    def __init__(self, destination: Destination) -> None:
        self.session, self._destination = destination.session(), destination
        self.is_idle_rank = is_idle_rank(self.session)
        self._by_site: dict[Purpose, list[Succession]] = {}
        self._contenders: list[Succession] = []
        self._winner: Succession | None = None
        self._trial_ends = 0.0
        self._early_evaluation: tuple[Succession, StepCounter] | None = None  # before any other env

    @property
    def leader(self) -> Succession | None:
        """The one that trains, by what is known so far."""
        return self._winner or max(self._contenders, key=lambda each: each.steps, default=None)

    def successions(self) -> list[Succession]:
        return [each for site in self._by_site.values() for each in site]

    def steps_at(self, purpose: Purpose) -> int:
        return sum(each.steps for each in self._by_site.get(purpose, ()))

    def may_film(self, purpose: Purpose) -> bool:
        """Whether a new env with this purpose stands a chance of being filmed from its start."""
        has_place = any(each.is_filmed for each in self._by_site.get(purpose, ()))
        return has_place or purpose.role is not Role.UNKNOWN or not self._winner

    def has_turn(self, purpose: Purpose, steps_at_reset: int | None) -> bool:
        """An env that is stepped side by side with one from its own site has none."""
        site = self._by_site.get(purpose, [])
        if not site or any(each.current.is_gone for each in site):
            return True
        has_room = purpose.role is not Role.UNKNOWN or len(site) < _MOST_AT_ONE_SITE
        return has_room and self.steps_at(purpose) == steps_at_reset

    def enter(self, candidate: Candidate) -> Succession:
        """For an env that has a turn, as it is about to take a step."""
        role, site = candidate.purpose.role, self._by_site.setdefault(candidate.purpose, [])
        # Two envs that both live on may be used in turn, one of them to evaluate.
        vacant = [each for each in site if each.current.is_gone or role is not Role.UNKNOWN]
        if vacant:
            succession = max(vacant, key=lambda each: each.is_filmed)
            succession.pass_to(candidate)
            return succession
        site.append(succession := Succession(candidate, self.session.axis.heard))
        if not self._contenders:
            self._trial_ends = time.monotonic() + TRIAL_SECONDS
            self._stop_waiting()
        if role is Role.EVALUATION:
            is_early = not (self._contenders or self.session.is_in_worker or self.is_idle_rank)
            (self._await_training if is_early else self._film)(succession)
            return succession
        self._contenders.append(succession)
        # A worker may be ended at any moment, so it can't wait.
        if role is Role.TRAINING or (self.session.is_in_worker and not self._winner):
            self._choose(succession)
        elif self._winner or self.is_idle_rank:
            self._set_aside(succession)
        return succession

    def is_training_after_all(self, stepping: Succession) -> bool:
        """For the first evaluation, whose name may be like `evaluate_hyperparameters`."""
        return self._early_evaluation is not None and self._moves_the_step(stepping)

    def promote(self, evaluation: Succession, purpose: Purpose) -> Succession:
        """The clips that it has so far stay under the key for evaluation."""
        self._stop_waiting()
        del self._by_site[Purpose(Role.EVALUATION)]
        evaluation.current.promote(purpose)
        self._choose(succession := self.enter(evaluation.current))
        return succession

    def review(self, stepping: Succession) -> bool:
        """Call before a step. Returns False once there is no more to learn from its steps."""
        winner, is_late = self._winner, time.monotonic() > self._trial_ends
        if stepping.current.purpose.role is Role.EVALUATION:
            if self._early_evaluation and is_late:
                self.decide()
            return self._early_evaluation is not None
        if stepping is winner:
            return False
        if winner is None:
            if is_late or self._moves_the_step(stepping):
                self.decide()
        elif self._outdoes(stepping, winner):
            notices.mention_new_winner(stepping.current)
            self._choose(stepping)
        elif winner.is_filmed and stepping.steps > STEPS_OF_A_GLANCE:
            notices.mention_unfilmed(stepping.current)
        return True

    def decide(self) -> None:
        if self._early_evaluation:
            self._stop_waiting()
            self.session.axis.doubt_count("only an evaluation env has been stepped")
        if self._contenders and not self._winner:
            winner = max(self._contenders, key=lambda e: (self._moves_the_step(e), e.steps))
            self._choose(winner)
            is_guess = winner.is_filmed and not self._moves_the_step(winner)
            for loser in self._contenders:
                if is_guess and loser is not winner and loser.steps > STEPS_OF_A_GLANCE:
                    notices.mention_unfilmed(loser.current)

    def announce(self, succession: Succession) -> None:
        """Unless it is on trial."""
        if not succession.is_on_trial:
            notices.announce(succession.current, self.session)

    def _outdoes(self, challenger: Succession, winner: Succession) -> bool:
        """The logged step may show a better one. Steps count only against a guess that has gone."""
        if self._moves_the_step(challenger):
            return not self._moves_the_step(winner, since=challenger)
        is_guess = winner.current.purpose.role is Role.UNKNOWN and winner.current.is_gone
        return is_guess and challenger.steps > winner.steps and not self.session.axis.now(None)

    def _moves_the_step(self, succession: Succession, since: Succession | None = None) -> bool:
        slots = (since or succession).moving_slots(self.session.axis, self._destination.step_name)
        return succession.current.counter.slot in slots

    def _await_training(self, evaluation: Succession) -> None:
        """It is on trial too, and has step 0, which is that of a counter that nothing advances."""
        self._early_evaluation = evaluation, (counter := StepCounter())
        counter.join(self.session, self._destination)

    def _stop_waiting(self) -> None:
        if self._early_evaluation:
            (evaluation, counter), self._early_evaluation = self._early_evaluation, None
            counter.leave()
            self._film(evaluation)

    def _choose(self, winner: Succession) -> None:
        earlier, self._winner = self._winner, winner
        for other in self._contenders:
            if other is not winner:
                self._set_aside(other)
        if earlier:
            earlier.current.watch()
        self._film(winner)

    def _set_aside(self, loser: Succession) -> None:
        """Beside the env that a framework trains on, its steps can't be those of training."""
        loser.reject()
        winner, counter = self._winner and self._winner.current, loser.current.counter
        if winner and winner.purpose.role is Role.TRAINING and counter is not winner.counter:
            counter.mark(evaluation=True)
            self.session.axis.drop_doubt(SEVERAL_ENVS)

    def _film(self, succession: Succession) -> None:
        role = succession.current.purpose.role
        is_known = role is Role.TRAINING and not self.session.is_in_worker
        if self.is_idle_rank or not (claim(role, self.session) or is_known):
            succession.reject()
        else:
            succession.accept()
            self.announce(succession)


def is_idle_rank(session: Session) -> bool:
    return session.reference is None and number_of_ranks() > 1


def claim(role: Role, session: Session) -> bool:
    """Of a run's processes, only one films training, and one evaluation."""
    channel = process.parent_channel if session.logged_elsewhere else process.own_channel
    return channel is None or channel.claim("evaluation" if role is Role.EVALUATION else "training")
