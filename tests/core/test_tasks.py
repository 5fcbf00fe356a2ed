"""Success at any step, its rate, each task's turn, and the terms of a reward."""

from collections import Counter

import gymnasium as gym
import imageio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wandb_rlvideo
from support.painted import Chore, PaintedEnv, Skip, paint, play, stamps, whole_episode
from support.runs import finish, histories, notices, script, stored
from wandb_rlvideo import Recorder, label, monitor, record
from wandb_rlvideo._recorder import infos
from wandb_rlvideo._recorder.schedule import PacedSchedule, Schedule
from wandb_rlvideo._wandb.account import Cost

TASKS = ["easy", "lucky", "hard", "easy"]
RATES = {"": 0.75, "easy": 1, "lucky": 1, "hard": 0}


class Judge(gym.Wrapper):
    """It alone tells of success, and of a term, in an info of its own making."""

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {"is_success": np.bool_(info["success"]), "reward_bonus": 1}


class Silent(Chore):
    def step(self, action):
        return *super().step(action)[:4], {}

    def verdict(self):
        return {"easy": self.steps == 5, "lucky": self.steps == 2}.get(self.chore, False)


class Outside(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"success": self.env.verdict(), "reward_bonus": 1}


def in_vector(kind, make, **options):
    envs = record(kind([make] * 2, **options))
    envs.reset()
    for _ in range(8 * (5 if options else 6) + 1):
        envs.step([0, 0])
    envs.close()


def by_hand():
    env = Chore(TASKS)
    with Recorder() as recorder:
        for _ in range(8):
            recorder.label(**env.reset()[1])
            for _ in range(5):
                _, reward, done, _, info = env.step(0)
                recorder.add(env.render(), reward, done, info=info)


def monitored(recorder):
    monitor()
    play(recorder(Chore(TASKS), "videos", lambda episode: episode < 3), 8)


def hand_written(wrap=lambda env: env):
    monitor()
    play(Chore(["hard"]), 3)  # as for training, of which there is no video
    env = wrap(gym.make("Chore-v0", tasks=TASKS, render_mode="rgb_array"))
    for episode in range(8):
        env.reset()
        frames = [env.step(0) and episode < 3 and env.render() for _ in range(5)]
        if episode < 3:
            imageio.mimsave("rollout.mp4", frames)


WAYS = {
    "bare": lambda: play(record(Chore(TASKS)), 8),
    "made": lambda: play(record(gym.make("Chore-v0", tasks=TASKS)), 8),
    "by a wrapper": lambda: play(record(Outside(Silent(TASKS))), 8),
    "--record": lambda: monitor(record=True) and play(Chore(TASKS), 8),
    "sync": lambda: in_vector(gym.vector.SyncVectorEnv, lambda: Outside(Silent(TASKS))),
    "async": lambda: in_vector(
        gym.vector.AsyncVectorEnv, lambda: Outside(Silent(TASKS)), autoreset_mode="SameStep"
    ),
    "Recorder": by_hand,
    "stock": lambda: monitored(gym.wrappers.RecordVideo),
    "drop-in": lambda: monitored(wandb_rlvideo.RecordVideo),
    "hand-written": hand_written,
}


@pytest.mark.parametrize("way", WAYS)
def test_each_task_has_a_clip_and_a_rate_over_all_its_episodes(run, way):
    WAYS[way]()
    logged = finish(run)
    assert logged.success_rates() == RATES
    assert not any("success_rate" in name for row in logged.rows for name in row)
    assert [
        (c["label/task"], c["success_once"], c["is_success"], c.caption.rpartition(" · ")[2])
        for c in logged.clips()[:3]
    ] == [
        ("easy", 1, 1, "success"),
        ("lucky", 1, 0, "mid-episode success"),
        ("hard", 0, 0, "failure"),
    ]


