"""Run the benchmarks, and print the tables of benchmarks/README.md. Linux only.

Each measurement is a fresh process. Contenders run side by side, and each figure is a median.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import measure
import numpy as np
from turns import Contender

# Each game's length, how many times as fast as RecordVideo we should be, and who records it
# beside "rendering alone", "ours" and "RecordVideo".
EPISODES = {
    "CartPole": (1000, 3, ["our RecordVideo"]),
    "MsPacman": (5000, 1, ["ours, scale=1"]),  # its frames are small, so "ours" enlarges them
    "Hopper": (30, 1, []),
}
JAX_ENVS = 128  # enough for an update to take 50 ms or more
targets = []


def side_by_side(cases, python=sys.executable):
    """One result for each of the named `cases`."""
    program = Path(__file__).with_name("cases.py").absolute()
    contenders, folders, encoder_peaks = {}, {}, dict.fromkeys(cases, 0.0)
    with ExitStack() as stack:
        for name, case in cases.items():
            folder = folders[name] = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            log = stack.enter_context((folder / "log").open("w"))
            command = [python, program, json.dumps(case)]
            contender = Contender(command, folder, env=measure.ENVIRONMENT, stdout=log, stderr=log)
            stack.callback(contender.kill)
            contenders[name] = contender
        for contender in contenders.values():
            contender.set_up()
        while running := [name for name in cases if not contenders[name].done]:
            # In no fixed order, since each finds the caches as the one before left them.
            for name in random.sample(running, len(running)):
                contenders[name].take_turn()
                peak = measure.encoder_megabytes(contenders[name].helpers)
                encoder_peaks[name] = max(encoder_peaks[name], peak)
        return {
            name: read_result(cases[name], folder, contenders[name].exit_status)
            | {"encoder memory": encoder_peaks[name]}
            for name, folder in folders.items()
        }


def read_result(case, folder, exit_status):
    if not (folder / "result.json").exists():
        log = (folder / "log").read_text()[-3000:]
        sys.exit(f"{case} failed with exit status {exit_status}:\n{log}")
    return json.loads((folder / "result.json").read_text())


def alone(*case):
    return side_by_side({"only": case})["only"]


def repeated(cases, repeats, python=sys.executable):
    """For each of the named `cases` and each of its results, an array of the repeats."""
    heats = [side_by_side(cases, python) for _ in range(repeats)]
    return {
        name: {key: np.array([heat[name][key] for heat in heats]) for key in heats[0][name]}
        for name in cases
    }


def compare(title, cases, columns, repeats, python=sys.executable):
    """Print a table of what `repeated` gives, and return that.

    `cases` maps each row to its case, and `columns` each result to a heading and a format.
    """
    rows = repeated(cases, repeats, python)
    headings = " | ".join(heading for heading, _ in columns.values())
    print(f"\n### {title}\n\n| | {headings} |\n|---{'|--:' * len(columns)}|")
    for name, row in rows.items():
        medians = ((np.median(row.get(key, 0)), spec) for key, (_, spec) in columns.items())
        cells = (format(median, spec) if median else "" for median, spec in medians)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return rows


def target(what, values, least=None, most=None):
    """Judged by the median of `values`. With no bound, it is shown for comparison."""
    value, low, high = np.median(values), np.min(values), np.max(values)
    wanted = verdict = ""
    if least is not None or most is not None:
        wanted = f"at least {least:g}" if most is None else f"at most {most:g}"
        verdict = "met" if (value >= least if most is None else value <= most) else "**missed**"
    spread = f"{low:.3g}-{high:.3g}" if np.size(values) > 1 else ""
    targets.append(f"| {what} | {wanted} | {value:.3g} | {spread} | {verdict} |")


def episodes(options):
    columns = {
        "total": ("Total s", ".2f"),
        "freeze": ("Last step and reset s", ".4f"),
        "memory": ("Extra MB", ".0f"),
        "encoder cpu": ("Encoder CPU s", ".1f"),
        "encoder memory": ("Encoder MB", ".0f"),
        "kB": ("File kB", ",.0f"),
    }
    for game, (length, speedup, more) in EPISODES.items():
        names = ["rendering alone", "ours", *more, "RecordVideo"]
        cases = {name: ["episode", game, length, name] for name in names}
        rows = compare(f"One episode: {game}, {length:,} steps", cases, columns, options.repeats)
        ours, stock = rows["ours"], rows["RecordVideo"]
        target(f"{game}: times as fast as RecordVideo", stock["total"] / ours["total"], speedup)
        if "ours, scale=1" in rows:
            target(
                f"{game}: the same, at `scale=1`",
                stock["total"] / rows["ours, scale=1"]["total"],
                least=3,
            )
        if game != "Hopper":
            floor = rows["rendering alone"]["total"]
            target(f"{game}: the same, for rendering alone", stock["total"] / floor)
            for name in filter(rows.get, ("ours", "ours, scale=1")):
                share, least = floor / rows[name]["total"], 0.9 if game == "CartPole" else 0.7
                target(f"{game}, {name}: share of the speed of rendering alone", share, least)
            freeze = ours["freeze"] / stock["freeze"]
            target(f"{game}: our freeze over RecordVideo's", freeze, most=0.01)
            target(f"{game}: extra MB", ours["memory"], most=100)
        if game == "MsPacman":
            target(f"{game}: PSNR in dB", ours["psnr"], least=36)
            target(f"{game}: RecordVideo's PSNR in dB", stock["psnr"])
            target(f"{game}: file size over RecordVideo's", ours["kB"] / stock["kB"], most=2)


def hopper(options):
    cases = {name: ["hopper_clip", 400, name] for name in ("ours", "RecordVideo")}
    columns = {
        "cpu": ("CPU s", ".1f"),
        "training": ("Episode s", ".3f"),
        "fps": ("Frames a second", ".0f"),
        "seconds": ("Plays for s", ".2f"),
    }
    title = "A clip with no keywords: Hopper, 400 steps, which are 3.2 s"
    ours, stock = compare(title, cases, columns, options.repeats).values()
    target("Hopper: times less CPU than RecordVideo", stock["cpu"] / ours["cpu"], least=10)
    sooner = stock["training"] / ours["training"]
    target("Hopper: times sooner that the episode returns", sooner, least=100)
    target("Hopper: frames a second", ours["fps"], least=24)
    target("Hopper: seconds off real time", abs(ours["seconds"] - 3.2), most=0.1)
    share = alone("long_job", 300, {})["share"]
    target("A long job that renders Hopper in place: share (one run)", share, most=0.05)


def memory(options):
    long = alone("episode", "CartPole", 10_000, "ours")
    target("CartPole, 10,000 steps: extra MB (one run)", long["memory"], most=100)
    many = alone("many_clips", 1000)
    target("1,000 clips: extra MB (one run)", many["memory"], most=100)
    target("1,000 clips: leaked threads, descriptors and processes", many["leaks"], most=0)


def steps(options):
    names = ["plain", "monitor()", "record()", "--record"]
    cases = {name: ["unfilmed_steps", 200_000, name] for name in names}
    columns = {"step": ("Microseconds", ".1f")}
    rows = compare(
        "An unfilmed CartPole step, with its share of resets", cases, columns, options.repeats
    )
    for name in names[1:]:
        target(
            f"An unfilmed step, {name}: times the plain one",
            rows[name]["step"] / rows["plain"]["step"],
        )


def ppo(options):
    columns = {"steps/s": ("Steps/s", ",.0f"), "drain": ("Final drain s", ".2f")}
    labels = {
        "none": "no recording again, as a control",
        "ours": "default schedule",
        "first": "only the first clip",
        "best": '`keep="best"`',
    }
    for game, steps, contenders in (
        ("CartPole", 20_480, ["none", "ours", "first"]),
        ("MsPacman", 2048, ["ours"]),
        ("Hopper", 12_288, ["ours", "best"]),
    ):
        cases = {"no recording": ["ppo", game, steps, "none"]}
        cases |= {labels[contender]: ["ppo", game, steps, contender] for contender in contenders}
        plain, *rows = compare(
            f"PPO on {game}, {steps:,} steps", cases, columns, options.repeats
        ).values()
        for contender, row in zip(contenders, rows, strict=True):
            what = f"PPO on {game}, {labels[contender]}: share of plain steps/s"
            least = {"ours": 0.98, "best": 0.95}.get(contender)
            target(what, row["steps/s"] / plain["steps/s"], least)


def jax(options):
    schedules = {
        "no recording": None,
        "no recording again, as a control": None,
        "default schedule": {},
        "a clip every 100 updates": {"every_steps": 100 * 128 * JAX_ENVS},
    }
    cases = {name: ["jitted_ppo", 400, JAX_ENVS, each] for name, each in schedules.items()}
    columns = {
        "steps/s": ("Steps/s", ",.0f"),
        "update": ("Update ms", ".0f"),
        "drain": ("Final drain s", ".2f"),
    }
    title = f"Jitted PPO on gymnax's CartPole, {JAX_ENVS} envs, 400 updates"
    rows = compare(title, cases, columns, options.repeats, os.path.abspath(options.jax_python))
    for name in list(schedules)[1:]:
        share = rows[name]["steps/s"] / rows["no recording"]["steps/s"]
        least = 0.95 if name == "default schedule" else None
        target(f"Jitted PPO, {name}: share of plain steps/s", share, least)


def procgen(options):
    names = ["no recording", "ours", "ours, every episode", "render mode"]
    cases = {name: ["procgen", 10 if name == "render mode" else 3000, name] for name in names}
    columns = {"steps/s": ("Steps/s", ",.0f")}
    python = os.path.abspath(options.procgen_python)
    rows = compare("procgen, 64 envs, with the drain", cases, columns, options.repeats, python)
    for name in names[1:3]:
        share = rows[name]["steps/s"] / rows["no recording"]["steps/s"]
        target(f"procgen, {name}: share of plain steps/s", share, least=0.9)


def scale(options):
    for case, title, few in (("large_store", "A large store", 2000), ("pull", "`pull`", 200)):
        small, large = side_by_side({count: [case, count] for count in (few, 10 * few)}).values()
        print(f"\n### {title}\n\n| | {few:,} clips, s | {10 * few:,} clips, s |\n|---|--:|--:|")
        for name in (name for name in small if name != "encoder memory"):
            print(f"| {name} | {small[name]:.3f} | {large[name]:.3f} |")
            growth = large[name] / small[name]
            target(f"{name}: time at ten times the clips (one run)", growth, most=15)


def main():
    functions = episodes, hopper, memory, steps, ppo, jax, procgen, scale
    suites = {each.__name__: each for each in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=suites, default=list(suites))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--procgen-python", default=sys.executable, help="one that has procgen")
    parser.add_argument("--jax-python", default=sys.executable, help="one that has gymnax")
    options = parser.parse_args()
    model = subprocess.getoutput("grep -m1 'model name' /proc/cpuinfo").partition(": ")[2]
    print(f"{os.cpu_count()} cores of {model}, Python {sys.version.split()[0]}")
    try:
        for name in options.only:
            suites[name](options)
    finally:  # a late failure must not cost the results so far
        print("\n### Targets\n\n| Measure | Target | Result | Range | |\n|---|---|--:|--:|---|")
        print(*targets, sep="\n")


if __name__ == "__main__":
    main()
