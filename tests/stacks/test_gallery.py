"""Finding a clip in the gallery, in real browsers: the chart, the list and the address."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import wandb
from playwright.sync_api import expect

from support.browser import (
    HOSTILE,
    expect_playing,
    expect_stamp,
    expect_stamps,
    open_gallery,
    pause_after,
    visit,
    watched_page,
)
from support.galleries import add_signals, copies, filmed
from support.painted import PaintedEnv, play
from support.runs import command, stored
from wandb_rlvideo import record
from wandb_rlvideo._view.gallery import file_name


@pytest.fixture
def clips(page):
    """Two runs' gallery, opened from the place that it was copied to."""
    for name, key, lengths in (("first", "videos", [64, 160, 96]), (HOSTILE, "eval", [32, 128])):
        with wandb.init(name=name):
            play(record(PaintedEnv(lengths), every_episodes=1, key=key), len(lengths))
    found = stored()
    command("gallery", "--output", "out/my page #1.html")
    shutil.copytree("out", "copy")
    shutil.rmtree("out")
    shutil.rmtree("wandb/rlvideo")
    page.goto(Path("copy/my page #1.html").absolute().as_uri())
    return found


@pytest.fixture
def forty():
    """Two runs, whose best return is in the middle."""
    return copies(
        *filmed(400),
        global_step=range(40),
        episode_return=[100 - abs(n - 15.25) for n in range(40)],
        run_id=["a", "b"] * 20,
        is_success=[True, False, False, None] * 10,
    )


def column(page, number):
    return page.locator(f"#list .row > span:nth-child({number})").all_text_contents()


def steps_listed(page):
    return [int(text) for text in column(page, 2)]


def expect_chosen(page, clip):
    expect(page.locator("[aria-selected]")).to_have_id(f"clip-{clip.id}")


def test_clicking_a_point_plays_that_clip(page, clips):
    expect(page.locator("#chart polyline")).to_have_count(2)
    points = page.locator("#chart .point")
    boxes = sorted((point.bounding_box() for point in points.all()), key=lambda box: box["x"])
    by_step = sorted(clips, key=lambda clip: clip.global_step)
    heights = [-box["y"] for box in boxes]
    assert np.corrcoef(heights, [clip.episode_return for clip in by_step])[0, 1] > 0.999
    for box, clip in zip(boxes, by_step, strict=True):
        page.mouse.click(box["x"] + 3, box["y"] + 3)
        expect_playing(page, clip)


def test_filters_sorting_and_names_that_stay_text(page, clips):
    assert steps_listed(page) == [32, 64, 160, 224, 320]
    page.select_option("#sort", "-score")
    assert steps_listed(page) == [224, 160, 320, 64, 32]
    page.select_option("#key", "videos")
    assert steps_listed(page) == [224, 320, 64]
    page.select_option("#run", HOSTILE)
    assert steps_listed(page) == []
    expect(page.locator("#no-match p")).to_have_text("No clip matches the filters.")
    expect(page.locator("#play")).to_be_disabled()
    page.select_option("#key", "")
    assert steps_listed(page) == [160, 32]
    expect(page.locator("#current b")).to_have_text(f"{HOSTILE} · eval")
    expect(page.locator("img")).to_have_count(0)


def test_comparing_by_keyboard(page, clips):
    for key in ("Home", "ArrowDown", "c", "ArrowRight"):
        page.keyboard.press(key)
    expect_playing(page, clips[0], "pinned")
    expect_playing(page, clips[1])
    page.click("#first-last")
    expect_playing(page, clips[2])


@pytest.mark.also_in_firefox
def test_a_link_opens_the_same_clips_frame_and_filters(page, browser, forty):
    open_gallery(page, forty)
    controls = {"run": "a", "outcome": "failure", "sort": "-score", "speed": "0.25"}
    for name, value in controls.items():
        page.select_option(f"#{name}", value)
    page.fill("#search", "vid")
    page.click(f"#clip-{forty[2].id}")
    page.click("#pin")
    page.click(f"#clip-{forty[6].id}")
    frame = pause_after(page, 2)

    with watched_page(browser) as colleague:
        colleague.goto(page.evaluate("location.href"))
        for name, value in {**controls, "search": "vid"}.items():
            expect(colleague.locator(f"#{name}")).to_have_value(value)
        assert steps_listed(colleague) == [14, 18, 10, 22, 6, 26, 2, 30, 34, 38]
        expect_chosen(colleague, forty[6])
        expect(colleague.locator("#pinned figcaption span")).to_have_text(forty[2].caption)
        expect(colleague.locator("#frame")).to_have_text(f"frame {frame} / 400")
        expect_stamps(colleague, (0, frame), (0, frame))


