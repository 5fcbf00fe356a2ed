"""Recorder: clips from states and rewards, with no env."""

import collections
import copy
import dataclasses
import gc
import pickle
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.painted import PaintedEnv, decode, paint, play, stamps, stream_info, whole_episode
from support.runs import finish, history, notices, numbers, script, stored
from wandb_rlvideo import Recorder, flush, monitor, record
from wandb_rlvideo._recorder import rendered_video
from wandb_rlvideo._wandb import session


def draw(state):
    return paint(0, *map(int, state))


@pytest.fixture(params=["pictures", "render"])
def kind(request):
    """How to make a recorder, and the state of (episode, step) for it."""
    if request.param == "pictures":
        return Recorder, lambda *state: draw(state)
    return lambda **options: Recorder(draw, **options), lambda *state: np.array(state)


def loop(recorder, lengths, state=lambda *state: draw(state), last=True, start=0):
    for episode, length in enumerate(lengths, start):
        for t in range(length):
            after = state(episode, t + 1) if last else None
            recorder.add(state(episode, t), 2.0, t == length - 1, last=after)


def trajectory(lengths, state):
    steps = [(episode, t, t == n - 1) for episode, n in enumerate(lengths) for t in range(n)]
    states = np.stack([state(episode, t) for episode, t, _ in steps])
    return states, np.full(len(steps), 2.0), np.array([done for *_, done in steps])


def test_add_reaches_the_run_frame_for_frame(run, kind, capsys):
    make, state = kind
    with make(every_episodes=2) as recorder:
        loop(recorder, [70, 3, 4], state)
    clips = finish(run).clips()
    assert [stamps(clip.path) for clip in clips] == [whole_episode(0, 70), whole_episode(2, 4)]
    assert [clip.numbers for clip in clips] == [(70, 0, 140, 70), (77, 2, 8, 4)]
    assert "30 fps" in stream_info(clips[0].path)
    assert notices(capsys.readouterr().err) == ["2 clips recorded, 2 logged."]


def test_add_makes_the_clips_that_record_does():
    options = {"every_steps": 9, "episodes": 2, "overlay": True, "fps": 32}
    lengths = [3, 6, 4, 2, 5, 7]
    with record(PaintedEnv(lengths), "env", **options) as env:
        play(env, len(lengths))
    with Recorder(None, "plain", **options) as recorder:
        loop(recorder, lengths)
    assert len(stored("env")) == 3
    for theirs, ours in zip(stored("env"), stored("plain"), strict=True):
        assert (ours.caption, ours.start_step) == (theirs.caption, theirs.start_step)
        assert np.array_equal(decode(ours.path), decode(theirs.path))


@settings(max_examples=12)
@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    cuts=st.lists(st.integers(0, 36), max_size=5),
    num_envs=st.integers(1, 4),
    offset=st.none() | st.integers(0, 10**7),
    render=st.booleans(),
)
def test_extend_however_the_steps_are_cut(
    tmp_path_factory, lengths, cuts, num_envs, offset, render
):
    store, state = tmp_path_factory.mktemp("store"), np.array if render else draw
    columns = trajectory(lengths, lambda *both: state(both))
    edges = sorted([0, *(min(cut, sum(lengths)) for cut in cuts), sum(lengths)])
    options = {"num_envs": num_envs, "every_episodes": 1, "scale": 1}
    with Recorder(draw if render else None, store, **options) as recorder:
        for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            step = None if offset is None else offset + stop * num_envs
            recorder.extend(*(column[start:stop] for column in columns), step=step)

    clips, ends = stored(store), (offset or 0) + np.cumsum([0, *lengths]) * num_envs
    assert [stamps(c.path) for c in clips] == [
        whole_episode(e, n - 1) for e, n in enumerate(lengths)
    ]
    assert numbers(clips) == [(ends[e + 1], e, 2 * n, n) for e, n in enumerate(lengths)]
    assert [clip.start_step for clip in clips] == list(ends[:-1])


