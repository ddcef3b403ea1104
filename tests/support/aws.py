"""A double of S3 on loopback, for what AWS and Google do and SeaweedFS does not. It checks no signature.

It also answers a download by Azure's SDK.
"""

import hashlib
import http.server
import itertools
import json
import os
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from curation import storage

# These are S3's own statuses, codes and messages.
SSE_C = (
    400,
    "InvalidRequest",
    "The object was stored using a form of Server Side Encryption. "
    "The correct parameters must be provided to retrieve the object.",
)
DISABLED_KEY = (400, "KMS.DisabledException", "arn:aws:kms:eu-north-1:111122223333:key/1234 is disabled.")
GLACIER = (403, "InvalidObjectState", "The operation is not valid for the object's storage class")
ACCESS_DENIED = (403, "AccessDenied", "Access Denied")
EXPIRED_TOKEN = (400, "ExpiredToken", "The provided token has expired.")
_NO_SUCH_KEY = (404, "NoSuchKey", "The specified key does not exist.")
_FORGED_TLS_RECORD = b"\x17\x03\x03\x00\x20" + bytes(32)


class AwsDouble(http.server.ThreadingHTTPServer):
    """One bucket, which answers to any name, and the keys of a role at `/role`, in the form that ECS gives them.

    Attributes:
        refusals: The error that reading an object gives, by its key.
        url_refusal: The error that every signed URL gives.
        broken_bodies: How many of the next bodies have a TLS fault in their middle.
        order: It puts a listing's keys in order.
        is_google: Whether object versions are named as Google names them.
        role_seconds: How long the role's next keys last.
        role_expiries: When each of the role's session tokens ends.
        refused: The codes of all errors that were sent.
    """

    KEYS = {"key_id": "key-of-the-double", "secret": "secret-of-the-double"}

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https://localhost' if tls_context else 'http://127.0.0.1'}:{self.server_port}"
        self.objects, self.generations, self.refusals, self.role_expiries, self.refused = {}, {}, {}, {}, []
        self.is_public = self.requester_pays = self.is_google = False
        self.url_refusal, self.broken_bodies, self.order, self.role_seconds = None, 0, sorted, 3_600
        self._numbers = itertools.count(1_700_000_000_000_000)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Print nothing, because clients hang up after a fault."""

    def put(self, key, content):
        self.objects[key] = generation = str(next(self._numbers))
        self.generations[generation] = content

    def open(self, root="s3://bucket"):
        return storage.open_storage(root, credentials=storage.Credentials(self.url, **self.KEYS))


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        aws, url = self.server, urlsplit(self.path)
        key, query = unquote(url.path[1:]).partition("/")[2], dict(parse_qsl(url.query))
        is_signed_url = "X-Amz-Signature" in query
        token = query.get("X-Amz-Security-Token") or self.headers["X-Amz-Security-Token"]
        if url.path == "/role":
            self._give_keys()
        elif token and aws.role_expiries.get(token, float("inf")) <= time.time():
            self._refuse(*EXPIRED_TOKEN)
        elif not (aws.is_public or is_signed_url or self.headers["Authorization"]) or (
            aws.requester_pays and self.headers["x-amz-request-payer"] != "requester"
        ):
            self._refuse(*ACCESS_DENIED)
        elif is_signed_url and aws.url_refusal:
            self._refuse(*aws.url_refusal)
        elif "list-type" in query:
            self._list(query)
        elif self.command == "PUT":
            aws.put(key, self.rfile.read(int(self.headers["Content-Length"])))
            self._respond(200, b"")
        elif self.command == "DELETE":
            aws.objects.pop(key, None)
            self._respond(204, b"")
        elif key in aws.refusals and not (self.command == "HEAD" and aws.refusals[key] == GLACIER):
            self._refuse(*aws.refusals[key])
        else:
            self._serve((aws.is_google and query.get("generation")) or aws.objects.get(key))

    do_HEAD = do_PUT = do_DELETE = do_GET

    def _give_keys(self):
        token, expiry = f"token-{len(self.server.role_expiries)}", int(time.time()) + self.server.role_seconds
        self.server.role_expiries[token] = expiry
        keys = {"AccessKeyId": f"ASIA-{token}", "SecretAccessKey": "secret", "Token": token}
        self._respond(200, json.dumps(keys | {"Expiration": datetime.fromtimestamp(expiry, UTC).isoformat()}).encode())

    def _list(self, query):
        aws, after = self.server, query.get("start-after", "")
        keys = aws.order(key for key in list(aws.objects) if key.startswith(query.get("prefix", "")) and key > after)
        contents = "".join(
            f"<Contents><Key>{escape(key)}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
            f"<ETag>{_get_etag(content)}</ETag><Size>{len(content)}</Size></Contents>"
            for key in keys
            for content in [aws.generations[aws.objects[key]]]
        )
        self._respond(200, f"<ListBucketResult><IsTruncated>false</IsTruncated>{contents}</ListBucketResult>".encode())

    def _serve(self, generation):
        if (content := self.server.generations.get(generation)) is None:
            self._refuse(*_NO_SUCH_KEY)
            return
        headers = {"ETag": _get_etag(content)} | ({"x-goog-generation": generation} if self.server.is_google else {})
        if not (wanted := self.headers["Range"] or self.headers["x-ms-range"]):
            self._respond(200, content, headers)
            return
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        self._respond(206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"})

    def _refuse(self, status, code, message):
        self.server.refused.append(code)
        body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>".encode()
        azure_headers = {"x-ms-error-code": code} if self.headers["x-ms-version"] else {}
        self._respond(status, body, {"Content-Type": "application/xml", **azure_headers})

    def _respond(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Connection": "close", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if self.server.broken_bodies:
            self.server.broken_bodies -= 1
            self.wfile.write(body[: len(body) // 2])
            os.write(self.connection.fileno(), _FORGED_TLS_RECORD)
        else:
            self.wfile.write(body)


def _get_etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'
