"""The client's call for the audit log."""

from collections.abc import Iterator
from datetime import date

from scenebox.clients.results import AuditEntry
from scenebox.clients.transport import Transport


class AuditCalls:
    """The method of `SceneEngineClient` that reads the audit log."""

    _transport: Transport

    def audit_log(
        self,
        search: str = "",
        user: str | None = None,
        via: str | None = None,
        outcome: str = "all",
        since: date | str | None = None,
        until: date | str | None = None,
        whole_server: bool = False,
    ) -> Iterator[AuditEntry]:
        """Yield the project's audit entries, oldest first. This needs an administrator.

        Each has a `sentence`, its `links`, `created_at`, `user`, `via`, `token`, and whether it was `refused`.

        Args:
            search: Words that must all occur in an entry.
            user: The name of the user who acted.
            via: One of "page", "admin", "token", "read_only_token" and "command".
            outcome: "done" for changes, "refused" for refused attempts, or "all".
            since: The first day, in UTC, such as "2026-03-01".
            until: The last day.
            whole_server: Whether to list the entries of all projects, and those about users. This needs an
                administrator of the server.
        """
        filters = {"search": search, "user": user, "via": via, "outcome": outcome, "since": since, "until": until}
        path = "/audit-log/" if whole_server else "audit-log/"
        return self._transport.pages(path, **{name: str(value) for name, value in filters.items() if value})