class Strict(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {"success": bool(info["success"] and result[2])}


@pytest.mark.parametrize(
    "film",
    [
        lambda: play(record(Strict(Chore(TASKS))), 8),
        lambda: in_vector(gym.vector.SyncVectorEnv, lambda: Strict(Chore(TASKS))),
        lambda: hand_written(Strict),
    ],
    ids=["single", "vector", "hand-written"],
)
def test_a_wrappers_stricter_test_decides(run, film):
    film()
    logged = finish(run)
    assert logged.success_rates() == {"": 0.5, "easy": 1, "lucky": 0, "hard": 0}
    assert logged.clips()[1].caption.endswith("failure")


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper, Strict])
def test_a_task_that_only_the_steps_tell_counts_if_the_script_ends_the_episode(run, wrap):
    class Late(Chore):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {**info, "task": self.chore}

    env = record(wrap(Late(["a", "b"], key="other")))
    for _ in range(4):
        env.reset(), env.step(0), env.step(0)
    assert finish(run).success_rates() == {"": 0, "a": 0, "b": 0}


def test_run_record_films_a_new_vector_env_for_each_task():
    monitor(record=True)
    for task in "abc":
        envs = gym.vector.SyncVectorEnv([lambda task=task: Chore([task])] * 2)
        envs.reset()
        for _ in range(11):
            envs.step([0, 0])
        envs.close()
    assert [(c.labels["task"], stamps(c.path)) for c in stored()] == [
        (task, whole_episode(0, 5)) for task in "abc"
    ]


def test_an_env_that_tells_nothing_has_no_rate(run):
    label(task="balance")
    play(record(PaintedEnv()), 2)
    assert finish(run).success_rates() == {}


def test_an_env_that_speaks_only_of_its_successes(run):
    class Proud(Chore):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {"success": True} if info["success"] else {}

    play(record(Proud(["hard", "easy"], key="other")), 4)
    assert finish(run).success_rates() == {"": 0.5}


@pytest.mark.parametrize("way", ["record", "--record", "hand-written"])
def test_a_script_that_ends_its_episodes_itself_has_the_last_one_counted(run, way):
    monitor(record=way == "--record")
    for task in ("a", "b"):
        label(task=task)
        env = gym.make("Chore-v0", tasks=["lucky", "hard"], lengths=[99], render_mode="rgb_array")
        env = record(env) if way == "record" else env
        for episode in range(2 if task == "a" else 3):
            env.reset()
            frames = [env.step(0) and way == "hand-written" and env.render() for _ in range(12)]
            if way == "hand-written" and not episode:
                imageio.mimsave("rollout.mp4", frames)
        env.close()
    assert finish(run).success_rates() == {"": 0.6, "a": 0.5, "b": 2 / 3}


def test_an_episode_that_the_end_of_training_cuts_off_is_no_failure(run):
    play(env := record(Chore(["easy"])), 2)
    env.reset(), env.step(0)
    assert finish(run).success_rates() == {"": 1, "easy": 1}


def test_a_partial_clip_says_that_it_has_seen_a_success():
    play(record(Chore(["lucky", "hard"]), max_frames=4), 2)
    assert [(clip.partial, clip.success_once) for clip in stored()] == [(True, True), (True, None)]


def test_the_rate_is_kept_apart_by_key_and_from_the_scripts_own(run, capsys):
    run.summary["videos/success_rate"] = "mine"
    play(record(Chore(["hard"])))
    play(record(Chore(["v1.2/é*", "easy"]), key="eval/videos"), 2)
    logged = finish(run)
    assert logged.success_rates() == {"": "mine", "hard": 0}
    assert logged.success_rates("eval/videos") == {"": 0.5, "v1.2/é*": 0, "easy": 1}
    assert "'videos/clip_success_rate'" in capsys.readouterr().err


def test_the_rate_carries_on_after_a_resume():
    for task in ("easy", "hard"):
        script(f"""
            from support.painted import Chore
            wandb.init(id="same", resume="allow")
            play(wandb_rlvideo.record(Chore(["{task}"])), 2)
        """)
    assert {"": 0.5, "easy": 1, "hard": 0} in [each.success_rates() for each in histories()]


