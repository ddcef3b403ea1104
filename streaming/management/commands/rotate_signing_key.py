from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from streaming import manifests


class Command(BaseCommand):
    help = "Makes a new key for manifests. Running jobs keep the one that they have."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--retire-after", type=int, metavar="DAYS", help="delete keys replaced so long ago; 0: all")

    def handle(self, *args: Any, retire_after: int | None, **options: Any) -> None:
        if retire_after is not None and not 0 <= retire_after <= 36_500:
            raise CommandError("--retire-after takes from 0 to 36,500 days.")
        retired = manifests.rotate_key(None if retire_after is None else timedelta(days=retire_after))
        self.stdout.write(f"Retired {retired}. The new public key:\n{manifests.current_key().public_pem}")