@pytest.mark.parametrize(
    ("states", "rewards", "dones", "frames", "expected"),
    [
        (6, [1] * 5, None, 6, (5, 5)),
        (5, [1] * 5, None, 5, (5, 5)),
        (5, [1] * 5, [0] * 5, 5, (5, 5)),
        (6, [1, 2, 4, 8, 16], [0, 0, 1, 0, 1], 4, (7, 3)),
        (5, [1, 2, 4, 8, 16], [0, 0, 1, 0, 1], 3, (7, 3)),
        (5, None, [0, 1, 0, 0], 3, (None, 2)),
        (5, None, None, 5, (None, None)),
        (1, None, None, 1, (None, None)),
    ],
)
def test_episode(kind, states, rewards, dones, frames, expected):
    make, state = kind
    make().episode([state(0, t) for t in range(states)], rewards, dones=dones, step=900)
    (clip,) = stored()
    assert stamps(clip.path) == whole_episode(0, frames - 1)
    assert (numbers([clip]), clip.partial) == ([(900, 0, *expected)], False)


def test_rollouts_are_always_filmed_and_leave_the_episode_under_way_alone(kind):
    make, state = kind
    recorder = make(every_episodes=2)
    recorder.add(state(0, 0), 1, False)
    for number in (1, 2):
        recorder.episode([state(number, t) for t in range(4)], [5, 5, 5])
    recorder.add(state(0, 1), 1, True, last=state(0, 2))
    loop(recorder, [3, 4], state, start=3)
    assert numbers(stored()) == [(2, 0, 2, 2), (1, 1, 15, 3), (1, 2, 15, 3), (9, 2, 8, 4)]
    expected = [whole_episode(*each) for each in ((0, 2), (1, 3), (2, 3), (4, 4))]
    assert [stamps(clip.path) for clip in stored()] == expected


def test_a_rollout_takes_the_training_step_or_none():
    dream = Recorder(key="dream")
    dream.episode([draw((0, 0))] * 3, [1, 1])
    with monitor():
        play(PaintedEnv([40]))
        dream.episode([draw((1, 0))] * 3, [1, 1])
    assert [(c.start_step, c.global_step) for c in stored()] == [(None, None), (40, 40)]


def test_the_step_of_a_call_comes_before_the_function_and_carries_on():
    columns = trajectory([2, 2], lambda *state: draw(state))
    with Recorder(None, "function", step=lambda: 500, num_envs=10, every_episodes=1) as recorder:
        recorder.extend(*columns)
        recorder.extend(*columns, step=np.int64(900))
    assert [clip.global_step for clip in stored("function")] == [480, 500, 880, 900]
    with Recorder(None, "resumed", every_episodes=1) as recorder:
        recorder.extend(*columns, step=1e6)
        recorder.extend(*columns)
    assert [clip.global_step - 10**6 for clip in stored("resumed")] == [-2, 0, 2, 4]


def test_under_monitor_a_batch_of_steps_is_not_given_the_envs_latest_count():
    monitor()
    recorder = Recorder(every_episodes=1)
    play(PaintedEnv(), 2)
    recorder.extend(*trajectory([5, 5], lambda *state: draw(state)))
    assert [clip.global_step for clip in stored()] == [5, 10]


def test_a_recorders_count_is_its_own_and_never_an_envs(run, capsys):
    env = record(PaintedEnv([10]), every_episodes=1, commit=True)
    long, short = (Recorder(key=key, every_steps=90, commit=True) for key in ("long", "short"))
    for _ in range(2):
        play(env)
        long.extend(*trajectory([100], lambda *state: draw(state)))
    assert notices(capsys.readouterr().err) == []
    loop(short, [3])
    logged = finish(run)
    steps = [[n[0] for n in logged.numbers(key)] for key in ("videos", "long", "short")]
    assert steps == [[10, 20], [100, 200], [3]]


