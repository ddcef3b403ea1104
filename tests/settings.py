"""Django's settings in the test process. tests/support/database.py points them at that process's own PostgreSQL."""

import os

os.environ["CELERY_BROKER_URL"] = "memory://"
os.environ.pop("DATABASE_URL", None)

from scenebox_web.settings import *  # noqa: F403

SECRET_KEY = "a secret key that is only for tests, and long enough for the deployment check"
ALLOWED_HOSTS = ["testserver", "127.0.0.1", ".localhost"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
