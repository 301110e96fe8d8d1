"""Parameter names in messages: the library names parameters, and the command line shows them as options.

A message writes a parameter in backticks, as `name` or `name=value`. While a command runs, `overwrite=True` is shown as
--overwrite, `empty_documents="skip"` as --empty-documents skip, and `text_columns` as --text-column.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PARAMETER = re.compile(r"`(\w+)(?:=([^`]+))?`")
_OPTION_STEMS = {"empty": "empty_documents"}  # parameters whose option has a longer name
_option_source: ContextVar[Callable[[], Collection[str]] | None] = ContextVar("option_source", default=None)


@contextmanager
def use_option_names(list_options: Callable[[], Collection[str]]) -> Iterator[None]:
    """Make `format_message` use the option strings that `list_options` returns."""
    with _option_source.set(list_options):
        yield


def format_message(message: str) -> str:
    """Replace each parameter in `message` with the running command's option. Outside a command, change nothing."""
    list_options = _option_source.get()
    if list_options is None or "`" not in message:
        return message
    options = list_options()

    def format_option(match: re.Match[str]) -> str:
        stems = (_OPTION_STEMS.get(match[1], match[1]), match[1].removesuffix("s"))
        names = (f"--{name}" for stem in stems for name in (stem.replace("_", "-"), stem))
        if (option := next((name for name in names if name in options), None)) is None:
            return match[0]
        return option if match[2] in (None, "True") else f"{option} {match[2].strip('"').replace('False', 'false')}"

    return _PARAMETER.sub(format_option, message)
