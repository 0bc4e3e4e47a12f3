"""Running a subcommand that a plugin provides."""

from argparse import Namespace

from rollcage.cli.options import overrides
from rollcage.cli.parser import Parser, add_config_flags
from rollcage.plugins import Registry
from rollcage.specs.command import Command


def run(given: Namespace) -> int:
    command: Command = Registry().load("command", given.name)()
    parser = Parser(prog=f"rollcage {given.name}", description=command.__doc__, allow_abbrev=False)
    if command.takes_config:
        add_config_flags(parser, with_tasks=True)
    command.configure(parser)
    parser.known = tuple(parser._option_string_actions)
    arguments = parser.parse_args(given.words)
    return command.run(arguments, overrides(arguments) if command.takes_config else {})
