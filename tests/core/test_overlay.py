import math
import threading

import gymnasium as gym
import numpy as np
import pytest

from support.painted import Chore, PaintedEnv, Skip, decode, made, paint, play, psnr, read_stamp
from support.runs import notices, stored
from wandb_rlvideo import Recorder, record
from wandb_rlvideo._video import text
from wandb_rlvideo._video.overlay import Readout, Strip

TOP, LINE = 4, 20  # in pixels, beside a painted frame


def strip_with(lines):
    """Its lines of text, without the plots beneath them."""
    picture, readout = np.zeros((256, 256, 3), np.uint8), Readout(lines, dict)
    return Strip(picture, [readout]).attach(picture, readout)[: TOP + LINE * len(lines), 256:]


def facts(step, score="4.5"):
    values = (f"{1000 + step:,}", "1", str(step), score)
    return list(zip(("global step", "episode", "step", "return"), values, strict=True))


def second_episode(overlay):
    base = PaintedEnv(reward=1.5)
    play(record(base, overlay=overlay, every_episodes=1, step=lambda: 1000 + base.steps), 2)
    return decode(stored()[1].path)


def likeness(frame, lines):
    expected = strip_with(lines)
    return psnr(frame[: len(expected), 256:], expected)


@pytest.fixture
def drawn(monkeypatch):
    """Each frame's signals, as the strip gets them."""
    signals, attach = [], Strip.attach
    monkeypatch.setattr(Strip, "attach", lambda *a: signals.append(a[2].signals()) or attach(*a))
    return signals


def test_the_strip_is_beside_the_picture_and_tells_each_frames_numbers():
    frames = second_episode(True)
    assert [read_stamp(frame[:, :256]) for frame in frames] == [(0, 1, n) for n in range(6)]
    wrong = [facts(2), facts(3, "3"), facts(4, "6")]
    assert likeness(frames[3], facts(3)) > max(28, *(likeness(frames[3], each) for each in wrong))


@pytest.mark.parametrize(
    ("overlay", "lines"),
    [
        (lambda obs: {"value": obs[1] / 2}, [("value", "1.5")]),
        (lambda obs: {"π": obs[None] / 4}, [("π", "0.25 0.75")]),
        (lambda obs: f"at {obs[1]:.0f}\n<b>%{{x}}", [("at 3", ""), ("<b>%{x}", "")]),
        (lambda obs: ["one", obs], [("one", ""), ("1 3", "")]),
    ],
)
def test_a_function_adds_lines(overlay, lines):
    frame, other = second_episode(overlay)[3], [*lines[:-1], ("other", "2")]
    assert likeness(frame, facts(3) + lines) > max(28, likeness(frame, facts(3) + other))


def test_each_greek_letter_has_a_shape_of_its_own():
    font, missing = text.font(20), "\U0001f600"
    letters = [chr(code) for code in range(0x3B1, 0x3CA)] + ["Δ", "Σ", missing]
    assert len({bytes(font.getmask(letter)) for letter in letters}) == len(letters)


def tallest_bar(frame, bars):
    """Read from the pixels: the blue of the first signal, in the strip's inner width."""
    strip = frame[:, 256 + 9 : -9].astype(int)
    is_blue = (strip[..., 2] > 200) & (strip[..., 0] < 160)
    heights = [column.sum(axis=0).mean() for column in np.array_split(is_blue, bars, axis=1)]
    return int(np.argmax(heights)) if max(heights) > 20 else None


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (gym.Wrapper, {}),
        (gym.Wrapper, {"frame_stride": 3}),
        (Skip, {"frames": "substeps"}),
        (Skip, {"replay": True, "frame_stride": 2}),
    ],
)
def test_bars_are_drawn_beside_the_frame_that_the_agent_saw(wrap, options):
    env = record(wrap(made(lengths=[70])), overlay=True, **options)
    observation, done = env.reset()[0], False
    while not done:
        env.annotate(policy=np.eye(7)[int(observation[1]) % 7])
        observation, _, done, _, _ = env.step(0)
    *frames, last = decode(stored()[0].path)
    steps = np.array([read_stamp(frame[:, :256])[2] for frame in frames])
    seen = steps - steps % 4 if wrap is Skip else steps
    assert [tallest_bar(frame, 7) for frame in frames] == list(seen % 7)
    assert tallest_bar(last, 7) is None


