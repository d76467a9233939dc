"""The server's log: one JSON object per line on standard error, without any visitor data.

An exception's message can quote a request, so only its type and stack are logged. The arguments of other libraries'
messages are omitted for the same reason. Reshelf's own messages add fields with `extra={"fields": {...}}`.
"""

import logging
import sqlite3
import traceback
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": record.getMessage() if record.name == "reshelf" else str(record.msg).partition("\n")[0],
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line["error"] = _describe_error(record.exc_info[1])
        return msgspec.json.encode(line, enc_hook=str).decode()


class RateLimitFilter(logging.Filter):
    """Passes each message at most `MAX_LINES_PER_SECOND` times per second, so that failures cannot flood the log."""

    MAX_LINES_PER_SECOND = 10

    def __init__(self) -> None:
        self._second = 0
        self._counts: Counter[str] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if int(record.created) != self._second:
            self._second, self._counts = int(record.created), Counter()
        self._counts[str(record.msg)] += 1
        return self._counts[str(record.msg)] <= self.MAX_LINES_PER_SECOND


def _describe_error(error: BaseException) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    description: dict[str, Any] = {
        "type": type(error).__name__,
        "at": [f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno} {frame.name}" for frame in frames],
    }
    if isinstance(error, OSError | sqlite3.Error):
        description["code"] = getattr(error, "sqlite_errorname", None) or getattr(error, "errno", None)
    if error.__cause__:
        description["cause"] = _describe_error(error.__cause__)
    return description


LOGGING_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "filters": {"rate_limit": {"()": RateLimitFilter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json", "filters": ["rate_limit"]}},
    "loggers": {"reshelf": {"level": "INFO"}},
    "root": {"level": "WARNING", "handlers": ["stderr"]},
}
