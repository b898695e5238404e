"""PopART's loggers, as those of `logging` under "popart"."""

from __future__ import annotations

import logging

from staticflow.popart._errors import popart_exception

_LEVELS = {
    "TRACE": logging.DEBUG - 5,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "ERR": logging.ERROR,
    "CRITICAL": logging.CRITICAL,
    "OFF": logging.CRITICAL + 1,
}


class Logger:
    def __init__(self, name: str) -> None:
        logger = self._logger = logging.getLogger("popart" if name == "all" else f"popart.{name}")
        self.debug, self.info, self.warn = logger.debug, logger.info, logger.warning
        self.error, self.critical = logger.error, logger.critical

    def setLevel(self, level: str) -> None:
        if level not in _LEVELS:
            raise popart_exception(f"a log level is one of {', '.join(_LEVELS)}, not {level!r}")
        self._logger.setLevel(_LEVELS[level])


def getLogger(name: str = "all") -> Logger:
    return Logger(name)
