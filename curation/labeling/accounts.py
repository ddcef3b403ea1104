"""Accounts at vendors."""

import ipaddress
import secrets
from contextlib import closing
from urllib.parse import urlsplit

from django.db import IntegrityError, transaction
from django.urls import reverse

from curation.accounts.encryption import decrypt, encrypt
from curation.accounts.models import Project
from curation.labeling.models import Round, VendorAccount
from curation.labeling.saved import clean_title, find_named
from curation.labeling.vendors import VENDORS
from curation.labeling.vendors.base import Connector, Login
from curation.storage.credentials import MAX_SECRET_CHARACTERS, PASTED_WHITESPACE, clean_header_value, clean_url
from scenebox.errors import Conflict, InvalidInput


def find_account(project: Project, name: str) -> VendorAccount:
    return find_named(project.vendor_accounts.all(), name, "vendor account")


def clean_account(account: VendorAccount, secret: str, webhook_secret: str, own_url: str) -> None:
    """Completes a new or edited account, without saving it. An empty secret leaves the stored one."""
    if account.vendor not in VENDORS:
        raise InvalidInput(f"The vendor must be one of {', '.join(VENDORS)}.")
    account.name = clean_title(account.name, "account")
    account.url = clean_url(
        account.url.strip(PASTED_WHITESPACE) or account.kind.hosted_url, f"{account.kind.title}'s URL"
    )
    account.public_url = clean_url(account.public_url.strip(PASTED_WHITESPACE) or own_url, "SceneBox's URL")
    account.organization = clean_header_value(account.organization, "organization", 100)
    secret = clean_header_value(secret, "key", MAX_SECRET_CHARACTERS)
    webhook_secret = clean_header_value(webhook_secret, "webhook secret", MAX_SECRET_CHARACTERS)
    stored = VendorAccount.objects.filter(pk=account.pk).first()
    if stored and stored.vendor != account.vendor:
        raise InvalidInput("An account's vendor cannot change. Add another account.")
    if stored and (stored.url, stored.organization) != (account.url, account.organization) and _is_in_use(stored):
        raise Conflict(
            "The account has rounds out, whose tasks are not at another URL or organization. Add an account."
        )
    if not secret and (stored is None or stored.url != account.url):  # Or the stored key would go to another host.
        raise InvalidInput("Give the account's API key. It is needed again whenever the URL changes.")
    if account.project.vendor_accounts.filter(name=account.name).exclude(pk=account.pk).exists():
        raise _taken(account)
    if secret and not account.kind.gives_webhook_secret and not webhook_secret and not _has_webhook_secret(account):
        webhook_secret = secrets.token_hex(24)
    account.encrypted_secret = encrypt(secret) or account.encrypted_secret
    account.encrypted_webhook_secret = encrypt(webhook_secret) or account.encrypted_webhook_secret


def save_account(account: VendorAccount, secret: str, webhook_secret: str, own_url: str) -> VendorAccount:
    clean_account(account, secret, webhook_secret, own_url)
    try:
        with transaction.atomic():
            account.save()
    except IntegrityError:
        raise _taken(account) from None
    return account


def delete_account(account: VendorAccount) -> None:
    if account.rounds.exists():
        raise Conflict(f"The account “{account}” has rounds, and stays as their record. Revoke its key at the vendor.")
    account.delete()


def connect(account: VendorAccount, patient: bool = True) -> closing[Connector]:
    keys = {"secret": decrypt(account.encrypted_secret), "webhook_secret": decrypt(account.encrypted_webhook_secret)}
    login = Login(account.kind.title, account.url, organization=account.organization, **keys)
    return closing(account.kind.connector(login, patient))


def check_account(account: VendorAccount) -> str:
    """Calls the vendor, and changes nothing there."""
    with connect(account, patient=False) as connector:
        said = f"Connected to {account.kind.title}: {connector.calls.quoted(connector.test())}."
    if _is_loopback(account.public_url) and not _is_loopback(account.url):
        said += f" But it cannot fetch images from {account.public_url}: give the account SceneBox's public URL."
    return said


def webhook_url(account: VendorAccount) -> str:
    return account.public_url + reverse("vendor-webhook", args=[account.pk])


def _is_in_use(account: VendorAccount) -> bool:
    return account.rounds.exclude(place={}).exclude(state__in=[Round.State.DONE, Round.State.CANCELLED]).exists()


def _has_webhook_secret(account: VendorAccount) -> bool:
    try:
        return bool(decrypt(account.encrypted_webhook_secret))
    except Conflict:
        return False


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"


def _taken(account: VendorAccount) -> Conflict:
    return Conflict(f"The project has a vendor account named “{account}” already.")
