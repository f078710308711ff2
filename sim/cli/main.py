"""The commands, and the exit status: 0 done, 2 bad input, 1 anything else."""

import sys

from typer import Typer

from sim.cli import accuracy, catalogue, megatron, routing, run, studies
from sim.spec.errors import ScenarioError

app = Typer(
    help="Simulate one training step of a large language model. Start with: stepsim run deepseek-v3",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (run, studies, routing, accuracy, megatron, catalogue):
    for name, command in module.COMMANDS.items():
        app.command(name)(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="stepsim")
    except ScenarioError as error:
        print(f"stepsim: {error}", file=sys.stderr)
        sys.exit(2)
