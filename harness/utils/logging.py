"""The `harness` logger, for all status messages and warnings.

Worker processes inherit its level but not its handlers: they write to their own stderr.
"""

import logging
import sys


class _StderrHandler(logging.Handler):
    """Write to the current `sys.stderr`, which a progress bar or a notebook may have replaced."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"{self.format(record)}\n", end="", file=sys.stderr, flush=True)


logger = logging.getLogger("harness")
logger.addHandler(_StderrHandler())
logger.propagate = False  # a handler on the root logger would repeat each message
logger.setLevel(logger.level or logging.INFO)  # a caller may set it before this module is imported
