"""Which certificates a stream's server may have, and why one was refused.

FFmpeg verifies each connection that it makes, but reports a refusal only as an I/O error. Python's
`ssl` finds the reason, on a connection of its own that carries no password.
"""

import re
import socket
import ssl
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import urlopen

import certifi

from boxwood.errors import CertificateError, UsageError
from boxwood.io.video.sources import TIMEOUT, Source

_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_VALIDITY_ERRORS = (9, 10)  # OpenSSL's codes for "not yet valid" and "has expired"


def verify_options(source: Source) -> dict[str, str]:
    """FFmpeg's options that verify a server. A plain URL needs them too, as it may redirect."""
    options = {"tls_verify": "1", "ca_file": _ca_file(source)}
    if name := _pinned_name(source):
        options["verifyhost"] = name
    return options


def check_certificate(source: Source, url: str) -> None:
    """Raise a CertificateError if the server of one of the source's URLs is not trusted."""
    parts = urlsplit(url)
    server = f"the certificate of {parts.hostname}"
    try:
        if parts.scheme in _TLS_PORTS:
            # Check the host name second, so that a mismatch does not hide another fault.
            _peer_certificate(url, _context(source, check_hostname=False))
            _peer_certificate(url, _context(source, check_hostname=not _pinned_name(source)))
        if parts.scheme in ("http", "https"):
            server = "the certificate of a server that it redirects to"
            follow_redirects(source, url)
    except ssl.SSLCertVerificationError as error:
        remedy = (
            "Renew it, or check this machine's clock."
            if error.verify_code in _VALIDITY_ERRORS
            else "If it is your camera's own, save it and end the URL with #certificate=camera.pem."
        )
        raise CertificateError(
            f"{source.name}: {server} is not trusted ({error.verify_message.rstrip('.')}), so no "
            f"password was sent to it. {remedy}"
        ) from None
    except OSError:
        pass  # the fault is not the certificate's


def follow_redirects(source: Source, url: str) -> str:
    """Where an HTTP URL leads, as far as its server tells without a password."""
    parts = urlsplit(url)
    anonymous = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    context = _context(source, check_hostname=not _pinned_name(source))
    try:
        response = urlopen(anonymous.geturl(), timeout=TIMEOUT, context=context)
    except HTTPError as error:
        response = error
    except URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            raise error.reason from None
        return url
    except (OSError, HTTPException, UnicodeError):
        return url
    with response:
        final = urlsplit(str(response.url))
    is_same_server = (final.scheme, final.netloc) == (anonymous.scheme, anonymous.netloc)
    return (final._replace(netloc=parts.netloc) if is_same_server else final).geturl()


def _ca_file(source: Source) -> str:
    # The path that is built into PyAV's wheel exists only on Red Hat's systems.
    return str(source.certificate or ssl.get_default_verify_paths().cafile or certifi.where())


def _context(source: Source, *, check_hostname: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = check_hostname
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a camera's own may have an issuer
    context.load_verify_locations(_ca_file(source))
    return context


def _pinned_name(source: Source) -> str | None:
    """A name in the server's certificate, if that very certificate is the one that the user gave.

    A camera's certificate seldom holds the address that it is reached by. So a pinned certificate
    is accepted under any name, but one that it only signed is not.
    """
    if not source.certificate:
        return None
    trusted = _read_certificates(source.certificate)
    with suppress(OSError):
        der, fields = _peer_certificate(source.target, _context(source, check_hostname=False))
        if der in trusted:
            entries = [*fields.get("subjectAltName", ()), *sum(fields["subject"], ())]
            names = (name for kind, name in entries if kind in ("DNS", "IP Address", "commonName"))
            return next(names, None)
    return None


def _read_certificates(path: Path) -> list[bytes]:
    """The certificates of a PEM file, in DER."""
    try:
        text = path.read_text("latin-1")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise UsageError(
            f"{path}: holds no certificate in PEM format. Convert it with "
            "`openssl x509 -in FILE -out camera.pem`."
        ) from None
    except OSError as error:
        raise UsageError(
            f"{path}: cannot be read ({error.strerror}). Check the path after #certificate=."
        ) from None
    return [ssl.PEM_cert_to_DER_cert(pem) for pem in _PEM.findall(text)]


def _peer_certificate(url: str, context: ssl.SSLContext) -> tuple[bytes | None, dict[str, Any]]:
    """Do a TLS handshake, and return the server's verified certificate in DER and as fields."""
    parts = urlsplit(url)
    address = parts.hostname, parts.port or _TLS_PORTS[parts.scheme]
    with (
        socket.create_connection(address, TIMEOUT) as plain,
        context.wrap_socket(plain, server_hostname=parts.hostname) as secure,
    ):
        return secure.getpeercert(binary_form=True), secure.getpeercert() or {}
