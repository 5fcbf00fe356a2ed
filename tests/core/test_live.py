"""Asking running jobs for a clip, and serving a store."""

import http.client
import json
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import wandb_rlvideo
from support.galleries import add_signals, filmed, serving
from support.painted import PaintedEnv, play
from support.runs import command, start, stored, wait, wait_until, write_script

JOB = """
def train():
    env = made()
    if "record" in sys.argv:
        env = wandb_rlvideo.record(env, every_episodes=100)
    play(env, 2)
    wandb_rlvideo.flush()
    open(f"ready {sys.argv[1]}", "w").close()
    while not os.path.exists("go on"):
        time.sleep(0.05)
    play(env, 3)
if "init" in sys.argv:
    wandb.init(id=sys.argv[1], name=sys.argv[1])
if "worker" in sys.argv:
    import multiprocessing
    (worker := multiprocessing.get_context("fork").Process(target=train)).start()
    worker.join()
else:
    train()
"""
RUN = ("-m", "wandb_rlvideo", "run")
FILMING = (*RUN, "--record", "--every-episodes", "100")


def waiting_job(launcher, name, *arguments, **options):
    process = start(*launcher, "script.py", name, *arguments, **options)
    wait_until(Path(f"ready {name}").exists)
    return process


@pytest.mark.parametrize(
    ("launcher", "arguments", "name"),
    [
        ((), "record init", "a"),
        ((), "record", "no-run/"),
        (FILMING, "", "script-"),
        (FILMING, "worker init", "a"),
        (FILMING, "worker", "script-"),
    ],
)
def test_a_job_films_its_next_episode_and_no_other(launcher, arguments, name):
    write_script(JOB)
    process = waiting_job(launcher, "a", *arguments.split())
    try:
        (line,) = command("film").stdout.splitlines()
    finally:
        Path("go on").touch()
    wait(process)
    assert line.startswith(name)
    assert line.endswith(" will film its next episode.")
    assert [clip.episode for clip in wandb_rlvideo.clips()] == [0, 2]
    assert list(Path("wandb/rlvideo").glob("*/alive-*")) == []
    assert not Path("wandb/rlvideo/film").exists()
    assert "No job is running on this store." in command("film", code=1).stderr


def test_it_says_which_jobs_have_heard(capsys):
    write_script(JOB)
    jobs = {name: waiting_job((), name, "record", "init") for name in ("alive", "dead", "stopped")}
    jobs["idle"] = waiting_job(RUN, "idle", "init")
    try:
        jobs["dead"].kill()
        wait(jobs.pop("dead"), -signal.SIGKILL)
        jobs["stopped"].send_signal(signal.SIGSTOP)
        assert wandb_rlvideo.film(".") == ["alive"]
    finally:
        jobs["stopped"].send_signal(signal.SIGCONT)
        Path("go on").touch()
    for process in jobs.values():
        wait(process)
    assert sorted(capsys.readouterr().err.removeprefix("wandb_rlvideo: ").splitlines()) == [
        "idle has no recorder.",
        "run stopped has not answered, and may be suspended.",
    ]


def test_sync_leaves_a_job_that_has_no_run_yet_alone():
    write_script(JOB)
    process = waiting_job((*FILMING, "--project", "p"), "a")
    try:
        assert "is still going" in command("sync").stderr
    finally:
        Path("go on").touch()
    assert "1 logged" in wait(process).stderr


def test_a_live_runs_mark_hides_no_store_and_is_found_before_its_first_clip(run):
    play(wandb_rlvideo.record(PaintedEnv(), "elsewhere"))
    assert len(stored(".")) == 1
    assert wandb_rlvideo.film("wandb") == [f"uncategorized/{run.id}"]


def ask(address, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request(method, path, headers={n.replace("_", "-"): v for n, v in headers.items()})
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def test_the_server_sends_ranges_of_clips_and_nothing_else():
    clip, linked = filmed(5, 5)
    add_signals(clip, {"reward": range(5)})
    Path("secret").write_text("secret")
    linked.path.unlink()
    linked.path.symlink_to(Path("secret").absolute())
    with serving() as address:
        port = urlsplit(address).port
        assert {c.laddr.ip for c in psutil.net_connections() if c.laddr.port == port} == {
            "127.0.0.1"
        }
        rows = json.loads(ask(address, "/clips.json")[1])["clips"]
        video, link = (f"/{row['source']}" for row in rows)
        assert ask(address, video, Range="bytes=4-9") == (206, clip.path.read_bytes()[4:10])
        assert ask(address, f"/{rows[0]['signalsSource']}")[0] == 200
        assert ask(address, link)[0] == 403
        for path in ("/secret", "/../secret", "/clips/../../secret", "/clips/%2e%2e/secret"):
            assert ask(address, path)[0] == 404

        assert ask(address, "/", Host="localhost:1234")[0] == 200  # through a tunnel
        assert ask(address, "/", Host=f"rebound.example:{port}")[0] == 403
        assert ask(address, video, Sec_Fetch_Site="same-site")[0] == 403
        assert ask(address, "/film")[0] == 405
        assert ask(address, "/film", "POST")[0] == 403
        assert ask(address, "/film", "POST", X_Gallery="1", Origin="http://localhost:1")[0] == 403
        assert ask(address, "/film", "POST", X_Gallery="1", Origin=address[:-1])[0] == 200
    assert sorted(file.name for file in Path().iterdir()) == ["secret", "wandb"]


def test_wrong_options_of_serve():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"port {port} can't be used"
            in command("gallery", "--serve", "--port", port, code=1).stderr
        )
    assert "there are no clips in" in command("gallery", "--serve", "nowhere", code=1).stderr
    command("gallery", "--serve", "-o", "a.html", code=2)
    command("gallery", "--port", "1", code=2)
