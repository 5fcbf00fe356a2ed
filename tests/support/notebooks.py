"""Running a notebook in a real kernel, and reading the players that it shows."""

import re
import shutil

import nbformat
from nbclient import NotebookClient

from support.runs import ROOT


def execute(notebook, folder=".", **options):
    resources = {"metadata": {"path": folder}}
    NotebookClient(notebook, timeout=250, resources=resources, **options).execute()
    outputs = (cell.get("outputs", ()) for cell in notebook.cells)
    pages = ("".join(o.get("data", {}).get("text/html", "") for o in each) for each in outputs)
    return [captions(page) for page in pages if "<video" in page]


def captions(page):
    found = re.findall(r"base64,[^\"]{500,}.*?<figcaption[^>]*>(.*?)</figcaption>", page, re.S)
    return [re.sub("<[^>]*>", " ", caption).strip() for caption in found]


def returns(row):
    return [float(re.search(r"return (\d+)", caption)[1]) for caption in row]


def shipped(name):
    for folder in ("notebooks", "examples"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("wandb"))
    return execute(nbformat.read(f"notebooks/{name}.ipynb", as_version=4), "notebooks")
