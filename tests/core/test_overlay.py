import threading

import gymnasium as gym
import numpy as np
import pytest

from support.painted import PaintedEnv, decode, made, play, psnr, read_stamp, whole_episode
from support.runs import stored
from wandb_rlvideo import record
from wandb_rlvideo._video.overlay import Strip


def expected_strip(labels):
    picture = np.zeros((256, 0, 3), np.uint8)
    return Strip(256, labels).attach(picture, labels)


def facts(step, score="4.5", reward="1.5"):
    values = (f"{1000 + step:,}", "1", str(step), reward, score)
    return list(zip(("global step", "episode", "step", "reward", "return"), values, strict=True))


def second_episode(overlay):
    base = PaintedEnv(reward=1.5)
    play(record(base, overlay=overlay, every_episodes=1, step=lambda: 1000 + base.steps), 2)
    return decode(stored()[1].path)


def likest(strip, candidates):
    return max(candidates, key=lambda labels: psnr(strip, expected_strip(labels)))


def test_the_strip_is_beside_the_picture_and_tells_each_frames_numbers():
    frames = second_episode(True)
    assert [read_stamp(frame[:, :256]) for frame in frames] == whole_episode(1, 5)
    candidates = [facts(2), facts(3), facts(3, "3"), facts(3, reward="4.5"), facts(4, "6")]
    assert likest(frames[3][:, 256:], candidates) == facts(3)
    assert psnr(frames[3][:, 256:], expected_strip(facts(3))) > 30


@pytest.mark.parametrize(
    ("overlay", "lines"),
    [
        (lambda obs: {"value": obs[1] / 2}, [("value", "1.5")]),
        (lambda obs: f"at {obs[1]:.0f}\n<b>%{{x}}", [("at 3", ""), ("<b>%{x}", "")]),
        (lambda obs: ["one", "two"], [("one", ""), ("two", "")]),
    ],
)
def test_a_function_adds_lines(overlay, lines):
    candidates = [facts(3), facts(3) + lines, facts(3) + lines[:-1] + [("other", "2")]]
    assert likest(second_episode(overlay)[3][:, 256:], candidates) == facts(3) + lines


def test_the_drawing_is_off_the_training_thread_and_the_function_on_it(monkeypatch):
    drawn_on, called_on, attach = set(), set(), Strip.attach
    monkeypatch.setattr(
        Strip, "attach", lambda *a: drawn_on.add(threading.get_ident()) or attach(*a)
    )
    second_episode(lambda observation: called_on.add(threading.get_ident()))
    assert called_on == {threading.get_ident()}
    assert drawn_on
    assert drawn_on.isdisjoint(called_on)


def test_steps_that_a_reset_takes_give_the_first_frame_no_false_reward(monkeypatch):
    class NoOps(gym.Wrapper):
        def reset(self, **kwargs):
            self.env.reset(**kwargs)
            return [self.env.step(0) for _ in range(2)][-1][0], {}

    shown, attach = [], Strip.attach
    monkeypatch.setattr(Strip, "attach", lambda *a: shown.append(dict(a[2])) or attach(*a))
    play(record(NoOps(made(lengths=[6], reward=10)), overlay=True, episodes=2), 2)
    assert len(stored()) == 1
    assert [labels["reward"] for labels in shown] == ["-", "10", "10", "10", "10"] * 2
