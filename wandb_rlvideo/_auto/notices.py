"""What we say of the envs that we have found."""

from __future__ import annotations

import os

from .._messages import say, say_once
from .._wandb.session import Session
from .candidate import Candidate
from .purpose import Role


def announce(candidate: Candidate, session: Session) -> None:
    is_evaluation = candidate.purpose.role is Role.EVALUATION
    env = f"the {'evaluation' if is_evaluation else 'training'} env, {candidate.name},"
    if candidate.recorder:
        text = f'filming {env} {candidate.recorder.how}, under "{candidate.key}".'
    elif candidate.has_own_recorder:
        text = f"{env} has a recorder of its own, and gets no second one."
    elif candidate.why_not:
        text = f"{env} can't be filmed: {candidate.why_not}."
        session.account.explain(text.removesuffix("."), overrule=not is_evaluation)
    else:
        return  # it is about to get its recorder
    say_once(text, text)


def mention_unfilmed(candidate: Candidate) -> None:
    if not candidate.has_own_recorder:
        say_once(
            "unfilmed env",
            f"another env, {_describe(candidate)}, is not filmed, since it doesn't seem to be the "
            "one that trains. To film it, wrap it in record(env, key=...).",
        )


def mention_new_winner(candidate: Candidate) -> None:
    say(f"from here on, {_describe(candidate)}, is taken for the training env.")


def _describe(candidate: Candidate) -> str:
    site = sorted(candidate.purpose.site, key=lambda place: "site-packages" in place[0])
    where = f"at {os.path.basename(site[0][0])}:{site[0][1]}" if site else "by its trainer"
    return f"{candidate.name}, which is reset {where}"
