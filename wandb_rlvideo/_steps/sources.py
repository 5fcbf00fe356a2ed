"""The sources of the global step. `clock.SOURCES` puts them in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._messages import guard, say_once
from .._process import process
from .._wandb.destination import Destination
from .._wandb.session import Session
from .counter import StepCounter, training_counter

Answer = tuple[int | None, str | None]  # the step, and `Clip.step_source`


class Question(NamedTuple):
    """What is known of the recorder that asks for the step."""

    destination: Destination
    session: Session
    framework: Callable[[], Answer] | None
    counter: StepCounter | None


StepSource = Callable[[Question], Answer | None]  # None leaves the question to the next source


def parent_process(question: Question) -> Answer | None:
    channel = process.parent_channel
    return channel.step() if channel and question.session.logged_elsewhere else None


def step_function(question: Question) -> Answer | None:
    if question.destination.step is None:
        return None
    with guard("the step= function"):
        return int(question.destination.step()), "step"
    return None, None


def framework(question: Question) -> Answer | None:
    return question.framework() if question.framework else None


def count(question: Question) -> Answer | None:
    if question.counter:
        question.counter.join(question.session)
    counter = training_counter(question.session)
    if counter and counter.is_evaluation and counter.steps:
        say_once(
            "own count",
            "evaluation clips carry their own env's step count, as no training env is known. "
            "Call monitor(), which counts every env, or pass step=.",
        )
    return (counter.steps, counter.source) if counter else None
