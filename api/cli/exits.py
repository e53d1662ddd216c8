"""Ending as a program does that a signal has killed."""

import os
import sys
from typing import NoReturn

KILLED_BY_SIGNAL = 128  # a shell's exit status is this plus the signal's number
SIGPIPE = 13  # the `signal` module lacks it on Windows


def exit_for_closed_pipe() -> NoReturn:
    """End without a message, since whatever read the output, such as `head`, has had enough."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
    sys.exit(KILLED_BY_SIGNAL + SIGPIPE)
