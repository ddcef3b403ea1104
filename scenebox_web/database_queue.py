"""Celery's transport for the queue in our own database."""

import os
from typing import Any

from kombu.transport import pgmq

_inherited: list["Transport"] = []
"""These are never freed, since their pools would then wait for locks that the parent's threads held at the fork."""


class Transport(pgmq.Transport):
    """Closes its connections only in the process that opened them.

    kombu closes every pooled connection in a forked process. PostgreSQL would end those sessions for the parent too.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._owner = os.getpid()

    def close_connection(self, connection: Any) -> None:
        if os.getpid() == self._owner:
            super().close_connection(connection)
        else:
            _inherited.append(self)