@pytest.mark.parametrize("options", [{}, {"step": lambda: 6}])
def test_training_stands_still_during_an_evaluation(options):
    loop(training := Recorder(), [6])
    evaluation = Recorder(key="eval", every_episodes=1, **options)
    evaluation.extend(*trajectory([3, 3], lambda *state: draw(state)))
    training.close()
    assert [clip.global_step for clip in stored()] == [6, 6, 6]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_a_copy_carries_the_counts_on(clone):
    recorder = Recorder(every_episodes=1)
    loop(recorder, [4])
    recorder.add(draw((1, 0)), 1, False)
    restored = clone(recorder)
    restored.add(draw((1, 1)), 1, True)
    loop(restored, [3], start=2)
    assert numbers(stored()) == [(4, 0, 8, 4), (9, 2, 6, 3)]


def test_it_keeps_no_trainer_alive():
    class Trainer:
        def __init__(self):
            self.recorder = Recorder(self.draw, step=lambda: self.step)
            self.env, self.step = record(PaintedEnv(), step=lambda: self.step), 7

        def draw(self, state):
            return draw(state)

    trainer = Trainer()
    loop(trainer.recorder, [2], lambda *state: state)
    play(trainer.env)
    assert [clip.global_step for clip in stored()] == [7, 7]
    alive = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert alive() is None


def test_a_rollout_after_ctrl_c_in_another():
    recorder = Recorder(overlay=lambda state: errors.pop()() if errors else None)
    errors = [lambda: signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt):
        recorder.episode([draw((0, t)) for t in range(4)], [1] * 3)
    recorder.episode([draw((1, t)) for t in range(4)], [1] * 3)
    assert numbers(stored()) == [(None, 1, 3, 3)]


def test_an_archive_is_read_once_and_a_doubtful_tuple_is_refused():
    reads = []

    class Archive(collections.UserDict):
        def __getitem__(self, name):
            return reads.append(name) or super().__getitem__(name)

    recorder = Recorder(lambda state: draw((0, state["t"])))
    recorder.episode(Archive(t=np.arange(9)))
    assert (reads, stamps(stored()[0].path)) == (["t"], whole_episode(0, 8))
    with pytest.raises(ValueError, match="pass a list, or a dict"):
        recorder.episode((np.zeros((50, 2)), np.zeros((50, 2))))


def test_a_render_that_draws_nothing_or_exits_is_named(as_for_users, capsys):
    for render in (lambda state: sys.exit(3), lambda state: np.zeros((8, 8, 3), np.uint8)):
        with Recorder(render) as recorder:
            recorder.episode([0, 1])
    exited, black = notices(capsys.readouterr().err)
    assert "SystemExit(3)" in exited
    assert "only black frames" in black


def test_finish_waits_for_a_slow_render_while_it_makes_progress(run, monkeypatch):
    monkeypatch.setattr(session, "_FINISH_PATIENCES", 0.1)  # 2 s
    Recorder(lambda t: time.sleep(0.1) or draw((0, t))).episode(list(range(60)))
    assert [stamps(clip.path) for clip in finish(run).clips()] == [whole_episode(0, 59)]


def test_a_clip_that_is_nearly_ready_at_finish_joins_the_last_row(run, monkeypatch):
    monkeypatch.setattr(session, "LAST_ROW_SECONDS", 60)
    recorder = Recorder(lambda t: time.sleep(0.1) or draw((0, t)))
    run.log({"loss": 1}, step=3)
    recorder.episode([0, 1], [1.0])
    assert [clip.row_step for clip in finish(run).clips()] == [3]


def test_keep_chooses_among_episodes_and_renders_only_the_chosen():
    rendered = []
    with Recorder(lambda s: rendered.append(s) or draw(s), keep="best", every_episodes=3) as best:
        loop(best, [2, 9, 4, 5, 1, 3], lambda *state: state)
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(1, 9), whole_episode(3, 5)]
    assert len(rendered) == 10 + 6


@pytest.mark.parametrize(
    ("keep", "kept"), [("worst", [1]), (lambda c: c.episode_return > 2, [0, 2])]
)
def test_keep_chooses_among_rollouts(kind, keep, kept):
    make, state = kind
    with make(keep=keep) as recorder:
        for number, reward in enumerate([3, 1, 5]):
            recorder.episode([state(number, 0), state(number, 1)], [reward])
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(n, 1) for n in kept]
    assert list(Path().rglob("*.part")) == []


