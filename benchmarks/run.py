"""Run the benchmarks, and print the tables of docs/performance.md. Linux only.

Each measurement is a fresh process. Contenders take turns, and each figure is a median.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import measure
import psutil

EPISODE_CONTENDERS = [
    "no recording",
    "rendering alone",
    "ours, scale=1",
    "ours",
    "our RecordVideo",
    "RecordVideo",
    "VecVideoRecorder",
    "wandb.Video(array)",
]
targets = []


def measure_once(case, python):
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        command = [python, Path(__file__).with_name("cases.py").absolute(), json.dumps(case)]
        process = psutil.Popen(command, cwd=folder, env=measure.ENVIRONMENT, stdout=log, stderr=log)
        peak = 0.0
        while process.poll() is None:
            time.sleep(0.2)
            with suppress(psutil.Error, OSError):
                for child in process.children() if case[0] == "episode" else ():
                    if child.name().startswith("ffmpeg"):
                        peak = max(peak, measure.megabytes("VmHWM", child.pid))
        if not Path(folder, "result.json").exists():
            log.seek(0)
            sys.exit(f"{case} failed:\n{log.read()[-3000:]}")
        return json.loads(Path(folder, "result.json").read_text()) | {"encoder memory": peak}


def compare(title, cases, columns, repeats, python=sys.executable):
    """`cases` maps each row to its case, and `columns` each result to a heading and a format."""
    samples = {name: [] for name in cases}
    for repeat in range(repeats):
        for name in list(cases)[:: -1 if repeat % 2 else 1]:
            samples[name].append(measure_once(cases[name], python))
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in samples.items()
    }
    lead, (_, lead_format) = next(iter(columns.items()))
    headings = [heading for heading, _ in columns.values()]
    headings.insert(1, "Range")
    print(f"\n### {title}\n\n| | {' | '.join(headings)} |\n|---{'|--:' * len(headings)}|")
    for name, row in medians.items():
        cells = [
            format(row[key], spec) if row.get(key) else "" for key, (_, spec) in columns.items()
        ]
        ends = (format(end(run[lead] for run in samples[name]), lead_format) for end in (min, max))
        cells.insert(1, "-".join(ends))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return medians


def target(what, value, least=None, most=None):
    met = value >= least if most is None else value <= most
    wanted = f"at least {least:g}" if most is None else f"at most {most:g}"
    targets.append(f"| {what} | {wanted} | {value:.3g} | {'met' if met else '**missed**'} |")


def episodes(options):
    columns = {
        "total": ("Total s", ".2f"),
        "loop": ("Loop s", ".2f"),
        "freeze": ("Last step and reset s", ".4f"),
        "memory": ("Extra MB", ".0f"),
        "encoder cpu": ("Encoder CPU s", ".1f"),
        "encoder memory": ("Encoder MB", ".0f"),
        "kB": ("File kB", ",.0f"),
    }
    for game, length in (("CartPole", 1000), ("MsPacman", 5000), ("Hopper", 50)):
        cases = {name: ["episode", game, length, name] for name in EPISODE_CONTENDERS}
        rows = compare(f"One episode: {game}, {length:,} steps", cases, columns, options.repeats)
        ours, stock = rows["ours"], rows["RecordVideo"]
        if game != "Hopper":
            speed_up = stock["total"] / rows["ours, scale=1"]["total"]
            target(f"{game}: times as fast as RecordVideo, `scale=1`", speed_up, least=3)
            target(
                f"{game}: our freeze over RecordVideo's",
                ours["freeze"] / stock["freeze"],
                most=0.01,
            )
            target(f"{game}: extra MB", ours["memory"], most=100)
        target(f"{game}: times as fast, default settings", stock["total"] / ours["total"], least=1)
        if game == "MsPacman":
            target(f"{game}: PSNR in dB (RecordVideo: {stock['psnr']:.1f})", ours["psnr"], least=36)
            target(f"{game}: file size over RecordVideo's", ours["kB"] / stock["kB"], most=2)


def memory(options):
    long = measure_once(["episode", "CartPole", 10_000, "ours"], sys.executable)
    target("CartPole, 10,000 steps: extra MB (one run)", long["memory"], most=100)
    many = measure_once(["many_clips", 1000], sys.executable)
    target("1,000 clips: extra MB (one run)", many["memory"], most=100)
    target("1,000 clips: leaked threads, descriptors and processes", many["leaks"], most=0)


def idle(options):
    runs = [measure_once(["idle"], sys.executable) for _ in range(options.repeats)]
    rows = {
        "stock": ("RecordVideo and RecordEpisodeStatistics", "plain"),
        "ours": ("`record()`", "plain"),
        "ours, wrapped": ("`record()` outside another wrapper", "wrapped"),
        "monitor, plain": ("`monitor()`, on an env with no recorder", "plain"),
        "monitor, stock": ("`monitor()`, on top of the two stock wrappers", "stock"),
    }
    added = {
        name: statistics.median(run[name] - run[floor] for run in runs)
        for name, (_, floor) in rows.items()
    }
    print("\n### A step between clips\n\n| | Added µs |\n|---|--:|")
    for name, (label, _) in rows.items():
        print(f"| {label} | {added[name]:.2f} |")
    for name in ("ours", "ours, wrapped"):
        target(
            f"Idle cost over the stock wrappers': {rows[name][0]}",
            added[name] / added["stock"],
            most=1,
        )
    extra = max(added["monitor, plain"], added["monitor, stock"])
    target("µs that `monitor()` adds to a step", extra, most=1)


def ppo(options):
    columns = {
        "steps/s": ("Steps/s", ",.0f"),
        "learner share": ("Learner's share of the time", ".3f"),
        "drain": ("Final drain s", ".2f"),
    }
    labels = {
        "ours": "ours, default schedule",
        "replay": 'ours, `keep="best", replay=True`',
        "RecordVideo": "RecordVideo on every episode",
    }
    for game, steps, contenders in (
        ("CartPole", 20_480, {"ours": 20_480}),
        ("MsPacman", 2048, {"ours": 2048, "replay": 2048, "RecordVideo": 768}),
        ("Hopper", 20_480, {"replay": 20_480, "RecordVideo": 64}),
    ):
        cases = {f"no recording, {steps:,} steps": ["ppo", game, steps, "none"]}
        cases |= {f"{labels[c]}, {n:,} steps": ["ppo", game, n, c] for c, n in contenders.items()}
        plain, *rows = compare(f"PPO on {game}", cases, columns, options.repeats).values()
        for contender, row in zip(contenders, rows, strict=True):
            if least := {"ours": 0.98, "replay": 0.95}.get(contender):
                what = f"PPO on {game}, {labels[contender].removeprefix('ours, ')}"
                for key, name in (("steps/s", "steps/s"), ("learner share", "learner's share")):
                    target(f"{what}: {name}, over plain", row[key] / plain[key], least)


def procgen(options):
    names = ["no recording", "ours", "ours, every episode", "render mode"]
    cases = {name: ["procgen", 10 if name == "render mode" else 3000, name] for name in names}
    columns = {"steps/s": ("Steps/s", ",.0f")}
    python = os.path.abspath(options.procgen_python)
    rows = compare("procgen, 64 envs, with the drain", cases, columns, options.repeats, python)
    for name in names[1:3]:
        share = rows[name]["steps/s"] / rows["no recording"]["steps/s"]
        target(f"procgen, {name}: share of plain steps/s", share, least=0.9)


def main():
    suites = {suite.__name__: suite for suite in (episodes, memory, idle, ppo, procgen)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=suites, default=list(suites))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--procgen-python", default=sys.executable, help="one that has procgen")
    options = parser.parse_args()
    model = subprocess.getoutput("grep -m1 'model name' /proc/cpuinfo").partition(": ")[2]
    print(f"{os.cpu_count()} cores of {model}, Python {sys.version.split()[0]}")
    for name in options.only:
        suites[name](options)
    print("\n### Targets\n\n| Measure | Target | Result | |\n|---|---|--:|---|", *targets, sep="\n")


if __name__ == "__main__":
    main()
