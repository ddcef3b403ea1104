from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "curation.accounts"
    verbose_name = "Projects and access"
