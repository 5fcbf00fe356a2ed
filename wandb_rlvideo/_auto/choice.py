"""Which of a run's envs is the one that trains."""

from __future__ import annotations

import os
import time

from .._messages import say_once
from .._process import process
from .._steps.counter import StepCounter
from .._steps.ranks import number_of_ranks
from .._wandb.session import Session
from .candidate import Candidate
from .purpose import Role, Site
from .succession import Succession

TRIAL_SECONDS = 60


class Choice:
    """An unnamed evaluation may come first, so the first envs are all filmed, and on trial.

    The trial ends when a framework or the logged step shows which one trains. Failing that, after
    a minute or at the run's end, it is the one that has taken the most steps.
    """

    def __init__(self, session: Session, step_name: str | None) -> None:
        self.session, self._step_name = session, step_name
        self.is_idle_rank = is_idle_rank(session)
        self._by_site: dict[tuple[Role, Site], Succession] = {}
        self._contenders: list[Succession] = []
        self._winner: Succession | None = None
        self._is_decided = False
        self._trial_ends, self._heard = 0.0, -1
        self._untrained: StepCounter | None = None  # gives step 0 to an evaluation that is first

    @property
    def leader(self) -> Succession | None:
        """The one that trains, by what is known so far."""
        return self._winner or max(self._contenders, key=lambda each: each.steps, default=None)

    def successions(self) -> list[Succession]:
        return list(self._by_site.values())

    def succession_of(self, candidate: Candidate) -> Succession | None:
        return self._by_site.get(candidate.purpose)

    def enter(self, candidate: Candidate) -> Succession:
        """For the first env of its site, as it is about to take a step."""
        role = candidate.purpose.role
        succession = Succession(candidate, self.session.axis.heard)
        self._by_site[candidate.purpose] = succession
        if not self._contenders:
            self._trial_ends = time.monotonic() + TRIAL_SECONDS
            self._await_training(candidate if role is Role.EVALUATION else None)
        if role is Role.EVALUATION:
            self._film(succession)
            return succession
        self._contenders.append(succession)
        # A worker may be ended at any moment, so it can't wait.
        if role is Role.TRAINING or (self.session.is_in_worker and not self._is_decided):
            self._choose(succession)
        elif self._is_decided or self.is_idle_rank:
            self._set_aside(succession)
        return succession

    def review(self, stepping: Succession) -> bool:
        """Call before a step. Returns False once there is no more to learn from its steps."""
        if stepping.current.purpose.role is Role.EVALUATION:
            if self._untrained and time.monotonic() > self._trial_ends:
                self.decide()
            return self._untrained is not None
        if stepping is self._winner:
            return False
        winner = self._winner
        if self._heard != self.session.axis.heard:
            self._heard = self.session.axis.heard
            if self._moves_the_step(stepping) and not (winner and self._moves_the_step(winner)):
                self._choose(stepping)
        if not self._is_decided:
            if time.monotonic() > self._trial_ends:
                self.decide()
        elif winner and winner.current.is_gone and stepping.steps > winner.steps:
            self._choose(stepping)
        elif winner and winner is self._winner and winner.is_filmed:
            _mention_unfilmed(stepping.current)
        return True

    def decide(self) -> None:
        if self._untrained:
            self._await_training(None)
            self.session.axis.doubt_count("only an evaluation env has been stepped")
        if not self._is_decided and self._contenders:
            self._choose(
                max(self._contenders, key=lambda each: (self._moves_the_step(each), each.steps))
            )

    def _await_training(self, evaluation: Candidate | None) -> None:
        if self._untrained:
            self._untrained.leave()
        self._untrained = StepCounter() if evaluation else None
        if self._untrained and evaluation:
            self._untrained.join(self.session, evaluation.options)

    def _moves_the_step(self, succession: Succession) -> bool:
        slots = self.session.axis.moving_slots(self._step_name, since=succession.heard)
        return succession.current.counter.slot in slots

    def _choose(self, winner: Succession) -> None:
        earlier, self._winner, self._is_decided = self._winner, winner, True
        for other in self._contenders:
            if other is not winner:
                self._set_aside(other)
        if earlier:
            earlier.current.watch()
        self._film(winner)

    def _set_aside(self, loser: Succession) -> None:
        """Beside the env that a framework trains on, its steps can't be those of training."""
        loser.reject()
        is_sure = self._winner and self._winner.current.purpose.role is Role.TRAINING
        loser.current.counter.mark(evaluation=bool(is_sure))

    def _film(self, succession: Succession) -> None:
        candidate = succession.current
        is_known = candidate.purpose.role is Role.TRAINING and not self.session.is_in_worker
        if self.is_idle_rank or not (claim(candidate.purpose.role, self.session) or is_known):
            succession.reject()
        else:
            succession.accept()
            announce(candidate, self.session)


def is_idle_rank(session: Session) -> bool:
    return session.reference is None and number_of_ranks() > 1


def claim(role: Role, session: Session) -> bool:
    """Of a run's processes, only one films training, and one evaluation."""
    channel = process.parent_channel if session.logged_elsewhere else process.own_channel
    return channel is None or channel.claim("evaluation" if role is Role.EVALUATION else "training")


def announce(candidate: Candidate, session: Session) -> None:
    is_evaluation = candidate.purpose.role is Role.EVALUATION
    env = f"the {'evaluation' if is_evaluation else 'training'} env, {candidate.name},"
    if candidate.recorder:
        text = f'filming {env} {candidate.recorder.how}, under "{candidate.options.key}".'
    elif candidate.has_own_recorder:
        text = f"{env} has a recorder of its own, and gets no second one."
    else:
        text = f"{env} can't be filmed: {candidate.why_not}."
        session.account.explain(text.removesuffix("."), overrule=not is_evaluation)
    say_once(text, text)


def _mention_unfilmed(candidate: Candidate) -> None:
    if candidate.recorder and "unfilmed env" not in process.said:
        site = sorted(candidate.purpose.site, key=lambda place: "site-packages" in place[0])
        file, line = site[0] if site else ("?", 0)
        say_once(
            "unfilmed env",
            f"another env, {candidate.name}, reset at {os.path.basename(file)}:{line}, is not "
            "filmed, since it doesn't seem to be the one that trains. To film it, wrap it in "
            "record(env, key=...).",
        )
