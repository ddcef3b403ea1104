"""Keeps one odd file from stopping a job."""

import csv
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from scenebox.errors import InvalidInput

logger = logging.getLogger(__name__)


@contextmanager
def blaming_the_file() -> Iterator[None]:
    """For code that only parses. Content that no reader has foreseen becomes that file's problem."""
    try:
        yield
    except InvalidInput:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError, csv.Error) as error:
        logger.exception("A file could not be read.")
        raise InvalidInput(f"It could not be read ({type(error).__name__}: {str(error)[:200]}).") from None