def test_a_rollout_takes_its_last_info_or_each_steps():
    frames = [paint(0, 0, n) for n in range(3)]
    each_step = {"success": [0, 1, 0], "reward_ctrl": np.array([1, 2, 4]), "task": "push"}
    with Recorder(info_keys="cost") as recorder:
        recorder.episode(frames, [1] * 3, info={"success": True, "cost": 3, "reward_ctrl": 4})
        recorder.episode(frames, [1] * 3, info=each_step)
        recorder.episode(frames, [1] * 3, dones=[0, 1, 1], info=each_step)
        recorder.episode(frames, [1] * 3, info=[{"success": n == 0} for n in range(3)])
        recorder.episode(frames, [1] * 2, info={"success": np.array([0, 0, 1])})
        with pytest.raises(ValueError, match="a list of 3 with each step's, got 2"):
            recorder.episode(frames, [1] * 3, info=[{}, {}])
    assert [(c.is_success, c.success_once, c.reward_terms, c.labels) for c in stored()] == [
        (True, True, {}, {}),
        (False, True, {"ctrl": 7}, {"task": "push"}),
        (True, True, {"ctrl": 3}, {"task": "push"}),
        (False, True, {}, {}),
        (True, True, {}, {}),
    ]
    assert stored()[0].info == {"cost": 3}


def test_a_keep_function_gets_the_labels_and_both_kinds_of_success():
    seen = []
    play(record(Chore(TASKS), keep=lambda clip: seen.append(clip)), 3)
    assert [(c.labels["task"], c.is_success, c.success_once) for c in seen] == [
        ("easy", True, True),
        ("lucky", False, True),
        ("hard", False, False),
    ]