def test_the_address_keeps_up_with_a_held_key(page, forty):
    open_gallery(page, forty, "frame=0")
    expect(page.locator("#frame")).to_have_text("frame 0 / 400")
    page.evaluate("for (let n = 0; n < 300; n++) document.querySelector('#forward').click()")
    expect(page).to_have_url(re.compile("frame=300$"))


def test_a_new_address_wins_over_what_the_player_does_meanwhile(page, forty):
    open_gallery(page, forty, "frame=0")
    page.evaluate(
        "id => { location.hash = id; document.querySelector('#forward').click() }", forty[3].id
    )
    expect_chosen(page, forty[3])


@pytest.mark.only_in_chromium
def test_after_back_the_menus_and_the_list_agree(page, forty):
    open_gallery(page, forty)
    page.select_option("#run", "b")
    page.select_option("#sort", "-step")
    for elsewhere in ("about:blank", f"{page.url.partition('#')[0]}#run=a"):
        page.goto(elsewhere)
        page.evaluate("history.back()")
        expect(page.locator("#run")).to_have_value("b")
        expect(page.locator("#sort")).to_have_value("-step")
        assert steps_listed(page) == list(range(39, 0, -2))


def test_a_clip_id_finds_its_clip_whatever_the_filters(page, forty):
    open_gallery(page, forty, f"clip={forty[3].id}&run=a")
    expect_playing(page, forty[3])
    visit(page, forty[5].id)
    expect_chosen(page, forty[5])
    page.select_option("#run", "b")
    page.fill("#search", f' "{forty[8].id}" ')
    expect_chosen(page, forty[8])
    assert steps_listed(page) == [8]


def test_what_the_page_lacks_is_named(page, forty):
    unknown = "f" * 22
    open_gallery(page, forty, f"clip={unknown}&run={HOSTILE.replace('=', '%3D')}&frame=x")
    for text in (f"no clip with the id {unknown}", f'no run "{HOSTILE}"', '"x" is not'):
        expect(page.locator("#notice")).to_contain_text(text)
    expect(page.locator("#current")).to_be_hidden()
    page.fill("#search", unknown)
    expect(page.locator("#no-match")).to_contain_text(f"no clip with the id {unknown}")
    page.click("#clear")
    expect_playing(page, forty[-1])
    expect(page.locator("#notice")).to_be_hidden()


def test_sorting_a_long_list_shows_its_top_and_leaves_the_player(page, forty):
    open_gallery(page, forty, "frame=33")
    expect(page.locator(f"#clip-{forty[-1].id}")).to_be_in_viewport()
    page.select_option("#sort", "-score")
    assert steps_listed(page)[0] == 15
    expect(page.locator("#list .row").first).to_be_in_viewport(ratio=1)
    expect_chosen(page, forty[-1])
    expect_stamp(page, (0, 33))


def test_success_is_shown_and_filters(page, forty):
    open_gallery(page, forty)
    assert column(page, 5)[:4] == ["✓", "✗", "✗", ""]
    expect(page.locator("#count")).to_have_text("40 clips · 10 of 30 succeeded")
    expect(page.locator("#chart .point.failure")).to_have_count(20)
    for outcome, first in (("success", 0), ("unknown", 3)):
        page.select_option("#outcome", outcome)
        assert steps_listed(page) == list(range(first, 40, 4))


def test_rows_and_legend_show_what_differs(page):
    names = [f"CartPole-v1__ppo__{seed}__170000000{seed}" for seed in (1, 1, 2, 2)]
    keys = ["videos", "eval"] * 2
    open_gallery(page, copies(*filmed(5), run_id=names, run_name=names, key=keys))
    assert column(page, 1) == ["seed 1videos", "seed 1eval", "seed 2videos", "seed 2eval"]
    expect(page.locator("#legend li")).to_have_text(["seed 1", "seed 2", "videos", "eval"])
    dashes = "nodes => nodes.map((node) => node.getAttribute('stroke-dasharray'))"
    solid, dashed = page.locator("#legend path").evaluate_all(dashes)
    assert solid != dashed
    assert page.locator("#chart polyline").evaluate_all(dashes) == [solid, dashed] * 2


