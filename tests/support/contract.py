"""One suite that every env API must pass with the same clips. A subclass says how to drive it."""

import gymnasium as gym
import numpy as np
import pytest

from support.painted import (
    SIDE,
    Chore,
    Clipped,
    Lives,
    PaintedEnv,
    Skip,
    decode,
    read_stamp,
    stamps,
    whole_episode,
)
from support.runs import numbers, stored
from wandb_rlvideo import label, monitor, record
from wandb_rlvideo._base import signal_file


def whole(clips):
    return [clip for clip in clips if not clip.partial]


def steps_in(clip):
    return [step for _, _, step in stamps(clip.path)]


def shown(clip, name):
    """For each frame, its painted step and the value of the signal that belongs to it."""
    signals = signal_file.read(clip.path)
    values = [signals.by_name[name][n].tolist() if n >= 0 else None for n in signals.frame_steps]
    return list(zip(steps_in(clip), values, strict=True))


class Annotating:
    """Before each step, it annotates each sub-env with the step's index, and with its lane."""

    def __init__(self, env, lanes):
        self._env, self._lanes, self._steps = env, lanes, 0

    def __getattr__(self, name):
        if name in ("step", "step_async", "step_and_maybe_reset", "move"):
            rows = np.stack([np.full(self._lanes, self._steps), np.arange(self._lanes)], axis=1)
            self._env.annotate(index=rows[:, 0], both=rows)
            self._steps += 1
        return getattr(self._env, name)


