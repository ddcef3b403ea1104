"""For tests that use Django in the test process. They get a database of their own, which no worker watches."""

import os

os.environ["CELERY_BROKER_URL"] = "memory://"
os.environ.pop("DATABASE_URL", None)

from scenebox_web.settings import *  # noqa: F403

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
