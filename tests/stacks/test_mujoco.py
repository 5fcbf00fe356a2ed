"""MuJoCo, drawn from its states. No test here sets MUJOCO_GL or has a display, unless it says."""

import signal
import textwrap
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import wandb_rlvideo
from support.differential import assert_that_we_change_nothing
from support.fake_wandb_server import FakeWandbServer
from support.painted import decode, psnr, stamps, stream_info
from support.runs import (
    command,
    finish,
    histories,
    notices,
    script,
    stored,
    wait_for_orphans,
)
from support.slow import JumpingClock
from wandb_rlvideo import record
from wandb_rlvideo._film import drawing, drawing_worker, drawn_video

SMALL = {"width": 64, "height": 64, "terminate_when_unhealthy": False}
HOPPER = f"env = gym.make('Hopper-v5', max_episode_steps=8, **{SMALL})\n"
EPISODE = "env.reset(seed=0)\nfor _ in range(8): env.step(np.ones(3))\n"


@pytest.fixture(autouse=True)
def headless(monkeypatch):
    for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def hopper(steps, **options):
    return gym.make("Hopper-v5", max_episode_steps=steps, **SMALL | options)


def hop(env):
    env.reset(seed=0)
    while not env.step(np.ones(3))[3]:
        pass


def undrawn():
    return sorted(path.suffix for path in Path().rglob("undrawn/*"))


def without_opengl():
    """Variables under which neither library can be loaded."""
    Path("broken/OpenGL").mkdir(parents=True)
    Path("broken/OpenGL/__init__.py").write_text("raise ImportError('no such library')")
    return {"PYTHONPATH": f"{Path('broken').absolute()}:{Path(__file__).parent.parent}"}


