"""Settings come from the environment and the data directory. docs/operations.md lists them."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import dj_database_url

from curation.accounts.sso_settings import read_provider
from curation.storage import CREDENTIAL_FIELDS, canonical_root, clean_credentials
from scenebox import __version__
from scenebox.constants import MAX_REQUEST_BYTES
from scenebox.errors import InvalidInput
from scenebox_web.cores import count_cores
from scenebox_web.data_dir import SOCKET_FOLDER, DataDir, read_text_or_empty
from scenebox_web.monitoring.logs import build_logging_settings


def _get_positive_int(name: str, default: int, maximum: int = 2**31) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not (text.isascii() and text.isdigit() and 0 < int(text) <= maximum):
        raise InvalidInput(f"{name} must be a whole number from 1 to {maximum:,}, not {text!r}.")
    return int(text)


def _find_resource_folder(folder: str) -> Path:
    """In a wheel, templates and static files lie inside this package. In a checkout, they lie beside it."""
    inside = Path(__file__).parent / folder
    return inside if inside.is_dir() else inside.parent.parent / folder


_data = DataDir()

SCENEBOX_CORES = count_cores()
SCENEBOX_DATA_DIR = _data.path
SCENEBOX_STORE = canonical_root(os.environ.get("SCENEBOX_STORE") or str(_data.store))
SCENEBOX_STORE_LOGIN = clean_credentials(
    SCENEBOX_STORE,
    **{name: os.environ.get(f"SCENEBOX_STORE_{name.upper()}", "") for name in CREDENTIAL_FIELDS},
)
SCENEBOX_CACHE_DIR = Path(os.environ.get("SCENEBOX_CACHE_DIR") or _data.cache).expanduser().resolve()
SCENEBOX_VERSION_CACHE_MB = _get_positive_int("SCENEBOX_VERSION_CACHE_MB", 10_000)
SCENEBOX_COMPACT_COPIES_MB = _get_positive_int("SCENEBOX_COMPACT_COPIES_MB", 50_000)
SCENEBOX_S3_PUBLIC_ENDPOINT = os.environ.get("SCENEBOX_S3_PUBLIC_ENDPOINT", "")
SCENEBOX_URL_TTL = _get_positive_int("SCENEBOX_URL_TTL", 12 * 3600, maximum=7 * 86_400)  # S3 signs for a week at most.
SCENEBOX_LEASE_SECONDS = _get_positive_int("SCENEBOX_LEASE_SECONDS", 30)
SCENEBOX_QUERY_SECONDS = _get_positive_int("SCENEBOX_QUERY_SECONDS", 120, maximum=86_400)
SCENEBOX_HISTORY_DAYS = _get_positive_int("SCENEBOX_HISTORY_DAYS", 90, maximum=36_500)
SCENEBOX_AUDIT_DAYS = _get_positive_int("SCENEBOX_AUDIT_DAYS", 365, maximum=36_500)
SCENEBOX_WORKER_PROCESSES = _get_positive_int("SCENEBOX_WORKER_PROCESSES", min(SCENEBOX_CORES + 1, 16))
SCENEBOX_WEB_PROCESSES = _get_positive_int("SCENEBOX_WEB_PROCESSES", 2)
SCENEBOX_JOBS_PER_USER = _get_positive_int("SCENEBOX_JOBS_PER_USER", 100)
SCENEBOX_SLOW_SECONDS_PER_MINUTE = _get_positive_int("SCENEBOX_SLOW_SECONDS_PER_MINUTE", 480)

SECRET_KEY = os.environ.get("SCENEBOX_SECRET_KEY") or read_text_or_empty(_data.secret_key)
DEBUG = False
ALLOWED_HOSTS = [host.strip() for host in (os.environ.get("SCENEBOX_ALLOWED_HOSTS") or "*").split(",")]
if os.environ.get("SCENEBOX_BEHIND_HTTPS", "").lower() in ("1", "true", "yes"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$", "^metrics$"]
    SECURE_HSTS_SECONDS, SECURE_HSTS_INCLUDE_SUBDOMAINS, SECURE_HSTS_PRELOAD = 30 * 86_400, True, True

_database: dict[str, Any] = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": _data.read_state(SOCKET_FOLDER) or str(_data.database),
    "PORT": 5432,
    "NAME": "postgres",
    "USER": "scenebox",
}
if os.environ.get("DATABASE_URL"):
    try:
        _database = dict(dj_database_url.parse(os.environ["DATABASE_URL"].strip()))
    except ValueError:  # Its message could quote the password.
        raise InvalidInput(
            "Write DATABASE_URL as postgres://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded."
        ) from None
DATABASES = {"default": _database | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.humanize",
    "django.contrib.postgres",
    "scenebox_web.admin_site.AdminConfig",
    "axes",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "curation.accounts",
    "curation.limits",
    "curation.jobs",
    "curation.assets",
    "curation.query",
    "curation.sets",
    "curation.history",
    "curation.indexing",
    "curation.exports",
    "curation.editing",
    "curation.labeling",
    "curation.enrichment",
    "curation.splits",
    "curation.versions",
    "streaming.apps.StreamingConfig",
    "curation.runs",
    "curation.lineage",
    "curation.drives",
    "curation.browse",
    "curation.dashboards",
    "curation.evaluation",
    "curation.trash",
    "scenebox_web.retention",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "scenebox_web.monitoring.requests.record_requests",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "scenebox_web.middleware.attribute_changes",
    "scenebox_web.middleware.send_query_warnings",
    "django_htmx.middleware.HtmxMiddleware",
    "scenebox_web.middleware.SignInRequiredMiddleware",
    "scenebox_web.middleware.RateLimitMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "scenebox_web.middleware.ContentSecurityPolicyMiddleware",
    "scenebox_web.idempotency.write_once",
    "scenebox_web.middleware.ErrorResponseMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "scenebox_web.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_find_resource_folder("templates")],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "curation.core.template_tags",
                "curation.sets.template_tags",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_find_resource_folder("static")]
WHITENOISE_USE_FINDERS = True  # This spares an installation the collectstatic step.

SCENEBOX_OIDC = read_provider(os.environ)
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
# Cookies ignore ports, so Django's usual names would clash with other apps on the same machine.
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "scenebox_session", "scenebox_csrf"
CSRF_COOKIE_HTTPONLY = True
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
# Behind a proxy all callers have one address, so an address alone must not lock everybody out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT, AXES_COOLOFF_TIME, AXES_RESET_ON_SUCCESS = 10, timedelta(minutes=15), True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True  # It would keep the path of a sign-in link.
# A wrong attempt is stored with its form's other fields, and `next` may be the path of an invitation.
AXES_SENSITIVE_PARAMETERS = ["username", "ip_address", "old_password", "new_password1", "new_password2", "next"]
AXES_LOCKOUT_TEMPLATE = "accounts/locked_out.html"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_REQUEST_BYTES
DATA_UPLOAD_MAX_NUMBER_FILES = 1
FILE_UPLOAD_HANDLERS = ["scenebox_web.middleware.LimitedUploadHandler"]
TIME_ZONE = "UTC"
USE_TZ = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["curation.accounts.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["curation.accounts.authentication.DeclaredAccess"],
    "DEFAULT_THROTTLE_CLASSES": ["curation.limits.rates.SlowRequestThrottle"],
    "DEFAULT_PARSER_CLASSES": ["scenebox_web.api_json.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["scenebox_web.api_json.JsonRenderer"],
    "DEFAULT_SCHEMA_CLASS": "scenebox_web.api_schema.SchemaWithErrors",
    "EXCEPTION_HANDLER": "scenebox_web.errors.api_exception_handler",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "SceneBox",
    "VERSION": __version__,
    "SCHEMA_PATH_PREFIX": "/api/v1(/projects/[^/]+)?",
    "ENUM_NAME_OVERRIDES": {
        "KindEnum": ["labels", "predictions"],
        "ChartKindEnum": "curation.dashboards.models.Chart.Kind",
        "EntryTypeEnum": "curation.indexing.browsing.ENTRY_TYPES",
        "LabelErrorKindEnum": "curation.evaluation.engine.LABEL_ERROR_KINDS",
        "LabelErrorStateEnum": "curation.evaluation.review.STATES",
        "TypeEnum": "curation.formats.annotations.GEOMETRY_KEY_BY_TYPE",
    },
}

LOGGING = build_logging_settings()
