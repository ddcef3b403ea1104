"""A private certificate authority, and a proxy on loopback that can speak TLS with its certificates."""

import datetime
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """`path` is a PEM file of its certificate, and `server_context` serves `localhost` and `store.test`."""

    def __init__(self, folder):
        self._key = ec.generate_private_key(ec.SECP256R1())
        may_sign = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.path = folder / "authority.pem"
        self.path.write_bytes(self._sign("authority", self._key, x509.BasicConstraints(True, None), may_sign))
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName("store.test")])
        private = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (folder / "server.pem").write_bytes(private + self._sign("server", key, names))
        self.server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server_context.load_cert_chain(folder / "server.pem")

    def _sign(self, name, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("authority", name))
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        builder = builder.add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port on loopback, whatever host was asked for, and ends TLS if it has a context.

    With a `target` it is a TLS front for that port. Without one it is an HTTP proxy.

    Attributes:
        connections: The number of connections that it has accepted.
        heads: The first request of each connection to the proxy, without its body.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, context=None, target=None):
        super().__init__(("127.0.0.1", 0), None)
        self.context, self.target, self.port = context, target, self.server_address[1]
        self.connections, self.heads = 0, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        self.connections += 1
        with (
            suppress(OSError),
            self.context.wrap_socket(client, server_side=True) if self.context else client as client,
        ):
            port, data = self.target, b""
            if not port:
                while b"\r\n\r\n" not in data and (received := client.recv(2**16)):
                    data += received
                if not data:
                    return
                self.heads.append(data.partition(b"\r\n\r\n")[0].decode())
                method, address, _ = self.heads[-1].split(" ", 2)
                port = urlsplit(f"//{address}" if method == "CONNECT" else address).port
                if method == "CONNECT":
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    data = b""
                else:
                    data = data.replace(f"http://{urlsplit(address).netloc}".encode(), b"", 1)
            with socket.create_connection(("127.0.0.1", port)) as server:
                server.sendall(data)
                _pass_both_ways(client, server)


def _pass_both_ways(first, second):
    while True:
        for ready in select.select([first, second], [], [])[0]:
            if not (data := ready.recv(2**16)):  # This is more than a TLS record, so none of one stays buffered.
                return
            (second if ready is first else first).sendall(data)
