"""Running a command, and turning its failure into one line."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from io import TextIOWrapper

from fastml._cli.arguments import parser
from fastml._cli.output import say

_OBJECTS_BETWEEN_COLLECTIONS = 10**6  # more than the imports make


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    if arguments is None:  # in a process of our own, a fifth of a short run went on collecting
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # a terminal may lack a table's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    warn_once = cache(partial(say, "warning"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # those are for programmers
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            # Importing a command takes a second that --help should not.
            module = "match" if options.command == "match" else "commands"
            getattr(import_module(f"fastml._cli.{module}"), options.command)(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        name = error.filename or "the output"
        say("error", f"Cannot use {name}: {error.strerror or error}. Check the path and the disk.")
    except ImportError as error:
        advice = f"{error}. Install fastml with its cli extra, which has what tables need."
        say("error", advice if error.name else error)
    except (ValueError, MemoryError) as error:
        say("error", str(error) or "There is not enough memory. Try fewer rows.")
    else:
        return 0
    return 1