def test_success_agents_and_what_is_unknown():
    recorder = Recorder()
    recorder.add(draw((0, 0)), {"a": 1, "b": np.ones(1)}, np.True_, info={"is_success": 1.0})
    (clip,) = stored()
    assert (clip.is_success, clip.agent_returns) == (True, {"a": 1, "b": 1})
    assert (clip.episode_return, clip.terminated, clip.truncated) == (2, None, None)


@pytest.mark.parametrize(("most", "last", "partial"), [(4, True, True), (5, False, False)])
def test_max_frames(kind, most, last, partial):
    make, state = kind
    loop(make(max_frames=most), [5], state, last)
    (clip,) = stored()
    assert (stamps(clip.path), clip.partial) == (whole_episode(0, most - 1), partial)


def test_request_clip():
    recorder = Recorder()
    loop(recorder, [2, 2])
    recorder.request_clip()
    loop(recorder, [2, 2], start=2)
    assert [clip.episode for clip in stored()] == [0, 2]


@pytest.mark.parametrize("ending", ["close", "finish", "drop"])
def test_an_open_clip_is_logged_as_partial(run, kind, ending):
    make, state = kind
    recorder = make()
    for t in range(3):
        recorder.add(state(0, t), 1, False)
    if ending == "drop":
        del recorder
        assert len(stored()) == 1
    elif ending == "close":
        recorder.close()
        assert len(list(Path("wandb/rlvideo").rglob("*.mp4"))) == 1
    (clip,) = finish(run).clips()
    assert (clip.caption, stamps(clip.path)) == (
        "step 3 · episode 0 · partial",
        whole_episode(0, 2),
    )


def test_a_script_that_just_ends_loses_nothing():
    result = script("""
        wandb.init()
        recorder = wandb_rlvideo.Recorder(lambda t: time.sleep(0.05) or paint(0, 0, t), keep="best")
        recorder.episode(list(range(9)), [1] * 8, step=70)
    """)
    assert [stamps(clip.path) for clip in history().clips()] == [whole_episode(0, 8)]
    assert notices(result.stderr) == ["1 clip recorded, 1 logged."]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda recorder: None, "the Recorder was given no steps"),
        (lambda recorder: recorder.episode([draw((0, 0))]), "the keep= function rejected"),
    ],
)
def test_with_no_clip_the_account_says_why(run, capsys, use, words):
    use(recorder := Recorder(keep=lambda clip: False))
    finish(run)
    recorder.close()
    (account,) = notices(capsys.readouterr().err)
    assert words in account


@dataclasses.dataclass(frozen=True)
class Struct:
    position: object
    name: str = "static"


Pair = collections.namedtuple("Pair", "episode step")
EPISODE, STEP = np.zeros(4, int), np.arange(4)


@pytest.mark.parametrize(
    ("states", "read"),
    [
        (np.stack([EPISODE, STEP], 1), lambda state: state),
        ({"e": EPISODE, "more": {"t": list(STEP)}}, lambda s: (s["e"], s["more"]["t"])),
        ((EPISODE, STEP), lambda state: state),
        (Pair(EPISODE, STEP), lambda state: (state.episode, state.step)),
        (Struct(Pair(EPISODE, STEP)), lambda state: state.name == "static" and state.position),
        (tuple(zip(EPISODE, STEP, strict=True)), lambda state: state),
        (collections.deque(Struct((0, t)) for t in STEP), lambda state: state.position),
    ],
)
def test_the_forms_that_states_take(states, read):
    Recorder(lambda state: draw(read(state))).extend(states, np.ones((4, 1)), [0.0, 0.0, 0.0, 1.0])
    assert [(stamps(c.path), c.episode_return) for c in stored()] == [(whole_episode(0, 3), 4)]


@pytest.mark.parametrize("form", [Image.fromarray, lambda frame: frame.transpose(2, 0, 1) / 255])
def test_the_forms_that_pictures_take(form):
    Recorder().episode([form(draw((0, t))) for t in range(3)])
    assert stamps(stored()[0].path) == whole_episode(0, 2)