def test_programs_on_real_envs_see_the_same_with_and_without_us(monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER")
    assert_that_we_change_nothing("support.headless_programs", "plain")


def test_the_picture_is_the_envs_own_with_all_that_the_script_changes():
    source = """
        import mujoco
        from wandb_rlvideo._film import drawing_worker
        from wandb_rlvideo._envs.simulators import camera_of

        def scripted(env, step):
            model, data, viewer = env.model, env.data, env.mujoco_renderer.viewer
            model.geom_rgba[-1] = step / 4, 1, 0, 1
            model.geom_size[-1, 0] *= 1.2
            model.body_pos[-1, 0] += 0.01
            data.geom_xpos[-2, 2] += 0.02  # as Meta-World sets its goal
            if step == 2:
                model.tex_data[:] = 255 - model.tex_data
                for texture in range(model.ntex):
                    mujoco.mjr_uploadTexture(model, viewer.con, texture)
            if step == 3:
                viewer.cam.distance *= 2
                viewer.vopt.flags[mujoco.mjtVisFlag.mjVIS_TRANSPARENT] = True

        for name, options in [
            ("Hopper-v5", {"camera_name": "track"}), ("Reacher-v5", {}), ("Humanoid-v5", {})
        ]:
            env = gym.make(name, render_mode="rgb_array", width=64, height=48, **options).unwrapped
            env.reset(seed=0)
            camera, scenes, pictures, model = camera_of(env), [], [], None
            for step in range(4):
                if step:
                    env.step(env.action_space.sample())
                    scripted(env, step)
                scenes.append(scene := camera.picture(env))
                scene.model = model = scene.model or model
                pictures.append(env.render())
            context, painter = drawing_worker.open_gl(), drawing_worker.Painter(is_draft=False)
            for scene, picture in zip(scenes, pictures):
                drawn = painter.picture(drawing_worker.Frame([scene], False))
                assert np.array_equal(drawn, picture), name
        os._exit(0)
    """
    script(source, env={"MUJOCO_GL": "osmesa"})


def test_a_clip_plays_in_real_time_and_its_signals_keep_their_frames(run, capsys):
    env = record(hopper(10), overlay=True)
    env.reset(seed=0)
    rewards = []
    for step in range(10):
        env.annotate(value=step)
        env.unwrapped.model.geom_rgba[1:] = (0, 0, 1, 1) if step >= 6 else (1, 0, 0, 1)
        rewards.append(env.step(np.ones(3))[1])

    (logged,), (clip,) = finish(run).clips(), stored()
    assert logged.numbers == (10, 0, pytest.approx(sum(rewards)), 10)
    assert " 25 fps" in stream_info(logged.path)
    pictures = decode(logged.path)[:, :256, :256].astype(int)
    blue = (pictures[..., 2] - pictures[..., 0] > 100).any(axis=(1, 2))
    assert blue.tolist() == [False, False, True]
    assert clip.signals()["value"].tolist() == [*range(10)]
    assert np.load(clip.path.with_suffix(".npz"))["frame_positions"].tolist() == [0, 5, 10]
    assert notices(capsys.readouterr().err) == ["1 clip recorded, 1 logged."]
    assert (undrawn(), env.unwrapped.mujoco_renderer.viewer) == ([], None)


def test_the_old_pictures_can_be_had_and_a_draft_is_nearly_the_same():
    options = {"live": {"frames": "render"}, "full": {"frame_stride": 1, "draft": False}}
    source = f"""for name, options in {options | {"draft": {"frame_stride": 1}}}.items():
    {HOPPER}    env = wandb_rlvideo.record(env, name, **options)
    env.reset(seed=0)
    for _ in range(8): env.step(np.ones(3))
"""
    assert "Traceback" not in script(source, env={"MUJOCO_GL": "osmesa"}).stderr
    live, full, draft = (decode(stored(name)[0].path) for name in (*options, "draft"))
    assert np.array_equal(live, full)
    assert 18 < psnr(draft, full) < 40


def test_a_gpu_would_draw_every_frame_and_rewards_add_up_otherwise(monkeypatch):
    jobs = []

    def draw(undrawn, video):
        job = drawing.Job(undrawn.states, undrawn.read()[1], video)
        jobs.extend(
            list(drawing_worker.chosen(job, needs_spares)) for needs_spares in (True, False)
        )
        raise drawing.Taken

    monkeypatch.setattr(drawing, "draw", draw)
    hop(record(hopper(6), overlay=True))
    wandb_rlvideo.flush()
    every, some = ({n: labels.signals().get("reward") for n, _, labels in job} for job in jobs)
    assert (list(every), list(some)) == ([*range(7)], [0, 5, 6])
    assert some[5] == pytest.approx(sum(every[n] for n in range(1, 6)))


@pytest.mark.parametrize(
    ("wrap", "options", "frames", "fps"),
    [
        (lambda env: gym.wrappers.MaxAndSkipObservation(env, 5), {}, 5, 25),
        (lambda env: gym.wrappers.MaxAndSkipObservation(env, 10), {"frames": "substeps"}, 5, 25),
        (lambda env: env, {"max_frames": 3}, 3, 25),
        (lambda env: env, {"fps": 60}, 21, 60),
    ],
)
def test_frames_and_rates(wrap, options, frames, fps):
    hop(record(wrap(hopper(20)), **options))
    (clip,) = stored()
    assert (clip.frames, len(decode(clip.path))) == (frames, frames)
    assert f" {fps} fps" in stream_info(clip.path)


def test_a_grid_of_workers_and_depth():
    envs = gym.vector.AsyncVectorEnv([lambda: hopper(4, render_mode="rgbd_tuple")] * 2)
    envs = record(envs, env_index="all", scale=1)
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(np.ones((2, 3)))
    envs.close()
    frames = decode(stored()[0].path)
    assert (len(frames), frames.shape[2]) == (2, 4 * 64)
    assert all(frames[-1, -64:, left : left + 64].std() > 10 for left in range(0, 256, 64))


def test_only_the_kept_episode_is_drawn_or_leaves_a_file():
    env = record(hopper(30, terminate_when_unhealthy=True), keep="worst")
    lengths = []
    for action in (0, -1, 0):
        env.reset(seed=0)
        lengths.append(1)
        while not any(env.step(np.full(3, action))[2:4]):
            lengths[-1] += 1
    env.close()
    assert [(clip.episode, clip.episode_length) for clip in stored()] == [(1, lengths[1])]
    assert sum(path.is_file() for path in Path("wandb").rglob("*")) == 3


def test_ppo_with_no_edit_trains_and_is_filmed():
    Path("train.py").write_text("""
from stable_baselines3 import PPO
PPO("MlpPolicy", "Hopper-v5", n_steps=256).learn(256)
""")
    said = notices(command("run", "--record", "train.py").stderr)
    assert "Hopper-v5, from MuJoCo's states" in said[0]
    frames = decode(stored()[0].path)
    assert frames.shape[1:] == (480, 480, 3)
    assert 10 < psnr(frames[0], frames[-1]) < 40


def test_an_own_render_that_has_no_opengl_is_tried_once_at_most_and_states_stand_in():
    source = """
        import mujoco
        from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

        class Painting(HopperEnv):
            def render(self):
                return paint(1, 2, 3)

        class Passing(gym.Wrapper):
            def render(self):
                return self.env.render()

        class OwnRenderer(HopperEnv):
            def render(self):
                print("tried")
                return mujoco.Renderer(self.model, 48, 48).render()

        class OnlyAWindow(HopperEnv):
            def render(self):
                print("never called")

        small = {"width": 48, "height": 48}
        kinds = Painting(), Passing(HopperEnv(**small)), OwnRenderer(**small), OnlyAWindow(**small)
        for env in kinds:
            env = wandb_rlvideo.record(env, every_episodes=1, scale=1)
            for _ in range(1 + isinstance(env, OwnRenderer)):
                env.reset()
                env.step(np.ones(3))
            env.close()
    """
    result = script(source)
    assert result.stdout == "tried\n"
    assert result.stderr.count("set MUJOCO_GL to egl or osmesa") == 1
    painted, *drawn = stored()
    assert stamps(painted.path) == [(1, 2, 3)] * 2
    assert [decode(clip.path).shape for clip in drawn] == [(2, 48, 48, 3)] * 4


@pytest.mark.parametrize("back_end", ["egl", "osmesa"])
def test_an_own_render_leaves_the_scripts_context_and_textures(back_end):
    source = """
        import gc, mujoco
        from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

        class Flipped(HopperEnv):
            def render(self):
                return super().render()[::-1]

        class OwnRenderer(HopperEnv):
            renderer = None
            def render(self):
                self.renderer = self.renderer or mujoco.Renderer(self.model, 48, 48)
                self.renderer.update_scene(self.data)
                return self.renderer.render()

        class NewRenderer(OwnRenderer):
            def render(self):
                self.renderer = self.renderer and self.renderer.close()
                return super().render()

        with wandb_rlvideo.record(NewRenderer(), "before any context of the script's") as env:
            env.reset()
            env.step(np.ones(3))

        training = HopperEnv(render_mode="rgb_array", width=48, height=48)
        expected = training.render()
        for build, closes in [(Flipped, True), (OwnRenderer, True), (OwnRenderer, False)]:
            env = wandb_rlvideo.record(build(width=48, height=48))
            env.reset()
            for _ in range(2):
                env.step(np.ones(3))
                assert np.array_equal(training.render(), expected)
            if closes:
                env.close()
            del env
            gc.collect()
            assert np.array_equal(training.render(), expected)
        training.close()
    """
    assert "Traceback" not in script(source, env={"MUJOCO_GL": back_end}).stderr
    assert [decode(clip.path).std(axis=(1, 2, 3)).min() > 10 for clip in stored()] == [True] * 3


def test_with_no_opengl_the_states_stay_for_sync_and_doctor_says_why():
    broken = without_opengl()
    source = f"wandb.init()\n{HOPPER}env = wandb_rlvideo.record(env, every_episodes=1)\n"
    first, account = notices(script(source + 2 * EPISODE, env=broken).stderr)
    assert "libosmesa6" in first
    assert account.startswith("2 clips recorded, 0 logged. 2 kept as MuJoCo's states")
    assert "libosmesa6" in command("doctor", env=broken).stdout
    assert "libosmesa6" in command("sync", env=broken, code=1).stderr
    assert "Would draw 2 clips" in command("sync", "--dry-run").stdout

    assert "Sent 2 clips" in command("sync").stdout
    assert [each[:2] for each in histories()[-1].numbers()] == [(8, 0), (16, 1)]
    assert [(c.frames, len(c.signals()["reward"])) for c in stored()] == [(3, 8)] * 2
    assert undrawn() == []


def test_the_next_back_end_is_tried_if_one_fails(monkeypatch):
    monkeypatch.setattr(drawing, "_proven", [])
    monkeypatch.setenv("MUJOCO_EGL_DEVICE_ID", "99")
    assert drawing.what_would_draw().endswith("in software, through osmesa")


def test_a_crash_of_the_drawing_process_is_one_warning(as_for_users, capsys, run, monkeypatch):
    Path("crashing").mkdir()
    Path("crashing/sitecustomize.py").write_text(
        "import mujoco, os; mujoco.mjr_render = lambda *_: os.abort()"
    )
    monkeypatch.syspath_prepend("crashing")
    env = record(hopper(4), every_episodes=1)
    hop(env)
    hop(env)
    assert finish(run).clips() == []
    warning, account = notices(capsys.readouterr().err)
    assert "drawing a clip failed" in warning
    assert "exited with code -6" in warning
    assert "2 kept as MuJoCo's states" in account


@pytest.mark.parametrize("has_handler", [True, False])
def test_at_sigterm_the_row_goes_first_and_sync_draws_the_clip(has_handler):
    source = f"""
run = wandb.init(id="job", project="p")
if {has_handler}:
    signal.signal(signal.SIGTERM, lambda *_: (run.finish(), os.kill(os.getpid(), signal.SIGKILL)))
env = wandb_rlvideo.record(gym.make('Hopper-v5', max_episode_steps=60, **{SMALL}))
run.log({{"loss": 1}}, step=5)
env.reset(seed=0)
for _ in range(60): env.step(np.ones(3))
os.kill(os.getpid(), signal.SIGTERM)
"""
    with FakeWandbServer() as server:
        script(source, env=server.env, code=-signal.SIGKILL if has_handler else -signal.SIGTERM)
        wait_for_orphans()
        assert undrawn() == [".json", ".npz", ".states"]
        run = server.runs["p/job"]
        if has_handler:
            assert ([row["loss"] for row in run.history], run.exit_code) == ([1], 0)
        command("sync", env=server.env)
    (video,), (clip,) = run.summary["videos/extra_" + stored()[0].id]["videos"], stored()
    assert run.files[video["path"]] == clip.path.read_bytes()
    assert (clip.episode_length, clip.frames) == (60, 13)


def test_the_default_schedule_waits_for_the_drawing_and_states_are_bounded(monkeypatch, capsys):
    clock, release = JumpingClock(monkeypatch), threading.Event()

    def draw(*_):
        release.wait()
        raise drawing.NoOpenGL

    monkeypatch.setattr(drawing, "draw", draw)
    monkeypatch.setattr(drawn_video, "MOST_UNDRAWN_MB", 1)
    env, counts = record(hopper(2)), []
    for episode in range(5):
        hop(env)
        counts.append(undrawn().count(".states"))
        if episode:
            release.set()
            wandb_rlvideo.flush()
        clock.seconds += 400
    assert counts == [1, 1, 2, 2, 2]
    assert "clips are skipped while 1 MB" in capsys.readouterr().err


def test_cameras_are_chosen_by_name_or_id_and_shown_side_by_side():
    source = """
        from support.painted import decode, psnr
        options = {"render_mode": "rgb_array", "width": 64, "height": 64, "max_episode_steps": 2}
        make = lambda name: gym.make("HumanoidStandup-v5", camera_name=name, **options)

        def last_frame(camera, env):
            env = wandb_rlvideo.record(env, camera=camera, draft=False, scale=1)
            env.reset(seed=0)
            for _ in range(2):
                env.step(np.ones(env.action_space.shape))
            wandb_rlvideo.flush()
            return decode(wandb_rlvideo.clips()[-1].path)[-1]

        path = os.path.join(os.path.dirname(gym.envs.mujoco.__file__), "assets/humanoidstandup.xml")
        side = '<worldbody><camera name="side" pos="0 -3 1" xyaxes="1 0 0 0 0.3 1"/>'
        open("two.xml", "w").write(open(path).read().replace("<worldbody>", side))
        options["xml_file"] = os.path.abspath("two.xml")
        own = {}
        for name in ("side", "track"):
            (env := make(name)).reset(seed=0)
            for _ in range(2):
                env.step(np.ones(env.action_space.shape))
            own[name] = env.render()
        assert psnr(own["side"], own["track"]) < 20
        assert psnr(last_frame("side", make("track")), own["side"]) > 27
        workers = gym.vector.AsyncVectorEnv([lambda: make("side")], context="spawn")
        both = last_frame([1, "side"], workers)[-64:]
        assert psnr(both[:, :64], own["track"]) > 27 < psnr(both[:, 64:], own["side"])
        workers.close()
    """
    body = textwrap.indent(textwrap.dedent(source), "    ")
    code = f"import gymnasium.envs.mujoco\nif __name__ == '__main__':{body}"
    script(code, env={"MUJOCO_GL": "osmesa"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": "trak"}, r"no camera 'trak'\. Its cameras are 'track' \(0\)"),
        ({"camera": ["track", 1]}, "no camera 1"),
        ({"camera": ""}, "no camera ''"),
        ({"camera": []}, "must list 1 to 64"),
        ({"camera": -1}, "at least 0"),
        ({"camera": 0, "frames": "render"}, "can't have frames="),
        ({"camera": 0, "replay": True}, "can't have replay=True"),
    ],
)
def test_a_wrong_camera_is_refused_at_set_up(options, message):
    with pytest.raises(ValueError, match=message):
        record(hopper(2), **options)


def test_a_camera_needs_a_mujoco_model():
    with pytest.raises(ValueError, match="cameras of a MuJoCo model"):
        record(gym.make("CartPole-v1"), camera="track")


def test_the_camera_flag():
    Path("train.py").write_text(f"import gymnasium as gym, numpy as np\n{HOPPER}{EPISODE}")
    said = command("run", "--record", "--camera", "side", "train.py").stderr
    assert "no camera 'side'. Its cameras are 'track' (0)." in said
    command("run", "--record", "--camera", "0", "train.py")
    assert [clip.episode_length for clip in stored()] == [8]


def test_gymnasiums_reward_terms_add_up_to_the_return():
    hop(record(hopper(12), overlay=True))
    (clip,) = stored()
    assert clip.reward_terms.keys() == {"forward", "ctrl", "survive"}
    assert sum(clip.reward_terms.values()) == pytest.approx(clip.episode_return)
    signals = clip.signals()
    assert signals.pop("reward") == pytest.approx(sum(signals.values()))


def test_the_best_of_each_task_waits_on_disk_and_is_drawn_at_the_end():
    env = record(hopper(3), keep="best")
    for task in "abab":
        env.label(task=task)
        hop(env)
    env.close()
    assert [(clip.episode, clip.labels["task"]) for clip in stored()] == [(0, "a"), (1, "b")]
    assert [*Path().rglob("*.part"), *undrawn()] == []