class Goal(gym.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, _ = self.env.step(action)
        arrived = self.unwrapped.steps == 2
        return observation, reward, arrived, truncated, {"is_success": arrived}


class Contract:
    num_envs = 1
    calls_in_a_step = 1  # more where agents take turns
    has_last_frame = True
    an_attribute = "metadata"

    def build(self, factories):
        raise NotImplementedError

    def drive(self, env, steps):
        """Reset, and step `steps` times through any episode ends."""
        raise NotImplementedError

    def painted(self, wrap=lambda env: env, lengths=((5, 3), (8,), (4,)), **options):
        def factory(lane):
            return lambda: wrap(PaintedEnv(lengths[lane], lane=lane, **options))

        return self.build([factory(lane) for lane in range(self.num_envs)])

    def film(self, env, steps, **options):
        env = record(env, **({"every_episodes": 1} | options))
        self.drive(env, steps)
        env.close()
        return whole(stored())

    def film_annotated(self, env, steps, **options):
        env = record(env, every_episodes=1, **options)
        self.drive(Annotating(env, self.num_envs // self.calls_in_a_step), steps)
        env.close()
        return whole(stored())

    def expected(self, episode, length, lane=0):
        return whole_episode(episode, length - (not self.has_last_frame), lane)

    @pytest.mark.parametrize("frames", ["render", "obs"])
    def test_every_episode_in_full(self, frames):
        clips = self.film(self.painted(pixels=frames == "obs"), 16, frames=frames)[:3]
        lengths = [5, 3, 5]
        assert [stamps(c.path) for c in clips] == [self.expected(*e) for e in enumerate(lengths)]
        assert [n[1:] for n in numbers(clips)] == [(0, 10, 5), (1, 6, 3), (2, 10, 5)]
        assert clips[0].global_step == 5 * self.num_envs
        assert all(clip.terminated and not clip.truncated for clip in clips)

    def test_monitor_finds_it_and_films_it_as_record_does(self):
        wanted = self.film(self.painted(), 16)
        with monitor(record={"every_episodes": 1, "directory": "found"}):
            self.drive(env := self.painted(), 16)
            env.close()
        found = whole(stored("found"))
        assert numbers(found) == numbers(wanted) != [], (numbers(found), numbers(wanted))
        for ours, theirs in zip(found, wanted, strict=True):  # a sub-env may show one frame more
            assert stamps(ours.path)[: theirs.frames] == stamps(theirs.path)

    @pytest.mark.parametrize("frames", ["render", "obs"])
    def test_a_stride_takes_every_third_frame_and_the_last(self, frames):
        env = self.painted(lengths=[(8, 4)] * 3, pixels=frames == "obs")
        clips = self.film(env, 14, frames=frames, frame_stride=3)[:2]
        end = None if self.has_last_frame else -1
        assert [steps_in(clip) for clip in clips] == [[0, 3, 6, 8][:end], [0, 3, 4][:end]]
        assert [n[1:] for n in numbers(clips)] == [(0, 16, 8), (1, 8, 4)]
        assert clips[0].global_step == 8 * self.num_envs

    def test_each_step_has_its_reward_and_its_annotations(self):
        first, second = self.film_annotated(self.painted(), 10)[:2]
        steps = [clip.signals()["index"] // self.calls_in_a_step for clip in (first, second)]
        assert steps[0].tolist() == [0, 1, 2, 3, 4]
        assert steps[1].tolist() in ([5, 6, 7], [6, 7, 8])  # a reset may take a step of its own
        assert second.signals()["reward"].tolist() == [2, 2, 2]
        indices = second.signals()["index"].tolist()
        expected = [*enumerate(indices), (3, None)]
        assert shown(second, "index") == expected[: 3 + self.has_last_frame]

    def test_labels_hold_from_the_next_step_on(self):
        env = record(self.painted(), every_episodes=1)
        env.label(task="first")
        label(robot="arm")
        self.drive(env, 6)
        label(task="second", robot=None)
        self.drive(env, 12)
        env.close()
        first, *_, last = whole(stored())
        assert (first.labels, last.labels) == (
            {"robot": "arm", "task": "first"},
            {"task": "second"},
        )

    def test_only_the_scheduled_episodes(self):
        clips = self.film(self.painted(), 20, every_episodes=3)[:2]
        assert [stamps(clip.path) for clip in clips] == [self.expected(0, 5), self.expected(3, 3)]

    def test_an_extra_reset_leaves_the_first_clip(self):
        env = record(self.painted(lengths=[(5,)] * 3))
        self.drive(env, 0)
        self.drive(env, 6)
        env.close()
        assert numbers(stored()) == [(5 * self.num_envs, 0, 10, 5)]

    def test_a_clip_may_start_in_mid_episode(self):
        env = self.painted(lengths=[(99,)] * 3)
        self.film(env, 12, every_steps=7 * self.num_envs, mid_episode=True, max_frames=3)
        assert [steps_in(clip) for clip in stored()] == [[0, 1, 2], [7, 8, 9]]

    def test_passes_for_its_kind(self):
        plain = self.painted()
        env = record(plain)
        assert isinstance(env, type(plain))
        assert getattr(env, self.an_attribute) is getattr(plain, self.an_attribute)
        env.close()


class WrappersContract(Contract):
    def test_three_lives_under_clipping_are_one_clip_with_the_raw_score(self):
        lengths = [(30,)] * 3
        env = self.painted(lambda env: Clipped(Lives(env, 10)), lengths, reward=5)
        clips = self.film(env, 62)
        assert [n[1:] for n in numbers(clips)] == [(0, 150, 30), (1, 150, 30)]
        for episode, clip in enumerate(clips):
            seen = stamps(clip.path)
            assert seen == sorted(set(seen))
            assert (seen[0], seen[-1]) == ((0, episode, 0), (0, episode, 30))
            assert len(seen) >= 29  # same-step autoreset passes over the frame of a lost life

    def test_substeps_are_filmed_beneath_frame_skip(self):
        env = self.painted(Skip, [(10, 7)] * 3)
        clips = self.film(env, 7, frames="substeps")[:2]
        assert [stamps(clip.path) for clip in clips] == [whole_episode(0, 10), whole_episode(1, 7)]
        assert numbers(clips)[0] == (3 * self.num_envs, 0, 20, 10)

    def test_signals_stay_on_their_frames_beneath_frame_skip(self):
        clip = self.film_annotated(self.painted(Skip, [(10,)] * 3), 4, frames="substeps")[0]
        assert clip.signals()["reward"].tolist() == [8, 8, 4]
        assert shown(clip, "index") == [*((n, n // 4) for n in range(10)), (10, None)]

    def test_a_lost_life_leaves_signals_in_step(self):
        clip = self.film_annotated(self.painted(lambda env: Lives(env, 3), [(5,)] * 3), 7)[0]
        assert clip.signals()["reward"].tolist() == [2, 2, 4, 2]  # the reset took a step
        assert clip.signals()["index"].tolist() in ([0, 1, 2, 3], [0, 1, 2, 4])
        assert shown(clip, "index")[-2:] == [(4, clip.signals()["index"][-1]), (5, None)]

    def test_a_stride_counts_substeps(self):
        clips = self.film(self.painted(Skip, [(14, 7)] * 3), 8, frames="substeps", frame_stride=3)
        assert [steps_in(clip) for clip in clips[:2]] == [[0, 3, 6, 9, 12, 14], [0, 3, 6, 7]]

    def test_a_stride_ends_where_a_wrapper_ends_the_game(self):
        clips = self.film(self.painted(Goal), 6, frame_stride=3)[:2]
        assert [stamps(clip.path) for clip in clips] == [[(0, n, 0), (0, n, 2)] for n in (0, 1)]

    def test_the_task_success_and_terms_are_read_beneath_frame_skip(self):
        env = self.build([lambda: Skip(Chore(["lucky", "hard"]))] * self.num_envs)
        first, second = self.film(env, 6)[:2]
        assert first.caption.endswith("task: lucky · mid-episode success")
        assert second.caption.endswith("task: hard · failure")
        assert first.reward_terms == {"ctrl": -15, "run": 2.5}
        assert first.signals()["reward/ctrl"].tolist() == [-10, -5]

    def test_a_wrapper_may_end_the_game(self):
        first, second = self.film(self.painted(Goal), 6)[:2]
        assert numbers([first]) == [(2 * self.num_envs, 0, 4, 2)]
        assert (first.terminated, first.is_success) == (True, True)
        assert stamps(second.path) == whole_episode(1, 2)


class VectorContract(Contract):
    num_envs = 3

    def test_a_list_of_sub_envs_gives_each_its_own_clips(self):
        clips = self.film(self.painted(), 8, env_index=[0, 1], every_episodes=100)
        assert [(c.env_index, c.episode_length, c.global_step) for c in clips] in (
            [(0, 5, 15), (1, 8, 24)],
            [(1, 8, 24), (0, 5, 15)],
        )
        assert sorted(stamps(c.path) for c in clips) == [
            self.expected(0, 5),
            self.expected(0, 8, 1),
        ]

    def test_each_sub_env_keeps_its_own_row_of_a_signal(self):
        clips = self.film_annotated(self.painted(), 5, env_index=[2, 0])
        rows = {clip.env_index: clip.signals()["both"].tolist() for clip in clips}
        assert rows == {0: [[n, 0] for n in range(5)], 2: [[n, 2] for n in range(4)]}

    def test_each_sub_env_has_its_own_row_of_a_label(self):
        label(task=["a", "b", "c"], robot="arm")
        clips = self.film(self.painted(), 5, env_index=[2, 0])
        assert {clip.env_index: clip.labels for clip in clips} == {
            0: {"task": "a", "robot": "arm"},
            2: {"task": "c", "robot": "arm"},
        }

    def test_one_other_sub_env(self):
        (clip,) = self.film(self.painted(), 9, env_index=2, every_episodes=100)
        assert stamps(clip.path) == self.expected(0, 4, lane=2)

    @pytest.mark.parametrize("source", ["render", "obs"])
    def test_all_makes_one_grid(self, source):
        env = self.painted(pixels=source == "obs")
        (clip,) = self.film(env, 7, env_index="all", frames=source, every_episodes=100, scale=1)
        frames = decode(clip.path)
        assert frames.shape[1:] == (2 * SIDE, 2 * SIDE, 3)
        tiles = frames[3, :SIDE, :SIDE], frames[3, :SIDE, SIDE:], frames[3, SIDE:, :SIDE]
        assert [read_stamp(tile) for tile in tiles] == [(0, 0, 3), (1, 0, 3), (2, 0, 3)]
        assert (clip.episode_return, clip.episode_length) == (9, 4.5)  # sub-envs 0 and 2 ended

    def test_an_index_out_of_range(self):
        env = self.painted()
        with pytest.raises(ValueError, match="from 0 to 2, got 3"):
            record(env, env_index=3)
        env.close()


class SubEnvsContract(VectorContract, WrappersContract):
    """For vector envs that are made of Python envs."""

    def renders(self, env):
        return list(env.get_attr("renders"))

    def test_only_the_followed_sub_env_renders(self):
        env = record(self.painted(), env_index=1)
        self.drive(env, 30)
        assert self.renders(env) == [0, 9, 0]
        env.close()

    def test_a_failing_render_leaves_the_sub_env_running(self, as_for_users, capsys):
        class Blind(gym.Wrapper):
            def render(self):
                if self.unwrapped.episode == 0:
                    raise OSError("no display")
                return self.env.render()

        clips = self.film(self.painted(Blind), 10)
        assert clips[0].episode == 1
        assert capsys.readouterr().err.count("OSError: no display") == 1

    def test_replay_needs_no_render_mode(self):
        def factory():
            return Clipped(Skip(gym.make("CartPole-v1")))

        env = record(self.build([factory] * self.num_envs), replay=True, env_index=1, episodes=2)
        self.drive(env, 12)
        env.close()
        (clip,) = stored()
        assert 8 <= clip.episode_return == clip.episode_length <= 12
        assert len(decode(clip.path)) == clip.frames in (6, 7, 8)
