"""The `topiccells` command. Results go to standard output and all else to standard error."""

import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence

from keras_topiccells.cli.arguments import parse_arguments, replace_names_with_flags


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    function_name, options = parse_arguments(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):  # UTF-8 like the input files, regardless of the locale
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        run_command = pkgutil.resolve_name(f"{__name__}.{function_name}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the user cannot act on these
            warnings.showwarning = lambda message, *_: _print_diagnostic("warning", message)
            return run_command(**options)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else error
        _print_diagnostic("error", message)
    except (ValueError, TypeError, ModuleNotFoundError) as error:
        _print_diagnostic("error", error)
    except KeyboardInterrupt:
        _print_diagnostic(
            "error", "interrupted" + ("; no model was saved." if "out" in options else ".")
        )
        return 130
    return 1


def _print_diagnostic(level: str, message: object) -> None:
    print(f"topiccells: {level}: {replace_names_with_flags(str(message))}", file=sys.stderr)
