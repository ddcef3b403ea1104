"""Turns S3's answers into SceneBox's errors, which decide whether a job tries again or reports one file."""

from typing import Any

from scenebox.errors import NotFound, PermissionDenied, SceneBoxError, Unavailable

REQUESTER_PAYS_VARIABLE = "SCENEBOX_S3_REQUESTER_PAYS"
_MAX_REASON_CHARACTERS = 500
# These come with 400 or 403, but say nothing about the object, and the next attempt may work.
_TRANSIENT_CODES = {
    "400",  # An answer without a body has no other code.
    "AuthorizationHeaderMalformed",
    "BadDigest",
    "ExpiredToken",
    "IllegalLocationConstraintException",
    "IncompleteBody",
    "InvalidToken",
    "KMS.DependencyTimeoutException",
    "KMS.KMSInternalException",
    "KMS.KeyUnavailableException",
    "KMS.ThrottlingException",
    "QuotaExceeded",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "TokenRefreshRequired",
    "XAmzContentSHA256Mismatch",
    "XMinioAdminBucketQuotaExceeded",
}


def convert_error(response: dict[str, Any], uri: str, about_keys: str) -> SceneBoxError:
    """Return the error for S3's answer about `uri`. `about_keys` is the advice for keys that were refused.

    An object that S3 will not give gets `PermissionDenied`, because that may change while the object does not.
    """
    status, code = response["ResponseMetadata"]["HTTPStatusCode"], response["Error"].get("Code") or ""
    if status == 404:
        return NotFound(f"{f'The bucket of {uri}' if code == 'NoSuchBucket' else uri} does not exist.")
    message = " ".join((response["Error"].get("Message") or "").split())[:_MAX_REASON_CHARACTERS].rstrip(".")
    reason = f": {message}." if message else "."
    if status not in (400, 401, 403) or code in _TRANSIENT_CODES:
        return Unavailable(f"S3 answered {status} ({code}) for {uri}{reason}")
    advice = _get_advice(status, code, message, about_keys)
    return PermissionDenied(f"S3 refused access to {uri} ({code}){reason} {advice}".rstrip())


def _get_advice(status: int, code: str, message: str, about_keys: str) -> str:
    if code == "InvalidObjectState":
        return "It is archived, as in Glacier. Restore it first."
    if code.startswith("KMS.") or "kms:" in message:
        return "Enable its KMS key, and allow SceneBox to use that."
    if "form of Server Side Encryption" in message:
        return "It is encrypted with a customer's key (SSE-C), which SceneBox cannot send. Copy it without one."
    if code == "AccessDenied":
        # S3 does not say that this is the reason, and the request that would show it is billed.
        return f"{about_keys} If it is a Requester Pays bucket, name it in {REQUESTER_PAYS_VARIABLE} on the server."
    return "" if status == 400 else about_keys
