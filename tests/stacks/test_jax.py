"""A Recorder inside jit."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import wandb

import wandb_rlvideo
from support.painted import paint, stamps, stream_info, whole_episode
from support.runs import finish, history, notices, numbers, script, stored
from wandb_rlvideo import Recorder
from wandb_rlvideo._recorder import rendered_video, traced

LENGTH, T = 7, 3  # of an episode, and of an update


def draw(state):
    return paint(int(state["seed"]), int(state["t"]) // LENGTH, int(state["t"]) % LENGTH)


def train(recorder, seed=0, updates=5, with_step=True, after_update=lambda step: None):
    def update(t, _):
        times = t + jnp.arange(T)
        states = {
            "t": times,
            "seed": jnp.full(T, seed),
            "key": jax.random.split(jax.random.key(0), T),
        }
        step = (t + T) * 16
        dones = times % LENGTH == LENGTH - 1
        recorder.extend(states, jnp.full(T, 0.5 + seed), dones, step=step if with_step else None)
        after_update(step)
        return t + T, None

    return jax.lax.scan(update, 0, length=updates)[0]


def recorder_for(**options):
    return Recorder(draw, num_envs=16, **({"every_episodes": 1} | options))


BOTH_EPISODES = [(112, 0, 3.5, 7), (224, 1, 3.5, 7)]


@pytest.mark.parametrize("with_step", [True, False])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.jit(f)(0),
        lambda f: jax.jit(jax.vmap(f))(jnp.arange(3)),
        lambda f: jax.vmap(jax.vmap(f), axis_name="seeds")(jnp.arange(4).reshape(2, 2)),
        lambda f: jax.grad(lambda seed: f(seed) * seed)(0.0),
    ],
    ids=["jit", "vmap", "vmap twice", "grad"],
)
def test_episodes_span_updates(transform, with_step, run):
    recorder = recorder_for()
    transform(lambda seed: train(recorder, seed, with_step=with_step))
    clips = finish(run).clips()
    assert [clip.numbers for clip in clips[:2]] == BOTH_EPISODES
    assert [stamps(clip.path) for clip in clips[:2]] == [whole_episode(n, 6) for n in (0, 1)]
    assert len(clips) == 3


def test_steps_follow_what_a_callback_of_the_script_logs(run):
    def log(step):
        jax.debug.callback(lambda n: wandb.log({"global_step": 1000 + int(n)}), step, ordered=True)

    recorder = recorder_for()
    jax.jit(lambda: train(recorder, with_step=False, after_update=log))()
    assert finish(run).numbers()[:2] == [(1112, 0, 3.5, 7), (1224, 1, 3.5, 7)]


def test_options_may_be_jax_numbers():
    with recorder_for(fps=1 / jnp.float32(0.02), max_frames=jnp.array(2)) as recorder:
        train(recorder, updates=1)
    assert stored()[0].frames == 2
    assert "50 fps" in stream_info(stored()[0].path)


@pytest.mark.parametrize(("first", "whole"), [(3, 2), (1, 1)], ids=["a seed", "a warm-up"])
def test_a_second_training_starts_a_new_episode_and_films_it(first, whole):
    recorder = recorder_for(every_episodes=99)
    for updates in (first, 3):
        train(recorder, updates=updates)
    assert [(n[0], *n[2:]) for n in numbers(stored()) if n[2]] == [(112, 3.5, 7)] * whole


def test_the_step_outgrows_32_bits():
    recorder, states = recorder_for(), {"seed": jnp.zeros(1), "t": jnp.zeros(1)}
    film = jax.jit(lambda n: recorder.extend(states, [1], [True], step=n * 2**27))
    for n in (15, 16, 17):
        film(n)
    assert [clip.global_step for clip in stored()] == [n * 2**27 for n in (15, 16, 17)]


def test_add_is_refused_if_only_its_state_is_traced():
    with pytest.raises(ValueError, match="extend"):
        jax.jit(lambda t: recorder_for().add({"t": t}, 1.0, False))(0)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "bfloat16", "complex64"])
def test_one_callback_carries_every_leaf(dtype):
    seen, leaf = [], jnp.arange(6).reshape(2, 3).astype(dtype)
    recorder = Recorder(lambda state: seen.append(state) or paint(0, 0, 1))
    film = lambda x: recorder.episode({"a": x, "b": (x[:, 0], "text")}, jnp.ones(2))  # noqa: E731
    assert str(jax.make_jaxpr(film)(leaf)).count("debug_callback[") == 1
    jax.jit(film)(leaf)
    assert numbers(stored()) == [(None, 0, 2, 2)]
    assert seen[1]["a"].dtype == leaf.dtype
    assert np.array_equal(seen[1]["a"], leaf[1])
    assert seen[1]["b"] == (leaf[1, 0], "text")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda r, x: r.extend(x, x, x),
            r"one number for each step of one env, got shape \(3, 2\)",
        ),
        (lambda r, x: r.extend(x[:2], x[:, 0], x[:, 0]), "3 steps need 3 states"),
        (lambda r, x: r.extend(x, x[:, 0], x[:, 0], step=x[0]), "a step must be one number"),
        (lambda r, x: r.add(x, x[0, 0], x[0, 0]), "extend"),
    ],
)
def test_wrong_shapes_raise_while_tracing(call, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda x: call(recorder_for(), x))(jnp.zeros((3, 2)))


def test_a_fault_never_reaches_training(as_for_users, capsys):
    recorder = Recorder(lambda state: 1 / 0)
    assert jax.jit(lambda: train(recorder))() == 15
    jax.jit(lambda x: recorder.extend(x, x, x, step=x[0]))(-jnp.ones(2))
    assert stored() == []
    said = " ".join(notices(capsys.readouterr().err))
    assert "ZeroDivisionError" in said
    assert "a step must be a whole number" in said


def test_a_render_that_is_behind_costs_whole_clips_and_no_time(run, monkeypatch, capsys):
    monkeypatch.setattr(rendered_video, "BACKLOG_BYTES", 40_000)
    monkeypatch.setattr(rendered_video, "_HELD_BYTES", 0)
    monkeypatch.setattr(traced, "WAITING_BYTES", 600)
    has_trained = threading.Event()
    recorder = Recorder(lambda state: has_trained.wait(60) and draw(state), every_episodes=1)
    jax.block_until_ready(jax.jit(lambda: train(recorder, updates=70, with_step=False))())
    has_trained.set()
    clips = finish(run).clips()
    assert 0 < len(clips) < 10
    for clip in clips:
        assert clip.numbers == (7 * clip["episode"] + 7, clip["episode"], 3.5, 7)
        assert stamps(clip.path) == whole_episode(clip["episode"], 6)
    assert f"{30 - len(clips)} lost: skipped while render=" in capsys.readouterr().err


def test_the_first_of_two_devices_is_filmed_and_the_exit_waits():
    source = """
    assert "jax" not in sys.modules
    import jax, jax.numpy as jnp

    def train(lane):
        def update(t, _):
            recorder.extend(jnp.full(2, lane), jnp.full(2, 1 + lane), jnp.array([0, t == 2]))
            return t + 1, None
        return jax.lax.scan(update, 0, length=3)[0]

    wandb.init()
    recorder = wandb_rlvideo.Recorder(lambda lane: paint(int(lane), 0, 1))
    jax.pmap(train)(jnp.arange(2))
    """
    script(source, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    assert history().numbers() == [(6, 0, 6, 6)]
    assert stamps(history().clips()[0].path) == [(0, 0, 1)] * 6


def test_seeds_and_steps_that_are_sharded_on_an_explicit_mesh():
    source = """
    import jax, jax.numpy as jnp
    wandb.init()
    recorder = wandb_rlvideo.Recorder(lambda state: paint(0, *map(int, state)))
    def train(seed):
        states = jnp.stack([jnp.full(4, seed), jnp.arange(4) + 0 * seed], 1)
        recorder.extend(states, jnp.ones(4), jnp.arange(4) == 3)
    with jax.set_mesh(jax.make_mesh((2,), ("seeds",), (jax.sharding.AxisType.Explicit,))):
        shard = lambda array: jax.device_put(array, jax.P("seeds"))
        jax.jit(jax.vmap(train))(shard(jnp.arange(5, 9)))
        jax.jit(recorder.episode)(shard(jnp.ones((2, 2))), shard(jnp.ones(2)))
    """
    script(source, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    clips = [stamps(clip.path) for clip in history().clips()]
    assert clips == [whole_episode(5, 3), [(0, 1, 1)] * 2]


def test_signals_travel_with_their_steps(capsys):
    recorder = recorder_for()

    @jax.jit
    def update(t):
        times = t + jnp.arange(T)
        recorder.annotate(value=times / 2, policy=jax.nn.one_hot(times % 2, 2))
        recorder.extend({"t": times, "seed": 0 * times}, times, times % LENGTH == LENGTH - 1)

    for t in range(0, 9, T):
        update(t)
    signals = {name: each.tolist() for name, each in stored()[0].signals().items()}
    assert signals["value"] == [t / 2 for t in signals["reward"]] == [t / 2 for t in range(7)]
    assert signals["policy"] == [[1 - t % 2, t % 2] for t in range(7)]

    recorder.annotate(stale=1.0)
    jax.jit(lambda seed: train(recorder, seed))(0)
    assert all("stale" not in clip.signals() for clip in stored())
    assert "annotate() left 'stale' out" in capsys.readouterr().err


def test_a_signal_that_cannot_leave_jit_costs_only_itself(capsys):
    recorder = recorder_for()

    def step(carry, t):
        recorder.annotate(leaked=t)
        return carry, t

    @jax.jit
    def update():
        _, times = jax.lax.scan(step, 0, jnp.arange(LENGTH))
        recorder.annotate(text="left", value=times)
        recorder.extend({"t": times, "seed": 0 * times}, times, times == LENGTH - 1)

    update()
    assert stored()[0].signals().keys() == {"reward", "value"}
    assert [notice.split("'")[1] for notice in notices(capsys.readouterr().err)] == [
        "leaked",
        "text",
    ]


def test_a_jitted_rollout_takes_an_info_and_the_labels_of_its_call(run):
    recorder = Recorder(draw)

    @jax.jit
    def evaluate(best):
        times = jnp.arange(4)
        wandb_rlvideo.annotate(value=times * 2)
        info = {"success": times == best, "reward_ctrl": -times}
        recorder.episode({"t": times, "seed": times * 0}, jnp.ones(4), info=info)

    for task, best in (("early", 1), ("never", 9)):
        wandb_rlvideo.label(task=task)
        evaluate(best)
    assert finish(run).success_rates() == {"": 0.5, "early": 1, "never": 0}
    assert [(c.labels, c.is_success, c.success_once, c.reward_terms) for c in stored()] == [
        ({"task": "early"}, False, True, {"ctrl": -6}),
        ({"task": "never"}, False, False, {"ctrl": -6}),
    ]
    assert stored()[1].signals()["value"].tolist() == [0, 2, 4, 6]
