"""What every command shares: errors as one line, `--json`, and the options that name a model."""

import errno
import functools
import json
from collections.abc import Callable
from typing import Any

import click

from runkit.errors import UserError, one_line

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Commands(click.Group):
    """A command group that reports user errors and file errors without a traceback."""

    error_exit_code = 1

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the work, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe leaves
        except (UserError, OSError) as error:
            failure = click.ClickException(one_line(_describe(error), limit=1000))
            failure.exit_code = self.error_exit_code  # type: ignore[misc]
            raise failure from error


def _describe(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{cause}; free some space and run the same command again"
    return cause


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


def options(*decorators: Decorator) -> Decorator:
    """Several arguments and options as one decorator, for the commands that share them."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(decorators), command)


model_options = options(
    click.option("--model", help="A hub name or folder; with --base-url, a model on that server."),
    click.option("--base-url", help="An OpenAI-compatible server, such as http://localhost:8000/v1."),
)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, ensure_ascii=False, indent=2, allow_nan=False))
