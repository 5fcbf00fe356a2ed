"""Drawn programs: no step is wrong unless a notice has said that it may be."""

import os
import random
from dataclasses import dataclass
from unittest import mock

import wandb
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.painted import PaintedEnv
from support.runs import finish, notices
from wandb_rlvideo import Clip, flush, monitor, record
from wandb_rlvideo._axis.axis import Axis
from wandb_rlvideo._steps.clock import Clock
from wandb_rlvideo._steps.counter import Role, StepCounter
from wandb_rlvideo._store.format import RunRef
from wandb_rlvideo._wandb.destination import Destination
from wandb_rlvideo._wandb.session import Session
from wandb_rlvideo._wandb.verdict import doubt_about, judge


@dataclass
class Program:
    start: int  # where it was resumed
    ranks: int
    envs: int  # that it steps in turn
    rhythm: str
    period: int
    evaluation: str
    reports: bool  # whether it logs its step after an evaluation
    phases: list  # each is some steps of training, and what follows them
    seed: int


def programs(most_phases, most_steps):
    phase = st.tuples(st.integers(1, most_steps), st.sampled_from(["", "evaluate", "rebuild"]))
    return st.builds(
        Program,
        start=st.sampled_from([0, 0, 120, 1_000_000]),
        ranks=st.sampled_from([1, 1, 2]),
        envs=st.sampled_from([1, 1, 3]),
        rhythm=st.sampled_from(["never", "episodes", "period", "random"]),
        period=st.integers(1, 12),
        evaluation=st.sampled_from(["eval", "unnamed"]),
        reports=st.booleans(),
        phases=st.lists(phase, min_size=1, max_size=most_phases),
        seed=st.integers(0, 99),
    )


@mock.patch.dict(os.environ)
def run_program(program, make, log, note_end):
    """`make(key)` returns an env. `note_end(env, step)` is told of each filmed episode's end."""
    os.environ["WORLD_SIZE"] = str(program.ranks)  # as torchrun does
    rng, step, rounds = random.Random(program.seed), program.start, 0

    def build():
        envs = [make("videos" if n == 0 else None) for n in range(program.envs)]
        for env in envs:
            env.reset()
        return envs

    envs, evaluation = build(), make(program.evaluation)
    for steps, then in program.phases:
        for _ in range(steps):
            step, rounds, has_ended = step + program.ranks * program.envs, rounds + 1, False
            for env in envs:
                if env.step(0)[2]:
                    has_ended = True
                    if env is envs[0]:
                        note_end(env, step)
                    env.reset()
            is_due = {
                "episodes": has_ended,
                "period": rounds % program.period == 0,
                "random": rng.random() < 1 / program.period,
            }
            if is_due.get(program.rhythm):
                log({"loss": 0, "global_step": step})
        if then == "evaluate":
            evaluation.reset()
            while not evaluation.step(0)[2]:
                pass
            note_end(evaluation, step)
            if program.reports and program.rhythm != "never":
                log({"score": 0, "global_step": step})
        elif then == "rebuild":
            for env in envs:
                env.close()
            envs = build()


def lengths(key):
    return [3, 5, 4] if key in ("videos", None) else [7]


@settings(max_examples=12)
@given(program=programs(most_phases=4, most_steps=14), waits=st.booleans())
def test_no_wrong_step_reaches_a_run_without_a_notice(tmp_path_factory, capsys, program, waits):
    options = {"resume": "must", "id": "again"} if program.start else {}
    run, truth = wandb.init(dir=tmp_path_factory.mktemp("run"), **options), []

    def make(key):
        env = PaintedEnv(lengths(key))
        return record(env, key=key, every_episodes=1, scale=1) if key else env

    def log(row):
        if waits:
            flush()
        run.log(row)

    with monitor():
        run_program(program, make, log, lambda env, step: truth.append(step))
        history = finish(run)
    clips = [clip for key in ("videos", program.evaluation) for clip in history.clips(key)]
    steps = sorted(clip["global_step"] for clip in clips if "episode_return" in clip.values)
    said = [line for line in notices(capsys.readouterr().err) if "history row" not in line]
    said = [line for line in said if "step=" in line]
    assert len(said) <= 1
    assert said or steps == truth


