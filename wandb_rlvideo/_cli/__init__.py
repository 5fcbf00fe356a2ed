"""The `wandb-rlvideo` command."""

from __future__ import annotations

import click

from .demo import demo


@click.group(commands=[demo], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="wandb-rlvideo")
def cli() -> None:
    """Watch your RL agent next to its training curves in Weights & Biases."""


def main() -> None:
    cli(prog_name="wandb-rlvideo")
