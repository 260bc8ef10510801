"""Redacts log records."""

import logging

from yak.actors.redaction.redactor import get_redactor


def redact_logs() -> None:
    """Redact every record that the root logger's present handlers write, with its traceback."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> logging.LogRecord:
    text = get_redactor().redact(logging.Formatter().format(record))
    fields = {"msg": text, "args": None, "exc_info": None, "exc_text": None, "stack_info": None}
    return logging.makeLogRecord(vars(record) | fields)