class CountedEnv(PaintedEnv):
    """Counts as a recorded env does, and films nothing, so that many programs can be tried."""

    def __init__(self, key, destination):
        super().__init__(lengths(key))
        self.clock, self.moment = Clock(lambda: destination), None
        self.clock.counter = StepCounter(env=self)
        self.clock.counter.mark(evaluation=key == "eval", role=Role(key))

    def reset(self):
        self.clock.now()
        return super().reset()

    def step(self, action):
        self.clock.counter.advance(1)
        self.moment = self.clock.now()
        return super().step(action)

    def close(self):
        self.clock.counter.set_closed(True)


# Between its first two rows, the sum of its two envs rises as twice the one that trains does.
EVALUATES_AS_LONG_AS_IT_TRAINS = Program(
    120, 2, 1, "random", 5, "unnamed", True, [(n, "evaluate") for n in (12, 23, 16)], 64
)
# One row can't tell which of several envs train.
LOGS_ONCE = Program(0, 2, 1, "random", 8, "unnamed", True, [(2, "evaluate"), (21, "")], 61)
RESUMES_AND_LOGS_ONCE = Program(120, 1, 3, "random", 8, "eval", False, [(4, "")], 90)


@settings(max_examples=600)
@example(program=EVALUATES_AS_LONG_AS_IT_TRAINS, waits=True)
@example(program=LOGS_ONCE, waits=True)
@example(program=RESUMES_AND_LOGS_ONCE, waits=True)
@given(program=programs(most_phases=6, most_steps=25), waits=st.booleans())
def test_no_wrong_step_is_settled_without_a_doubt(program, waits):
    axis = Axis(is_resumed=program.start > 0)
    destination = Destination(own_session=Session(RunRef("run"), axis=axis))
    truth, spans, taken = [], [], []

    def verdict(span):
        return judge(axis, Clip(path=None, key="videos"), span)

    def log(row):
        axis.hear("global_step", row["global_step"], frozenset(row))
        if waits and spans[len(taken) :] and verdict(spans[len(taken)]).firmness:
            taken.append(verdict(spans[len(taken)]))

    def note_end(env, step):
        truth.append(step)
        spans.append(env.moment.span())

    run_program(program, lambda key: CountedEnv(key, destination), log, note_end)
    taken += map(verdict, spans[len(taken) :])
    doubts = [doubt_about(axis, s, t, verdict(s), True) for s, t in zip(spans, taken, strict=True)]
    assert any(doubts) or [each.clip.global_step for each in taken] == truth


@settings(max_examples=300)
@given(
    events=st.lists(
        st.one_of(
            st.tuples(st.just("count"), st.integers(0, 3), st.integers(1, 30)),
            st.tuples(st.just("log"), st.integers(0, 50), st.sampled_from(["loss", "eval"])),
            st.tuples(st.just("clip"), st.integers(0, 3), st.none()),
        ),
        max_size=30,
    )
)
def test_whatever_the_counts_a_step_lies_between_the_logged_values_around_it(events):
    axis, value, values, clips = Axis(), 0, [], []
    for kind, first, second in events:
        if kind == "count":
            axis.slots.counts[first] += second
        elif kind == "log":
            values.append(value := value + first)
            axis.hear("global_step", value, frozenset([second]))
        else:
            clips.append((axis.position(first, None, None), len(values)))
        assert (axis.now(None) or (0,))[0] >= value
    for position, heard in clips if values else ():
        low, high = [0, *values][heard], [*values, float("inf")][heard]
        assert low <= axis.estimate(position).step <= high
