"""What every command shares: errors as one line, `--json`, and the options that name a model."""

import errno
import functools
import json
from collections.abc import Callable
from typing import Any

import click

from runkit.causes import FREE_SPACE, known_cause
from runkit.errors import UserError, one_line
from runkit.typed import check_typed

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Commands(click.Group):
    """A command group that reports user errors and file errors without a traceback."""

    error_exit_code = 1

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the work, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            check_typed(ctx.args, self.commands.values())
            return super().invoke(ctx)
        except (BrokenPipeError, click.ClickException, click.Abort, KeyboardInterrupt, SystemExit):
            raise  # click's to handle: it ends quietly when the reader of a pipe leaves
        except BaseException as error:  # torch's error for a checkpoint is no Exception
            if (cause := _describe(error)) is None:
                raise
            failure = click.ClickException(one_line(cause, limit=1000))
            failure.exit_code = self.error_exit_code  # type: ignore[misc]
            raise failure from error


def _describe(error: BaseException) -> str | None:
    if not isinstance(error, UserError | OSError):
        return known_cause(error)
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{cause}; {FREE_SPACE}" if error.errno in (errno.ENOSPC, errno.EDQUOT) else cause


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


def options(*decorators: Decorator) -> Decorator:
    """Several arguments and options as one decorator, for the commands that share them."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(decorators), command)


api_key_option = click.option(
    "--api-key-env", metavar="NAME", help="The environment variable that holds the key for --base-url."
)
model_options = options(
    click.option("--model", help="A hub name or folder; with --base-url, a model on that server."),
    click.option("--base-url", help="An OpenAI-compatible server, such as http://localhost:8000/v1."),
    api_key_option,
)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, ensure_ascii=False, indent=2, allow_nan=False))
