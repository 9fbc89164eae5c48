"""An OAuth provider on loopback, over HTTP and HTTPS. openssl makes its keys and signatures."""

import base64
import json
import ssl
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qs

from harness.certificates import certify
from harness.wait import TIMEOUT_SECONDS
from interop.programs import HOST

ISSUER, AUDIENCE = "https://issuer.test", "kafka"
# Every client has this secret, and its id is the subject of its tokens.
SECRET = "the-clients-secret"


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def openssl(*arguments: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=given, capture_output=True, check=True).stdout


def jwt(header: dict[str, str], sign: Callable[[bytes], bytes], lifetime: int = 3600, **claims: object) -> str:
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "alice", "iat": now - 7200, "exp": now + lifetime, **claims}
    signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
    return f"{signed}.{base64url(sign(signed.encode()))}"


class Key:
    def __init__(self, directory: Path, name: str, algorithm: str) -> None:
        """The algorithm is RS256 or ES256."""
        self.file, self.header = directory / f"{name}.key", {"alg": algorithm, "kid": name}
        self.is_rsa = algorithm == "RS256"
        kind, size = ("RSA", "rsa_keygen_bits:2048") if self.is_rsa else ("EC", "ec_paramgen_curve:P-256")
        openssl("genpkey", "-algorithm", kind, "-pkeyopt", size, "-out", self.file)
        self.public_pem = openssl("pkey", "-in", self.file, "-pubout")
        # The DER of a public key ends with its numbers.
        der = openssl("pkey", "-in", self.file, "-pubout", "-outform", "DER")
        rsa = {"kty": "RSA", "n": base64url(der[-261:-5]), "e": base64url(der[-3:])}
        curve = {"kty": "EC", "crv": "P-256", "x": base64url(der[-64:-32]), "y": base64url(der[-32:])}
        self.jwk = {**self.header, "use": "sig", **(rsa if self.is_rsa else curve)}

    def sign(self, message: bytes) -> bytes:
        signature = openssl("dgst", "-sha256", "-sign", self.file, given=message)
        if self.is_rsa:
            return signature
        # A JWT has the two integers of the DER sequence side by side.
        end_of_r = 4 + signature[3]
        return b"".join(int.from_bytes(it).to_bytes(32) for it in (signature[4:end_of_r], signature[end_of_r + 2 :]))

    def token(self, lifetime: int = 3600, **claims: object) -> str:
        return jwt(self.header, self.sign, lifetime, **claims)


class Issuer:
    """It publishes `keys`, and signs with the last of them."""

    def __init__(self, directory: Path, port: int, keys: list[Key]) -> None:
        self.directory, self.keys = directory, keys
        self.http, self.https = f"http://{HOST}:{port}", f"https://{HOST}:{port + 1}"
        self.lifetimes: dict[str, int] = {}
        self.granted: list[str] = []
        self.fetches, self.is_down = 0, False
        # While this is clear, requests hang.
        self.is_responsive = threading.Event()
        self.is_responsive.set()

    def trust(self) -> str:
        """A JAAS entry with its CA."""
        options = f'ssl.truststore.type="PEM" ssl.truststore.location="{self.directory}/ca.crt"'
        return f"org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required {options};"

    def grant(self, authorization: str, form: str) -> object | None:
        name, _, secret = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        if secret != SECRET or parse_qs(form).get("grant_type") != ["client_credentials"]:
            return None
        lifetime = self.lifetimes.get(name, 3600)
        self.granted.append(token := self.keys[-1].token(lifetime, sub=name, iat=int(time.time())))
        return {"access_token": token, "token_type": "Bearer", "expires_in": lifetime}


class Server(ThreadingTCPServer):
    """Unlike `HTTPServer`, it does not look up its own name."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def handle_error(self, request: object, client_address: object) -> None:
        """A client may have given up, or may not trust the certificate."""
        if not isinstance(sys.exception(), OSError):
            traceback.print_exc()


def handler_of(issuer: Issuer) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            issuer.fetches += 1
            self.respond(200, {"keys": [key.jwk for key in issuer.keys]})

        def do_POST(self) -> None:
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            granted = issuer.grant(self.headers["Authorization"], form)
            self.respond(200 if granted else 401, granted or {"error": "invalid_client"})

        def respond(self, status: int, document: object) -> None:
            if not issuer.is_responsive.wait(TIMEOUT_SECONDS) or issuer.is_down:
                return
            body = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    return Handler


@contextmanager
def running_issuer(directory: Path, port: int, *keys: Key) -> Iterator[Issuer]:
    """It serves HTTP on the port, and HTTPS on the next."""
    issuer, tls = Issuer(directory, port, list(keys)), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certify(directory, [HOST])
    tls.load_cert_chain(directory / "node.pem")
    with ExitStack() as stack:
        plain, secure = (stack.enter_context(Server((HOST, port + it), handler_of(issuer))) for it in (0, 1))
        secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
        for server in (plain, secure):
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            stack.callback(server.shutdown)
        stack.callback(issuer.is_responsive.set)
        yield issuer
