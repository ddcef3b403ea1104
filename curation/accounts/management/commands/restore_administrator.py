from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from curation.accounts.passwords import issue_reset_link
from curation.accounts.users import OWNER_NAME, restore_administrator
from scenebox.constants import DEFAULT_URL
from scenebox.errors import SceneBoxError


class Command(BaseCommand):
    help = "Makes a user an active administrator of the server, and prints a link that sets their password."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username", nargs="?", default=OWNER_NAME, help="made if missing (default: %(default)s)")
        parser.add_argument("--url", default=DEFAULT_URL, help="the server's address (default: %(default)s)")

    def handle(self, *args: Any, username: str, url: str, **options: Any) -> None:
        try:
            with transaction.atomic():
                user = restore_administrator(username)
                path = issue_reset_link(user, issuer=None)
        except SceneBoxError as error:
            raise CommandError(error) from None
        self.stdout.write(f"{user} administers the server. This link sets their password, once and within a day:")
        self.stdout.write(url.rstrip("/") + path)
