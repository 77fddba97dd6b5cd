"""The layout of `--help`."""

from typing import Any, override

from typer.core import TyperArgument, TyperCommand, TyperOption


class PlainHelpCommand(TyperCommand):
    """A command whose help has no Python types and whose summary is never truncated.

    Typer appends each argument's annotation to its metavar, as in `IMAGE... <list[str]>`. The
    types of `ctx` and `formatter` are private to Typer.
    """

    @override
    def get_short_help_str(self, limit: int = 45) -> str:
        """Return the first line of the help. The command list wraps it if it exceeds `limit`."""
        return (self.help or "").partition("\n")[0]

    @override
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.params if isinstance(param, TyperArgument)]
        return ["[OPTIONS]", *(argument.display_name_raw for argument in arguments)]

    @override
    def format_options(self, ctx: Any, formatter: Any) -> None:
        params = self.get_params(ctx)
        arguments = [param for param in params if isinstance(param, TyperArgument)]
        options = [param for param in params if isinstance(param, TyperOption)]
        sections = {
            "Arguments": [(argument.display_name_raw, argument.help) for argument in arguments],
            "Options": [option.get_help_record(ctx) for option in options],
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