def test_a_running_plot_follows_its_signal():
    rewards = np.sin(np.arange(100) / 8)
    with Recorder(overlay=True) as recorder:
        recorder.episode([paint(0, 0, 1)] * 101, rewards)
    plot = decode(stored()[0].path)[-1, TOP + 5 * LINE :, 256 + 12 : -12].astype(int)
    heights = -plot[..., 1].argmax(axis=0)
    expected = np.interp(np.linspace(0, 99, len(heights)), range(100), rewards)
    assert np.corrcoef(heights, expected)[0, 1] > 0.97


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_numbers_can_be_drawn(capsys):
    odd = [0, math.nan, math.inf, -math.inf, 1e308, -1e308, 5e-324, None, -3]
    with Recorder(overlay=True) as recorder:
        for n, value in enumerate(odd):
            vectors = {} if value is None else {"few": [value, 1], "many": np.full(256, value)}
            recorder.annotate(number=value, never_finite=math.nan, **vectors)
            recorder.add(paint(0, 0, n), value or 0, n == len(odd) - 1)
    assert len(decode(stored()[0].path)) == len(odd)
    assert notices(capsys.readouterr().err) == []


def test_a_late_signal_finds_room_and_too_many_are_mentioned(capsys):
    env = record(PaintedEnv([80]), overlay=True)
    env.reset()
    for step in range(80):
        env.annotate(**{"late": [0, 1, 0]} if step >= 70 else {})
        env.annotate(**{f"x{n}": n for n in range(9)} if step == 79 else {})
        env.step(0)
    assert tallest_bar(decode(stored()[0].path)[70], 3) == 1
    (notice,) = notices(capsys.readouterr().err)
    assert "the overlay has no room" in notice


def test_the_drawing_is_off_the_training_thread_and_the_function_on_it(monkeypatch):
    drawn_on, called_on, attach = set(), set(), Strip.attach
    monkeypatch.setattr(
        Strip, "attach", lambda *a: drawn_on.add(threading.get_ident()) or attach(*a)
    )
    second_episode(lambda observation: called_on.add(threading.get_ident()))
    assert called_on == {threading.get_ident()}
    assert drawn_on
    assert drawn_on.isdisjoint(called_on)


def test_steps_that_a_reset_takes_give_the_first_frame_no_false_reward(drawn):
    class NoOps(gym.Wrapper):
        def reset(self, **kwargs):
            self.env.reset(**kwargs)
            return [self.env.step(0) for _ in range(2)][-1][0], {}

    play(record(NoOps(made(lengths=[6], reward=10)), overlay=True, episodes=2), 2)
    assert len(stored()) == 1
    assert [signals.get("reward") for signals in drawn] == [None, 10, 10, 10, 10] * 2


def test_under_a_stride_a_frame_shows_all_that_was_earned_since_the_last(drawn):
    play(record(PaintedEnv([7]), overlay=True, frame_stride=3))
    assert len(stored()) == 1
    assert [signals.get("reward") for signals in drawn] == [None, 6, 6, 2]


@pytest.fixture
def wrapped(monkeypatch):
    """The lines of the label that was drawn last."""
    lines, wrap = [], text._wrapped

    def note(*arguments):
        lines[:] = wrap(*arguments)
        return list(lines)

    monkeypatch.setattr(text, "_wrapped", note)
    return lines


@pytest.mark.parametrize("at_step", [0, 38])
@pytest.mark.parametrize("words", ["put the bowl on the plate " * 12, "x" * 300])
def test_a_label_is_wrapped_and_never_cut_off_even_if_it_comes_late(
    words, at_step, wrapped, capsys
):
    env = record(PaintedEnv([40]), overlay=True)
    env.reset()
    for step in range(40):
        if step == at_step:
            env.label(instruction=words)
        env.step(0)
    strip = decode(stored()[0].path)[-1][:, 256:].astype(int)
    assert "".join(wrapped).replace(" ", "") == f"instruction:{words}".replace(" ", "")
    is_label = (strip[..., 0] - strip[..., 2] > 20) & (strip[..., 0] > 60)
    rows = np.flatnonzero(is_label.any(axis=1))
    assert rows[-1] - rows[0] > 5 * (len(wrapped) - 1) > 10
    assert not is_label[:, -4:].any()
    assert notices(capsys.readouterr().err) == []


def test_letters_that_no_font_has_are_mentioned(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")  # so there is no fontconfig
    text.paragraphs(["\u0f00\u4e00"], 14, 100)
    (notice,) = notices(capsys.readouterr().err)
    assert "no font" in notice


def test_each_term_has_a_bar_of_its_total():
    play(record(Chore(key="other"), overlay=True))
    strip = decode(stored()[0].path)[-1][TOP + 4 * LINE :, 256:].astype(int)
    loss, gain = strip[3], strip[LINE + 3]
    widths = (loss[:, 0] - loss[:, 1] > 40).sum(), (gain[:, 1] - gain[:, 0] > 40).sum()
    assert widths[0] / widths[1] == pytest.approx(15 / 2.5, rel=0.15)