def test_a_state_that_is_changed_in_place_is_filmed_as_it_was(kind):
    make, state = kind
    recorder, buffer = make(), state(0, 0).copy()
    for t in range(40):
        buffer[:] = state(0, t)
        recorder.add(buffer, 0, t == 39)
    assert stamps(stored()[0].path) == whole_episode(0, 39)


def test_states_are_copied_only_while_they_may_be_filmed():
    copied = []

    class State(list):
        def __deepcopy__(self, memo):
            copied.append(tuple(self))
            return list(self)

    loop(Recorder(draw, every_episodes=3), [2] * 5, lambda *state: State(state))
    assert copied == [(episode, t) for episode in (0, 3) for t in range(3)]


def test_render_runs_on_one_thread_that_outlasts_pauses_and_recorders():
    threads = set()
    for _ in range(2):
        with Recorder(lambda state: threads.add(threading.current_thread()) or draw(state)) as each:
            loop(each, [3], lambda *state: state)
        time.sleep(0.8)  # other queues give their thread up after half a second
    assert len(threads) == 1
    assert threading.current_thread() not in threads


class TestBacklog:
    """States of 1 MB, a backlog of 16, and a render that waits until it is let go."""

    @pytest.fixture(autouse=True)
    def held_up(self, monkeypatch):
        monkeypatch.setattr(rendered_video, "BACKLOG_BYTES", 16 << 20)
        self.go = threading.Event()
        yield
        self.go.set()

    def render(self, state):
        self.go.wait()
        return draw(state[:2])

    def state(self, episode, t):
        return np.resize([episode, t], 1 << 17)

    def test_scheduled_clips_are_skipped_whole_and_accounted_for(self, run, capsys):
        recorder = Recorder(self.render, every_episodes=1)
        loop(recorder, [4] * 6, self.state)
        self.go.set()
        flush()
        loop(recorder, [4], self.state, start=6)
        assert [stamps(c.path) for c in finish(run).clips()] == [
            whole_episode(n, 4) for n in (0, 1, 6)
        ]
        warning, *_, account = notices(capsys.readouterr().err)
        assert "render= has fallen behind" in warning
        assert account == "7 clips recorded, 3 logged. 4 lost: skipped while render= was behind."

    def test_a_clip_that_has_begun_waits_and_drops_nothing(self):
        added = []
        states = lambda *state: added.append(state) or self.state(*state)  # noqa: E731
        thread = threading.Thread(target=loop, args=(Recorder(self.render), [40], states, False))
        thread.start()
        thread.join(1)
        assert 1 <= len(added) <= 17
        self.go.set()
        thread.join()
        assert stamps(stored()[0].path) == whole_episode(0, 39)

    def test_a_render_that_hangs_holds_training_back_for_a_bounded_time(
        self, as_for_users, monkeypatch, capsys
    ):
        recorder = Recorder(self.render)
        monkeypatch.setenv("WANDB_RLVIDEO_TIMEOUT", "0.1")
        loop(recorder, [40], self.state)
        recorder.close()
        (warning,) = notices(capsys.readouterr().err)
        assert "render= has made no progress" in warning
        self.go.set()
        assert stored() == list(Path().rglob("*.part")) == []


def test_a_failing_render_costs_its_clip(run, as_for_users, capsys):
    def render(state):
        return 1 / 0 if state in ((1, 40), (2, 0)) else draw(state)

    loop(Recorder(render, every_episodes=1, commit=True), [50] * 4, lambda *state: state)
    assert [stamps(clip.path) for clip in finish(run).clips()] == [
        whole_episode(n, 50) for n in (0, 3)
    ]
    warning, account = notices(capsys.readouterr().err)
    assert "ZeroDivisionError" in warning
    assert account == "4 clips recorded, 2 logged. 2 lost: rendering a clip failed."
    assert list(Path().rglob("*.part")) == []


