"""The step of TensorBoard's scalars, and a step that is a tensor."""

import pytest
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

from support.painted import PaintedEnv, play
from support.runs import command, history, script, stored, write_script
from support.steps import Script, filmed, outcome

MILLION = 1_000_000


@pytest.fixture
def writer():
    with SummaryWriter("runs") as writer:
        yield writer


@pytest.mark.parametrize(("start", "rate"), [(0, 1), (MILLION, 1), (0, 2), (MILLION, 2)])
def test_tags_with_clocks_of_their_own(run, writer, start, rate, capsys):
    script_ = Script(start, rate, every=5)

    def log(step):
        writer.add_scalar("length by episode", 10, step // (10 * rate))
        writer.add_scalar("reward within the episode", 1, script_.taken % 10)
        writer.add_scalar("no step", 1)
        wandb.log({"a row with no step": 1})
        if script_.taken % 25 == 0:
            writer.add_scalar("loss", 0.5, step)

    script_.log, env = log, filmed()
    writer.add_scalar("parameters", 1e6, 0)
    writer.add_text("config", "text")
    script_.train(env, 6)
    steps, said = outcome(capsys)
    assert steps == [start + 10 * rate * n for n in range(1, 7)]
    assert not any("step=" in notice for notice in said)
    assert {clip.step_source for clip in stored()} == {"tensorboard"}


def test_an_evaluation_takes_the_nearest_of_the_tags_that_share_a_clock(run, writer, capsys):
    script_ = Script(every=20, log=lambda step: writer.add_scalar("loss", 1, step))
    training, evaluation = PaintedEnv([10]), filmed()
    for _ in range(3):
        script_.train(training, 3)
        play(evaluation)
        writer.add_scalars("score", {"mean": 1}, script_.step)
    assert outcome(capsys) == ([30, 60, 90], [])


def test_the_index_of_a_final_evaluation_is_no_step(run, writer, capsys):
    play(filmed(), 2)
    for index in range(3):
        writer.add_scalar("eval/episodic_return", 1, index)
    assert outcome(capsys) == ([10, 20], [])


@pytest.mark.parametrize(("name", "expected"), [("global_step", 510), ("charts/frames", 2040)])
def test_a_named_metric(run, writer, name, expected, capsys):
    env = filmed(step=name)
    Script(500, log=lambda step: writer.add_scalar("charts/frames", 4 * step, step)).train(env)
    assert outcome(capsys) == ([expected], [])


def test_curves_by_episode_leave_the_step_and_the_schedule_to_the_count(run, writer, capsys):
    env = filmed(every_episodes=None, every_steps=30)
    Script(log=lambda step: writer.add_scalar("return", 1, step // 10)).train(env, 8)
    assert outcome(capsys) == ([10, 40, 70], [])


def test_updates_that_begin_late_are_no_step_either(run, writer, capsys):
    def log(step):
        if step > 50:
            writer.add_scalar("loss", 1, step - 51)
        if step % 20 == 0:
            writer.add_scalar("reward", 1, step // 20 - 1)

    Script(every=1, log=log).train(filmed(20), 5)
    assert outcome(capsys) == ([20, 40, 60, 80, 100], [])


def test_with_no_run(writer):
    Script(MILLION, log=lambda step: writer.add_scalar("loss", 1, step)).train(filmed(), 2)
    assert [clip.global_step for clip in stored()] == [MILLION + 10, MILLION + 20]


def test_resumed_as_cleanrl_logs():
    result = script("""
        from torch.utils.tensorboard import SummaryWriter
        wandb_rlvideo.monitor()
        wandb.init(sync_tensorboard=True)
        writer = SummaryWriter("runs/a")
        env = gym.wrappers.RecordVideo(made(lengths=[10]), "videos")
        for step in (1_000_010, 1_000_020):
            play(env)
            wandb_rlvideo.flush()
            writer.add_scalar("charts/episodic_return", 20, step)
        writer.close()
    """)
    assert history().numbers() == [(1_000_010, 0, 20, 10), (1_000_020, 1, 20, 10)]
    assert "Steps are from TensorBoard." in result.stderr


def test_a_tensor_is_read_no_more_often_than_without_us(run, writer, monkeypatch, capsys):
    reads = []
    for name in ("item", "__int__", "__index__", "__float__", "cpu", "numpy"):
        method = getattr(torch.Tensor, name)
        counting = lambda *args, method=method: reads.append(1) or method(*args)  # noqa: E731
        monkeypatch.setattr(torch.Tensor, name, counting)
    step, env = torch.tensor(MILLION), filmed()

    def log(_):
        step.add_(1)
        wandb.log({"global_step": step})
        writer.add_scalar("loss", 1, step)

    Script(every=1, log=log).train(env, 2)
    assert len(reads) == 2 * 20  # each library needs the number once
    assert outcome(capsys) == ([MILLION + 10, MILLION + 20], [])


def test_a_run_that_project_starts_gets_the_scalars_and_their_step():
    name = write_script("""
        from torch.utils.tensorboard import SummaryWriter
        writer, env = SummaryWriter("runs"), made(lengths=[5])
        for step in 1020, 1040, 1060:
            play(env)
            writer.add_scalar("loss", 1 / 4, step)
            writer.add_scalar("new", step, step, new_style=True)
        writer.add_scalars("q/mean", {"a": 1, "b": 2}, 1060), writer.add_scalar("no step", 3)
        SummaryWriter("runs/val").add_scalar("loss", 50, 1060)
        for step in range(1061, 20_000):
            writer.add_scalar("often", step, step)
    """)
    command("run", "--record", "--project", "p", name, fresh=True)

    def points(name):
        return [(row["global_step"], row[name]) for row in history().rows if name in row]

    assert points("loss") == [(1020, 0.25), (1040, 0.25), (1060, 0.25)]
    others = [points(name) for name in ("q/mean/a", "q/mean/b", "val/loss", "no step")]
    assert others == [[(1060, 1)], [(1060, 2)], [(1060, 50)], [(0, 3)]]
    assert points("new") == [(1020, 1020), (1040, 1040), (1060, 1060)]
    assert points("episode/return") == [(1020, 10), (1040, 10), (1060, 10)]
    assert history().numbers() == [(1020, 0, 10, 5)]
    assert 1000 < len(points("often")) < 2000
    assert points("often")[-1] == (19_999, 19_999)
