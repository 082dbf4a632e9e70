"""Logs are JSON lines on standard error. They hold IDs and counts, never users' content."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict


def without_messages(_: Any, __: str, event: EventDict) -> EventDict:
    """Keep only an exception's type and stack, because its message may quote an input."""
    if raised := event.pop("exc_info", None):
        raised = sys.exc_info() if raised is True else raised
        error = raised if isinstance(raised, BaseException) else raised[1]
        frames = traceback.extract_tb(getattr(error, "__traceback__", None))
        event["error"] = type(error).__name__
        event["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return event


def configure(level: str) -> None:
    """Log kshot's own lines from this level up, and other libraries' from warnings up."""
    steps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        without_messages,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*steps, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # Celery replaces `sys.stderr` in its processes.
        logger_factory=structlog.WriteLoggerFactory(sys.__stderr__),
        cache_logger_on_first_use=True,
    )
    formatter = structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=steps)
    handler = logging.StreamHandler(sys.__stderr__)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
