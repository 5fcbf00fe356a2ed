"""Imports run one way, also those that are only for type checkers or inside a function."""

import ast
import graphlib

from support.runs import ROOT

PACKAGE = ROOT / "wandb_rlvideo"
LAYERS = [
    "__init__ __main__ _cli mujoco rllib sb3",
    "_monitor _view",
    "_film",
    "_envs",
    "_recorder",
    "_wandb",
    "_step _store",
    "_video",
    "_base",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
            assert not any(name.startswith(PACKAGE.name) for name in names), f"{file} must use dots"
        if isinstance(node, ast.ImportFrom) and node.level:
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for each in node.names:
                files = base / f"{each.name}.py", base.with_suffix(".py"), base / "__init__.py"
                yield next(file for file in files if file.exists())


GRAPH = {file: set(imported_by(file)) for file in PACKAGE.rglob("*.py")}


def package_of(file):
    return file.relative_to(PACKAGE).with_suffix("").parts[0]


def test_each_package_imports_only_from_those_beneath_it():
    pairs = {(package_of(file), package_of(each)) for file in GRAPH for each in GRAPH[file]}
    assert [(a, b) for a, b in pairs if a != b and DEPTH[b] <= DEPTH[a] and DEPTH[b] > 0] == []
    assert [(a, b) for a, b in pairs if DEPTH[b] == 0 and DEPTH[a] > 0] == []


def test_no_module_imports_itself_by_way_of_others():
    assert GRAPH.keys() <= set(graphlib.TopologicalSorter(GRAPH).static_order())  # or CycleError
