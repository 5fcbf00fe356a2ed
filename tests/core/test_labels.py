"""Labels, and the calls that need no recorder: `label`, `annotate` and `request_clip`."""

import enum
import json
import threading
from pathlib import Path

import gymnasium as gym
import imageio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wandb_rlvideo
from support.painted import Chore, PaintedEnv, filmed_by_hand, made, paint, play, stamps
from support.runs import command, finish, history, notices, script, stored, write_script
from wandb_rlvideo import Recorder, annotate, label, monitor, record, request_clip
from wandb_rlvideo._envs.binding import Binding
from wandb_rlvideo._envs.counting import EnvClock
from wandb_rlvideo._envs.registry import adapter_for
from wandb_rlvideo._film.env_recorder import InPlace
from wandb_rlvideo._recorder.step import StepListener
from wandb_rlvideo._wandb.destination import Destination

TEXT = '<b>打开 & "פתח"</b>\n{x} %s $(ls) 🙂'


def tasks(clips=None):
    return [clip.labels.get("task") for clip in (stored() if clips is None else clips)]


def always(recorder, env, **options):
    return recorder(env, "videos", episode_trigger=lambda _: True, **options)


def test_a_label_reaches_the_row_the_caption_the_store_and_show(run, capsys):
    env = record(PaintedEnv())
    env.label(task="drawer", instruction=TEXT, seed=np.int64(3))
    play(env)
    wandb_rlvideo.show()
    (logged,), (clip,) = finish(run).clips(), stored()
    assert clip.labels == {"task": "drawer", "instruction": TEXT, "seed": "3"}
    assert {name: logged[f"label/{name}"] for name in clip.labels} == clip.labels
    assert logged.caption.endswith(
        f"task: drawer · instruction: {' '.join(TEXT.split())} · seed: 3"
    )
    assert logged.caption in capsys.readouterr().out
    assert "&lt;b&gt;打开" in clip._repr_html_()
    assert "drawer" not in clip.path.name


class Ended(StepListener):
    is_idle = True

    def __init__(self):
        self.tasks = []

    def count(self, episode):
        self.tasks.append(episode.task)

    def on_step(self, step):
        pass


@settings(max_examples=60)
@given(
    calls=st.lists(st.sampled_from(["step", "step", "reset", "a", "b", None]), max_size=30),
    is_wrapped=st.booleans(),
)
def test_in_any_order_an_episode_has_the_labels_of_its_last_step(calls, is_wrapped):
    env, ended = gym.Wrapper(PaintedEnv([3])) if is_wrapped else PaintedEnv([3]), Ended()
    binding = Binding(adapter_for(env), EnvClock(Destination))
    binding.follow([0], ended)
    binding.close = binding.detach
    heard = InPlace(env, binding)
    label(task=(task := None))
    expected, steps, at_last_step = [], 0, None
    for call in ["reset", *calls, "reset"]:
        if call == "reset":
            expected += [at_last_step] * (steps > 0)
            steps = 0
            env.reset()
        elif call != "step":
            label(task=(task := call))
        elif steps < 3:
            steps, at_last_step = steps + 1, task
            env.step(0)
    heard.stop()
    assert ended.tasks == expected


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("way", ["record", "--record", "stock", "drop-in", "by hand"])
def test_the_function_reaches_whatever_films(way, when):
    monitor(record=way == "--record")
    env = {
        "record": record,
        "stock": lambda env: always(gym.wrappers.RecordVideo, env),
        "drop-in": lambda env: always(wandb_rlvideo.RecordVideo, env),
    }.get(way, lambda env: env)(made())
    for task in "abc":
        for call in ("before", "reset", "after"):
            env.reset() if call == "reset" else call == when and label(task=task)
        frames = []
        for _ in range(5):
            frames += [env.step(0) and env.render()]
        if way == "by hand":
            imageio.mimsave("rollout.mp4", frames)
    env.close()
    assert tasks() == ["a", "b", "c"]
    assert [{episode for _, episode, _ in stamps(c.path)} for c in stored()] == [{0}, {1}, {2}]
    assert {clip.labels.get("file") for clip in stored()} == {
        "rollout" * (way == "by hand") or None
    }


class Mission(PaintedEnv):
    def observe(self):
        return {"position": super().observe(), "mission": f"fetch key {self.episode}"}


class Renamed(gym.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords)[0], {"task_name": "outer"}

    def step(self, action):
        return *self.env.step(action)[:4], {"why": np.array(["fell"]), "cost": 1}


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.RecordEpisodeStatistics])
def test_text_that_is_already_there(wrap, capsys):
    play(record(wrap(Mission()), every_episodes=1), 2)
    play(record(wrap(Chore(key="language_instruction"))))
    play(record(wrap(Renamed(PaintedEnv())), info_keys=["why", "cost"]))
    assert [clip.labels for clip in stored()] == [
        {"mission": "fetch key 0"},
        {"mission": "fetch key 1"},
        {"instruction": "easy"},
        {"task": "outer", "why": "fell"},
    ]
    assert stored()[-1].info == {"cost": 1}
    assert notices(capsys.readouterr().err) == []


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_the_latest_call_goes_before_what_is_found_until_it_is_taken_back(wrap):
    env = record(wrap(Chore(["found"])), every_episodes=1)
    for call, task in [(env.label, "own"), (label, "all"), (label, None), (label, None)]:
        call(task=task)
        play(env)
    assert tasks() == ["own", "all", "found", "found"]


