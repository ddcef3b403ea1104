from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.urls import reverse

from curation.accounts.services import issue_sign_in_code
from curation.accounts.users import OWNER_NAME
from scenebox.constants import DEFAULT_URL


class Command(BaseCommand):
    help = "Prints a link that signs a user in once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username", nargs="?", default=OWNER_NAME)
        parser.add_argument("--url", default=DEFAULT_URL, help="the server's address (default: %(default)s)")

    def handle(self, *args: Any, username: str, url: str, **options: Any) -> None:
        user = User.objects.filter(username=username, is_active=True).first()
        if user is None:
            raise CommandError(f"There is no active user {username!r}. The command restore_administrator makes one.")
        self.stdout.write(url.rstrip("/") + reverse("sign-in-link", args=[issue_sign_in_code(user)]))