PICTURE, PICTURES = draw((0, 0)), np.stack([draw((0, 0))] * 3)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.extend(PICTURES, [1, 1], [0, 0, 0]), "got 2 rewards and 3 dones"),
        (lambda r: r.extend(PICTURES, [1, 1], [0, 0]), "2 steps need 2 states, time first, got 3"),
        (lambda r: r.extend(PICTURES, np.ones((3, 8)), [0] * 3), r"one env, got shape \(3, 8\)"),
        (lambda r: r.extend(PICTURES, 1.0, False), "rewards must be one number for each step"),
        (lambda r: r.extend({"a": STEP, "b": STEP[1:]}, [1] * 3, [0] * 3), r"lengths \[3, 4\]"),
        (lambda r: r.episode(PICTURES, [1]), "1 steps need 1 or 2 states"),
        (lambda r: r.episode([], []), "at least one step"),
        (lambda r: r.episode(iter(PICTURES)), "states must be a list"),
        (lambda r: r.episode([PICTURE, PICTURE[:32]]), r"alike.*\(32, 64, 3\)"),
        (lambda r: r.episode(np.zeros((5, 4))), r"shape \(4,\).*pass render="),
        (lambda r: r.add(PICTURE, np.ones(8), False), r"one number, got shape \(8,\)"),
        (lambda r: r.episode(PICTURE), "several pictures, time first"),
        (lambda r: r.extend(PICTURES, [1] * 3, np.full(3, 0.003)), "whole number.*got 0.003"),
        (lambda r: r.add(None, 1, False), "got None"),
        (lambda r: r.add(PICTURE, 1, True, info=[{}]), "one env's dict, got a list"),
        (lambda r: r.add(PICTURE, "one", False), "one number, got 'one'"),
        (lambda r: r.add(PICTURE, 1, [True, False]), "a done must be one number"),
        (lambda r: r.add(PICTURE[:32], 1, False), "must be alike"),
        (lambda r: r.add(PICTURE, 1, True, last=STEP), "must be alike"),
        (lambda r: r.add(PICTURE, 1, False, step=-1), "step must be a whole number"),
    ],
)
def test_a_mismatch_raises_and_spoils_nothing(call, words, as_for_users):
    recorder = Recorder()
    recorder.add(draw((0, 0)), 1, False)
    with pytest.raises(ValueError, match=words):
        call(recorder)
    recorder.add(draw((0, 1)), 1, True)
    assert [(stamps(c.path), c.caption) for c in stored()] == [
        (whole_episode(0, 1), "step 2 · episode 0 · return 2 · length 2")
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"render": "rgb_array"}, "lambda state: picture"),
        ({"render": lambda: 0}, "lambda state: picture"),
        ({"num_envs": "8"}, "num_envs must be a whole number"),
        ({"every_steps": "often"}, "every_steps"),
        ({"replay": True}, "replay"),
    ],
)
def test_wrong_arguments_raise_at_set_up(options, words):
    with pytest.raises(TypeError, match=words):
        Recorder(**options)


def test_the_refusal_of_an_unknown_env_points_here():
    with pytest.raises(TypeError, match=r"wandb_rlvideo\.Recorder"):
        record(object())


def test_a_step_that_falls_leaves_the_episode_under_way_unfinished():
    with Recorder() as recorder:
        recorder.extend([draw((0, 0)), draw((0, 1))], [1, 1], [0, 0], step=2)
        for step in (1, 2, 3):
            recorder.add(draw((1, step)), 1, step == 3, step=step)
    assert numbers(stored()) == [(2, 0, None, None), (3, 1, 3, 3)]


def test_a_second_thread_can_not_add_to_an_episode_but_can_to_the_next():
    with Recorder(every_episodes=1) as recorder, ThreadPoolExecutor(1) as other:
        recorder.add(paint(0, 0, 0), 1, done=False)
        with pytest.raises(ValueError, match=r"thread 'MainThread'.*Recorder of its own"):
            other.submit(recorder.add, paint(1, 0, 0), 100, False).result()
        recorder.add(paint(0, 0, 1), 1, done=True)
        other.submit(recorder.add, paint(1, 0, 0), 100, True).result()
    assert numbers(stored()) == [(2, 0, 2, 2), (3, 1, 100, 1)]