def test_numbers_are_readable_distinct_and_right(page):
    returns = [0.0044, -12345.68, math.nan, None, -math.inf, 3e-9]
    steps = range(50_000_000, 50_010_241, 2048)
    open_gallery(page, copies(*filmed(5), episode_return=returns, global_step=steps))
    assert column(page, 3) == ["0.0044", "-12,345.68", "NaN", "\N{EN DASH}", "-∞", "3e-9"]
    fit = "cells => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)"
    assert page.locator("#list .row > span").evaluate_all(fit)
    expect(page.locator("#unplotted")).to_have_text("Not plotted: 3 clips with no finite return.")

    first, second = page.locator("#chart .step").all()[:2]
    assert first.text_content() == "50,000,000"
    left, right = first.bounding_box(), second.bounding_box()
    assert left["x"] + left["width"] < right["x"]
    point = page.locator("#chart .point").last.bounding_box()
    share = (point["x"] + point["width"] / 2 - left["x"] - left["width"] / 2) / (
        right["x"] - left["x"]
    )
    gap = int(second.text_content().replace(",", "")) - 50_000_000
    assert share * gap == pytest.approx(10_240, rel=0.02)
    page.select_option("#sort", "score")
    assert column(page, 3)[:4] == ["-∞", "-12,345.68", "3e-9", "0.0044"]


@pytest.mark.parametrize(("width", "height"), [(640, 480), (375, 667), (900, 800)])
def test_a_small_window_shows_the_player_with_the_list_and_scrolls(page, forty, width, height):
    add_signals(forty[0], {name: range(400) for name in ("reward", "value")})
    page.set_viewport_size({"width": width, "height": height})
    open_gallery(page, forty)
    page.wait_for_function("document.documentElement.scrollHeight > innerHeight + 100")
    expect_playing(page, forty[-1])  # until then, the page is still being laid out
    page.keyboard.press("PageDown")
    page.wait_for_function("scrollY > 100")
    expect_chosen(page, forty[-1])
    page.click(f"#clip-{forty[20].id}")
    page.keyboard.press("ArrowDown")
    expect_playing(page, forty[21])
    for part in ("#current video", "#transport", f"#clip-{forty[21].id}"):
        expect(page.locator(part)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_narrow_tall_window_shows_the_signals_with_the_player(page, forty):
    add_signals(forty[-1], {name: range(400) for name in ("reward", "value")})
    page.set_viewport_size({"width": 900, "height": 800})
    open_gallery(page, forty)
    for part in ("#current video", "#signals"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_each_clip_on_one_point_can_be_reached(page):
    clips = copies(*filmed(5), global_step=[7] * 5)
    open_gallery(page, clips)
    box = page.locator("#chart .point").first.bounding_box()
    for number, clip in enumerate(clips, 1):
        page.mouse.click(box["x"], box["y"])
        expect_chosen(page, clip)
        expect(page.locator("#tip")).to_contain_text(f"Clip {number} of 5 on this point")


def test_a_clip_with_no_step_is_neither_first_nor_last(page):
    clips = copies(*filmed(64), global_step=[None, 10, 20, None])
    open_gallery(page, clips)
    expect_chosen(page, clips[2])
    assert column(page, 2) == ["10", "20", "no step", "no step"]
    expect(page.locator("#unplotted")).to_have_text("Not plotted: 2 clips with no step.")
    page.keyboard.press("End")
    page.click("#first-last")
    expect_playing(page, clips[1], "pinned")
    expect_playing(page, clips[2])


@pytest.mark.only_in_chromium
def test_light_and_dark(page):
    open_gallery(page, filmed(5))
    backgrounds = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        backgrounds.append(int(colour[4:].split(",")[0]))
    assert backgrounds[0] > 200 > 50 > backgrounds[1]


@pytest.mark.only_in_chromium
def test_two_thousand_clips_load_one_video_and_its_signals(page):
    (clip,) = filmed(64)
    add_signals(clip, {"reward": range(64)})
    clips = copies(
        clip,
        run_id=list("abcde") * 400,
        global_step=range(2000),
        episode_return=[math.nan, None, *range(1998)],
    )
    asked = set()
    page.on("request", lambda request: asked.add(request.url.partition("_files/")[2]))
    open_gallery(page, clips)
    expect_playing(page, clips[-1])
    expect(page.locator("#chart .point")).to_have_count(1998)
    assert asked == {"", file_name(clips[-1]), f"clip-{clips[-1].id}.js"}