class Paying(Chore):
    """Later episodes earn more, and easy ones far more."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.episode + 100 * (self.chore == "easy"), *rest


@pytest.mark.parametrize("told", ["by the env", "after the reset"])
@pytest.mark.parametrize(
    ("options", "episodes"),
    [
        ({}, [0, 1]),
        ({"every_episodes": 2}, [0, 1, 4, 5]),
        ({"every_steps": 20}, [0, 1, 4, 5]),
        ({"keep": "best"}, [6, 7]),
        ({"keep": "worst", "every_episodes": 2}, [0, 1, 4, 5]),
    ],
)
def test_each_task_has_its_turn(options, episodes, told):
    env = record(Paying(key="task" if told == "by the env" else "other"), **options)
    for _ in range(8):
        _, info = env.reset()
        if "other" in info:
            label(task=info["other"])
        for _ in range(5):
            env.step(0)
    env.close()
    assert [(clip.labels["task"], stamps(clip.path)) for clip in stored()] == [
        (["easy", "hard"][n % 2], whole_episode(n, 5)) for n in episodes
    ]


def test_keep_goes_by_a_task_that_is_told_only_in_the_steps():
    class Late(Paying):
        def step(self, action):
            return *super().step(action)[:4], {"task": self.chore}

    with record(Late(key="other"), keep="best") as env:
        play(env, 4)
    assert [(clip.episode, clip.labels["task"]) for clip in stored()] == [(2, "easy"), (3, "hard")]


@given(tasks=st.lists(st.sampled_from("abc"), max_size=40), every=st.integers(1, 5))
def test_in_any_order_each_task_gets_its_share_of_episodes(tasks, every):
    schedule, counts = Schedule(None, every, None), Counter()
    for episode, task in enumerate(tasks):
        schedule.begin_episode(task)
        assert schedule.take_due(0, episode, 0.0) == (counts[task] % every == 0)
        schedule.end_episode(0.0)
        counts[task] += 1


@pytest.mark.parametrize(("tasks", "seconds"), [(1, 0.1), (10, 0.1), (90, 30), (5000, 30)])
def test_by_default_many_tasks_cost_no_more_than_one(tasks, seconds, monkeypatch):
    now, cost, schedule, clips = 0.0, Cost(), PacedSchedule(None, None, None), Counter()
    monkeypatch.setattr("time.monotonic", lambda: now)
    for episode in range(20_000):
        schedule.begin_episode(task := str(episode % tasks))
        if schedule.take_due(0, episode, now):
            schedule.begin_clip(cost, "videos")
            now, clips[task] = now + seconds, clips[task] + 1
            schedule.charge(cost, seconds)
        schedule.end_episode(now := now + 5)
        assert cost.seconds <= 0.05 * now + 60 + 2 * seconds
    assert clips.total() <= now / 300 + 6 * min(tasks, 100)
    assert len(clips) >= min(tasks, 90)


def test_run_record_follows_envs_that_one_loop_plays_in_turn(run):
    monitor(record=True)
    envs = [Chore([task]) for task in ("easy", "hard", "lucky")]
    for env in envs * 2:
        play(env)
    logged = finish(run)
    assert [clip["label/task"] for clip in logged.clips()] == ["easy", "hard", "lucky"]
    assert logged.success_rates() == {"": 2 / 3, "easy": 1, "hard": 0, "lucky": 1}


def test_tasks_in_sub_envs_that_are_not_followed_are_mentioned(capsys):
    envs = record(gym.vector.SyncVectorEnv([PaintedEnv] * 2))
    envs.label(task=["a", "b"])
    (notice,) = notices(capsys.readouterr().err)
    assert "only sub-env 0" in notice


@pytest.mark.parametrize("options", [{}, {"frames": "substeps"}, {"replay": True}])
def test_terms_are_signals_and_totals(run, options):
    play(record(Skip(gym.make("Chore-v0", render_mode="rgb_array")), **options))
    (logged,), (clip,) = finish(run).clips(), stored()
    assert (logged["reward/ctrl"], logged["reward/run"]) == (-15, 2.5)
    assert {name: each.tolist() for name, each in clip.signals().items()} == {
        "reward": [8, 2],
        "reward/ctrl": [-10, -5],
        "reward/run": [2, 0.5],
    }


@pytest.mark.parametrize("options", [{}, {"frames": "substeps"}])
def test_a_wrappers_terms_join_those_from_beneath(options):
    play(record(Judge(Skip(Chore())), **options))
    assert stored()[0].reward_terms == {"bonus": 2, "ctrl": -15, "run": 2.5}
    assert stored()[0].signals()["reward/bonus"].tolist() == [1, 1]


@pytest.mark.parametrize("is_scalarised", [False, True])
def test_the_parts_of_a_vector_reward(is_scalarised):
    env = PaintedEnv(reward=np.array([1.0, -3.0]))
    play(record(gym.wrappers.TransformReward(env, np.sum) if is_scalarised else env))
    (clip,) = stored()
    assert clip.reward_terms == {"0": 5, "1": -15}
    assert clip.episode_return == (-10 if is_scalarised else None)
    assert clip.signals()["reward/1"].tolist() == [-3] * 5


def test_which_entries_are_terms():
    info = {"reward_ctrl": 1, "reward/alive": True, "grasp_reward": np.float32(3), 7: 1}
    info |= {"rewards": {"speed": 4, "lane_reward": 5, "total": 9}, "reward_text": "no"}
    info |= {"unscaled_reward": 9, "episode_reward": 9, "vector_reward": [1, 2], "reward": 9}
    assert infos.terms_in(info, 1.0) == {"ctrl": 1, "alive": 1, "grasp": 3, "speed": 4, "lane": 5}


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_terms_are_read_only_while_a_clip_is_open(wrap, monkeypatch):
    calls, terms_in = [], infos.terms_in
    monkeypatch.setattr(infos, "terms_in", lambda *a: calls.append(a) or terms_in(*a))
    play(record(wrap(Chore(["easy"], lengths=[50])), max_frames=4), 3)
    assert {info["reward_ctrl"] for info, _ in calls} == {-1, -2, -3, -4}


def test_a_clip_that_begins_in_mid_episode_has_no_false_totals():
    env = record(Chore(["easy"], lengths=[9]), mid_episode=True, max_frames=5, every_steps=6)
    play(env)
    clip = stored()[-1]
    assert (clip.episode_return, clip.reward_terms) == (18, {})
    assert clip.signals()["reward/ctrl"].tolist() == [-7, -8, -9]
