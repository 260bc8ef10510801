"""The `yakd` program, which runs the host."""

import os

import click

from yak.cli.app.group import LazyGroup

COMMANDS = {"Commands": {"start": ["start"], "host": ["stop", "status", "restart"]}}


class _YakdGroup(LazyGroup):
    """Treats `yakd serve` and `yakd PATH` as `yakd start`."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "serve":
            args = ["start", *args[1:]]
        elif args[0] not in self.list_commands(ctx) and (os.sep in args[0] or os.path.isdir(args[0])):
            args = ["start", *args]
        return super().resolve_command(ctx, args)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    _YakdGroup(
        "yakd",
        "Host local Git repositories as A2A agents. `yakd PATH` and `yakd serve` mean `yakd start`.",
        COMMANDS,
    ).run()


if __name__ == "__main__":
    main()