def test_what_is_found_can_be_hidden():
    label(task=None)
    label(task=None)
    play(record(Chore()), 2)
    assert tasks() == [None]


def test_under_monitor_a_file_has_the_name_that_the_script_gave_it():
    monitor()
    play(env := always(gym.wrappers.RecordVideo, made(), name_prefix="open_drawer"))
    env.close()
    imageio.mimsave("episode=3--put the bowl.mp4", filmed_by_hand(gym.make("Chore-v0")))
    label(task="noise")
    imageio.mimsave("caf\udce9.gif", [paint(1, 1, n) for n in range(9)])
    assert [clip.labels for clip in stored()] == [
        {"file": "open_drawer-episode-0"},
        {"file": "episode=3--put the bowl", "task": "easy"},
        {"file": "caf?", "task": "noise"},
    ]


class Labelling(gym.Wrapper):
    def reset(this, **keywords):
        label(task=f"lane {this.unwrapped.lane}, episode {this.unwrapped.episode + 1}")
        return this.env.reset(**keywords)


@pytest.mark.parametrize("lanes", [[0], [0, 1]])
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_from_inside_a_sub_env_it_labels_that_one(kind, mode, lanes):
    factories = [lambda lane=lane: Labelling(PaintedEnv([2], lane=lane)) for lane in lanes]
    envs = record(kind(factories, autoreset_mode=mode), env_index=lanes)
    envs.reset()
    for _ in range(4 + (mode == "NextStep")):
        envs.step(lanes)
    envs.close()
    assert len(stored()) == 2 * len(lanes)
    for clip in stored():
        assert tasks([clip]) == ["lane {}, episode {}".format(*stamps(clip.path)[0])]


@pytest.mark.parametrize("vector", ["SyncVectorEnv(f)", "AsyncVectorEnv(f, context='spawn')"])
def test_recorders_in_sub_envs_get_their_rows_and_requests(vector):
    script(f"""
        def filmed(lane):
            env = made(lane=lane, lengths=[2])
            return gym.wrappers.RecordVideo(env, f"v{{lane}}", lambda n: n < 2)

        if __name__ == "__main__":
            wandb_rlvideo.monitor()
            wandb.init()
            f = [lambda lane=lane: filmed(lane) for lane in (0, 1)]
            envs = gym.vector.{vector}
            for episode in range(4):
                wandb_rlvideo.label(task=[f"0 {{episode}}", f"1 {{episode}}"])
                if episode == 3:
                    wandb_rlvideo.request_clip()
                envs.reset(), envs.step([0, 0]), envs.step([0, 0])
            envs.close()
    """)
    seen = {clip["label/task"]: stamps(clip.path)[0][:2] for clip in history().clips()}
    assert seen == {f"{lane} {n}": (lane, n) for lane in (0, 1) for n in (0, 1, 3)}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pool_workers_have_their_own_labels_and_their_parents(method):
    script(f"""
        import multiprocessing
        from support.painted import Chore

        def evaluate(task):
            wandb_rlvideo.label(task=task)
            with wandb_rlvideo.record(Chore([task], key="other")) as env:
                play(env, 3)

        if __name__ == "__main__":
            wandb_rlvideo.monitor()
            wandb.init()
            wandb_rlvideo.label(checkpoint=1)
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                pool.map(evaluate, ["easy", "hard"])
                wandb_rlvideo.label(checkpoint=2)
                pool.map(evaluate, ["lucky", "hard"])
    """)
    seen = sorted((clip["label/checkpoint"], clip["label/task"]) for clip in history().clips())
    assert seen == [("1", "easy"), ("1", "hard"), ("2", "hard"), ("2", "lucky")]
    assert history().success_rates() == {"": 0.5, "easy": 1, "hard": 0, "lucky": 1}


def test_each_thread_labels_its_own_envs():
    barrier = threading.Barrier(2)

    def evaluate(lane):
        label(task=lane)
        barrier.wait()
        play(record(PaintedEnv(lane=lane)))

    label(robot="arm")
    threads = [threading.Thread(target=evaluate, args=[lane]) for lane in (1, 2)]
    [each.start() for each in threads], [each.join() for each in threads]
    seen = {stamps(clip.path)[0][0]: clip.labels for clip in stored()}
    assert seen == {lane: {"robot": "arm", "task": str(lane)} for lane in (1, 2)}


def test_a_clip_of_several_episodes_lists_their_texts():
    play(record(Chore(), episodes=3), 3)
    assert tasks() == ["easy, hard"]


class Kind(enum.Enum):
    PUSH = 1


