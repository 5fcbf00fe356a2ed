"""The gallery on stores like real ones, and over a store that is growing."""

from pathlib import Path

import pytest
import wandb
from playwright.sync_api import expect

from support.browser import expect_playing, expect_stamp, open_gallery, watched_page
from support.galleries import copies, filmed, serving
from support.painted import PaintedEnv, play
from support.runs import stored
from wandb_rlvideo import record

CLEANRL = [f"CartPole-v1__ppo__{seed}__17000011{seed:02}" for seed in range(1, 11)]
LONG = "humanoid_walk_with_a_very_long_name_that_all_share"


def study(names, each=200, **fields):
    """Runs that recorded side by side."""
    total = len(names) * each
    return copies(
        *filmed(400),
        run_id=[f"id{n}" for n in range(len(names))] * each,
        run_name=names * each,
        global_step=[1000 * (n // len(names)) for n in range(total)],
        episode_return=[(n * 7919) % total for n in range(total)],
        **{name: values * each for name, values in fields.items()},
    )


def runs_listed(page):
    return set(page.locator("#list .swatch div").all_text_contents())


def chosen(page):
    return page.locator("[aria-selected]")


def test_searching_for_what_the_page_calls_a_run(page):
    open_gallery(page, study(CLEANRL, 3))
    for words, seeds in [
        ("seed 1", [1]),
        ("PPO seed=10", [10]),
        ("seed 11", []),
        (CLEANRL[1], [2]),
    ]:
        page.fill("#search", words)
        assert runs_listed(page) == {f"seed {seed}" for seed in seeds}
    page.fill("#search", "cartp")
    assert len(runs_listed(page)) == 10


def test_searching_for_config_entries(page):
    configs = [{"a": a, "b": b} for a in ("relu", "leaky_relu") for b in (1, 1e-5)]
    open_gallery(page, study(CLEANRL[:4], 1, config=configs))
    for words, number in [("a=relu", 2), ("a=relu · b=1", 1), ("b 1", 2), ("a=lea", 2), ("b=3", 0)]:
        page.fill("#search", words)
        expect(page.locator("#list .row")).to_have_count(number)


@pytest.mark.parametrize(
    ("names", "configs"),
    [
        (CLEANRL, [{}] * 10),
        ([f"{LONG}_{'big_' * (n % 3)}try{n}" for n in range(10)], [{}] * 10),
        (
            [f"{LONG.replace('_', '')}{'XY'[n % 2]}{LONG.replace('_', '')}{n}" for n in range(10)],
            [{}] * 10,
        ),
        (CLEANRL, [{"learning_rate": 0.0003 * 10 ** (n // 5), "seed": n % 5} for n in range(10)]),
    ],
    ids=["CleanRL", "more words", "no words", "config"],
)
def test_ten_runs_can_be_told_apart_beside_a_chart_that_can_be_read(page, names, configs):
    open_gallery(page, study(names, 3, config=configs))
    entries = page.locator("#legend li")
    assert len(set(entries.all_text_contents())) == 10
    for entry in entries.all():
        expect(entry).to_be_in_viewport(ratio=0.95)
    whole = "nodes => nodes.every((n) => n.scrollWidth <= n.clientWidth && n.scrollHeight <= n.clientHeight + 1)"  # noqa: E501
    assert entries.evaluate_all(whole)
    assert page.locator("#list .swatch div").evaluate_all(whole)
    assert page.locator("#chart").bounding_box()["height"] >= 140


def test_keys_typing_and_back_keep_the_viewers_place(page):
    clips = study(CLEANRL)
    open_gallery(page, clips)
    page.select_option("#sort", "-score")
    page.keyboard.press("ArrowDown")
    best = max(clips, key=lambda clip: clip.episode_return)
    expect(chosen(page)).to_have_id(f"clip-{best.id}")
    assert page.locator("#list").evaluate("list => list.scrollTop") == 0

    label = chosen(page).locator(".swatch div").text_content()
    for typed in ("sx", "seed 3", label):
        page.fill("#search", typed)
        assert (best.id in page.evaluate("location.hash")) == (typed != "seed 3")
    expect_playing(page, best)

    page.locator("#list .row").nth(2).click()
    page.evaluate("history.back()")
    expect(chosen(page)).to_have_id(f"clip-{best.id}")
    for name in ("search", "sort"):
        while page.input_value(f"#{name}"):
            before = page.evaluate("location.hash")
            page.evaluate("history.back()")
            page.wait_for_function("before => location.hash !== before", arg=before)
    expect(chosen(page)).to_have_id(f"clip-{clips[-1].id}")


@pytest.mark.also_in_firefox
def test_a_served_page_gets_new_clips_and_keeps_its_place(browser):
    with serving() as address, watched_page(browser, address) as page:
        page.goto(address)
        expect(page.locator("#no-match")).to_contain_text("There are no clips yet.")
        with wandb.init(name="first", config={"lr": 1}):
            play(record(PaintedEnv([40]), every_episodes=1), 30)
        expect(page.locator("#list .row")).to_have_count(30)
        clip = stored()[9]
        page.goto(f"{address}#clip={clip.id}&frame=7&sort=-step&search=first")
        expect_stamp(page, (9, 7))
        expect(page.locator(".signal output")).to_have_text("2")
        page.locator("#list").evaluate("list => list.scrollTop += 50")
        top = chosen(page).bounding_box()["y"] - page.locator("#list").bounding_box()["y"]

        with wandb.init(name="first", id="again", config={"lr": 1}):
            env = record(PaintedEnv([2000]), max_frames=50)
            play(env)
            expect(page.locator("#list .row")).to_have_count(31)
            expect(chosen(page)).to_have_id(f"clip-{clip.id}")
            expect(page.locator("#search")).to_have_value("first")
            expect_stamp(page, (9, 7))
            now = chosen(page).bounding_box()["y"] - page.locator("#list").bounding_box()["y"]
            assert now == pytest.approx(top, abs=16)

            page.click("#film")
            expect(page.locator("#live")).to_have_text("first will film its next episode.")
            play(env, 2)
            expect(page.locator("#list .row")).to_have_count(32)
        assert [clip.episode for clip in stored()[30:]] == [0, 1]
        with page.expect_download() as download:
            page.click("#current a")
        assert download.value.suggested_filename == f"first-videos-step-400-{clip.id}.mp4"


def test_another_sites_page_can_neither_read_nor_order(browser):
    with serving() as address, serving(Path.cwd()) as other, wandb.init():
        play(env := record(PaintedEnv()))
        (clip,) = stored()
        page = browser.new_page()
        page.goto(other.replace("127.0.0.1", "localhost"))
        outcomes = page.evaluate(
            """([address, id]) => Promise.allSettled([
                fetch(address + "film", {method: "POST", headers: {"X-Gallery": "1"}}),
                fetch(address + "clips.json"),
                new Promise((onload, onerror) => document.head.append(Object.assign(
                    document.createElement("script"), {src: `${address}signals/${id}.js`, onload, onerror}))),
                fetch(address + "film", {method: "POST", mode: "no-cors"}).then(() => Promise.reject()),
            ]).then((all) => all.map((each) => each.status))""",  # noqa: E501
            [address, clip.id],
        )
        page.close()
        assert outcomes == ["rejected"] * 4
        play(env)  # an order would have been heard before its reply came
        assert stored() == [clip]
