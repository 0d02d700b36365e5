"""The errors that callers tell apart."""

import difflib
from collections.abc import Collection


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause; commands exit with status 2."""


class UnsupportedError(InputError):
    """A target cannot run a model. The message gives the reason."""


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f"{feature} needs the {extra} extra; in a clone of hwnas, run: pip install '.[{extra}]'"
    )


def known(what: str, name: str, names: Collection[str]) -> str:
    """`name`, if it is one of `names`; else an error that offers the nearest spelling."""
    if name in names:
        return name
    near = difflib.get_close_matches(str(name).lower(), list(names), n=1)
    hint = f"; did you mean {near[0]!r}?" if near else "."
    raise InputError(f"unknown {what} {name!r}{hint} The choices are: {', '.join(names) or 'none'}.")