@pytest.mark.parametrize(
    ("texts", "expected", "notice"),
    [
        ({"task": Kind.PUSH}, "PUSH", None),
        ({"task": b"push"}, "push", None),
        ({"task": np.array(["push"])}, "push", None),
        ({"task": "x" * 10**7}, "x" * 999 + "…", "cut at 1,000 characters"),
        ({"task": {"a": 1}}, None, "must be text or a number, got a dict"),
        ({"task": ["a", "b"]}, None, "a row for each of 1 envs, got 2"),
        ({"a*": "b"}, "old", "and no *"),
        ({f"name {n}": n for n in range(20)}, "old", "at most 16 labels"),
    ],
    ids=range(8),
)
def test_unusual_labels_never_stop_training_or_leave_a_false_one(texts, expected, notice, capsys):
    env = record(PaintedEnv())
    env.label(task="old")
    env.label(**texts)
    play(env, 2)
    assert tasks() == [expected]
    assert [notice in each for each in notices(capsys.readouterr().err)] == [True] * bool(notice)


def test_an_env_keeps_a_label_of_its_own():
    env = record(base := PaintedEnv())
    env.label = "cat"
    assert env.label == base.label == "cat"


def test_a_damaged_label_costs_only_its_clip(capsys):
    play(record(Chore()), 2)
    record_file = Path(f"wandb/rlvideo/no-run/waiting/{stored()[0].id}.json")
    content = json.loads(record_file.read_text())
    content["clip"]["labels"]["task"] = 5
    record_file.write_text(json.dumps(content))
    assert tasks() == ["hard"]
    assert "its label task is 5" in capsys.readouterr().err


def test_a_recorder_takes_labels_from_its_method_the_function_and_the_info():
    with Recorder(lambda state: paint(0, 0, 0)) as recorder:
        label(robot="arm")
        recorder.add({"mission": "go"}, 1, True, info={"task": "told"})
        recorder.label(task="given")
        annotate(value=[1, 2])
        recorder.episode([0, 1], [1, 1])
    first, second = stored()
    assert first.labels == {"mission": "go", "task": "told", "robot": "arm"}
    assert second.labels == {"robot": "arm", "task": "given"}
    assert second.signals()["value"].tolist() == [1, 2]


def test_all_three_calls_under_run_record():
    write_script("""
        env = made()
        for episode in range(4):
            if episode == 2:
                wandb_rlvideo.request_clip()
            env.reset()
            wandb_rlvideo.label(note=episode)
            for step in range(5):
                wandb_rlvideo.annotate(value=10 * episode + step)
                env.step(0)
    """)
    command("run", "--record", "script.py")
    assert [(clip.labels, clip.signals()["value"].tolist()) for clip in stored()] == [
        ({"note": "0"}, [0, 1, 2, 3, 4]),
        ({"note": "2"}, [20, 21, 22, 23, 24]),
    ]


@pytest.mark.parametrize("recorder", [gym.wrappers.RecordVideo, wandb_rlvideo.RecordVideo])
def test_annotations_and_requests_reach_a_monitored_record_video(recorder):
    monitor()
    env = recorder(Chore(), "videos", episode_trigger=(never := lambda _: False))
    play(env)
    request_clip()
    env.reset()
    for step in range(5):
        annotate(value=step)
        env.step(0)
    play(env)
    env.close()
    (clip,) = stored()
    assert (clip.episode, env.episode_trigger) == (1, never)
    assert clip.signals()["value"].tolist() == [0, 1, 2, 3, 4]
    assert clip.signals()["reward/ctrl"].tolist() == [-1, -2, -3, -4, -5]
    assert clip.reward_terms == {"ctrl": -15, "run": 2.5}


def test_a_stock_video_that_begins_in_mid_episode_has_its_own_steps_signals():
    monitor()
    env = gym.wrappers.RecordVideo(
        gym.make("Counting-v0", lengths=[9], render_mode="rgb_array"),
        "videos",
        step_trigger=lambda n: n == 3,
        video_length=2,
    )
    play(env)
    (clip,) = stored()
    steps = [step for *_, step in stamps(clip.path)]
    assert clip.signals()["reward"].tolist() == [step / 10 for step in steps[1:]] != []


def test_an_annotation_is_for_the_next_env_to_step_and_all_its_recorders():
    training, other = record(PaintedEnv()), record(record(PaintedEnv(), key="a"), key="b")
    training.reset(), other.reset()
    annotate(value=7)
    for _ in range(5):
        other.step(0), training.step(0)
    values = {clip.key: clip.signals().get("value", [None])[0] for clip in stored()}
    assert values == {"videos": None, "a": 7, "b": 7}


def test_an_annotation_from_inside_a_sub_env_is_left_out(capsys):
    class Inside(gym.Wrapper):
        def step(self, action):
            annotate(lane=self.unwrapped.lane)
            return self.env.step(action)

    factories = [lambda lane=lane: Inside(PaintedEnv([1], lane=lane)) for lane in (0, 1)]
    envs = record(gym.vector.SyncVectorEnv(factories))
    envs.reset(), envs.step([0, 0])
    assert list(stored()[0].signals()) == ["reward"]
    assert "Pass it a batch" in capsys.readouterr().err
