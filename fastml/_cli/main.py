"""Running a command, and turning its failure into one line."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial

from fastml._cli.arguments import parser
from fastml._cli.output import say


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    options = parser().parse_args(arguments)
    warn_once = cache(partial(say, "warning"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # those are for programmers
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            from fastml._cli import commands, match  # which take a second that --help should not

            getattr(match if options.command == "match" else commands, options.command)(options)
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
