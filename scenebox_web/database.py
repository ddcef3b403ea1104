"""The database's address, for programs that connect without Django."""

from typing import Any

from django.conf import settings


def get_connection_options() -> dict[str, Any]:
    """Return libpq's connection parameters, including those that DATABASE_URL adds, such as `sslmode`."""
    database: dict[str, Any] = settings.DATABASES["default"]
    names = {"HOST": "host", "PORT": "port", "NAME": "dbname", "USER": "user", "PASSWORD": "password"}
    return {name: database.get(key) or "" for key, name in names.items()} | database.get("OPTIONS", {})
