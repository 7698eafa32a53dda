"""TLS between two byte streams. asyncio's own layer holds 256 KiB a connection, too much for a pool of thousands.

It runs on pyOpenSSL, as Scrapy's handler does, because Python's `ssl` links another OpenSSL. That one may lack
ciphers that a server needs, and sites that tell clients apart by their handshake would see a different client.
"""

import logging
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from OpenSSL import SSL
from scrapy.settings import BaseSettings
from service_identity import CertificateError, VerificationError
from service_identity.pyopenssl import verify_hostname, verify_ip_address
from twisted.internet.ssl import AcceptableCiphers, Certificate, CertificateOptions, TLSVersion

from foxmw.urls import Origin

logger = logging.getLogger(__name__)

_RECORD = 16 * 1024
_SLICE = 2 * _RECORD  # OpenSSL's buffers never shrink, so they get no more than this at a time.
_LEGACY_SERVER_CONNECT = 0x4  # Allows servers without secure renegotiation (RFC 5746).
_VERSIONS = ("TLSv1.0", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_DISABLE_VERSION = (SSL.OP_NO_TLSv1, SSL.OP_NO_TLSv1_1, SSL.OP_NO_TLSv1_2, SSL.OP_NO_TLSv1_3)
_NEEDS_BYTES = (SSL.WantReadError, ssl.SSLWantReadError)
_ERRORS = (SSL.Error, ssl.SSLError)

TlsContext = SSL.Context | ssl.SSLContext


def context_for(settings: BaseSettings) -> SSL.Context:
    """The context of Scrapy's own handler under these settings."""
    ciphers = settings["DOWNLOADER_CLIENT_TLS_CIPHERS"]
    context: SSL.Context = CertificateOptions(
        fixBrokenPeers=True,
        acceptableCiphers=AcceptableCiphers.fromOpenSSLCipherString(ciphers) if ciphers else None,  # type: ignore[no-untyped-call]
        insecurelyLowerMinimumTo=TLSVersion.TLSv1_0,  # The limits are set below, as older Twisted gets them wrong.
    ).getContext()
    context.set_options(_LEGACY_SERVER_CONNECT)
    highest = _version(settings, "DOWNLOAD_TLS_MAX_VERSION", "TLSv1.3")
    lowest = _version(settings, "DOWNLOAD_TLS_MIN_VERSION", min(highest, "TLSv1.2"))
    for version, option in zip(_VERSIONS, _DISABLE_VERSION, strict=True):
        if not lowest <= version <= highest:
            context.set_options(option)
    if settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES"):
        context.set_verify(SSL.VERIFY_PEER)
        context.set_default_verify_paths()
        if (paths := ssl.get_default_verify_paths()).cafile or paths.capath:
            context.load_verify_locations(paths.cafile, paths.capath)
    if key_log := os.environ.get("SSLKEYLOGFILE"):
        try:
            Path(key_log).open("ab").close()
            context.set_keylog_callback(lambda _, line: _append(key_log, line))
        except OSError as error:
            logger.warning("Cannot write TLS session keys to %s: %s", key_log, error)
    return context


def _version(settings: BaseSettings, name: str, default: str) -> str:
    if (version := settings[name] or default) not in _VERSIONS:
        raise ValueError(f"Unknown {name} value: {version}")
    return version


def _append(path: str, line: bytes) -> None:
    with suppress(OSError), Path(path).open("ab") as file:
        file.write(line + b"\n")


class Tls:
    """One session. `feed` and `feed_end` take the server's handshake, and `send` gets the bytes to write."""

    def __init__(self, context: TlsContext, server: Origin, send: Callable[[bytes], None]) -> None:
        self._server, self._send = server, send
        self.ended = False
        """Whether the server has closed the session, or broken it."""
        self.certificate: Any = None
        """The server's, in the type that Scrapy's own handler gives."""
        self.session: SSL.Connection | _PythonSession
        if isinstance(context, ssl.SSLContext):
            self.session = _PythonSession(context, server.host)
        else:
            self.session = SSL.Connection(context)
            self.session.set_connect_state()
            if not server.address:
                self.session.set_tlsext_host_name(server.host.encode())

    def feed(self, data: bytes) -> bool:
        """Returns whether the handshake is complete. Raises OSError if it fails."""
        if data:
            self.session.bio_write(data)
        try:
            self.session.do_handshake()
        except _NEEDS_BYTES:
            return False
        except SSL.Error as error:
            raise ConnectionError(str(error)) from error
        finally:
            self._flush()
        if certificate := self.session.get_peer_certificate():
            self.certificate = Certificate(certificate)  # type: ignore[no-untyped-call]
        if isinstance(self.session, SSL.Connection):
            self._check_name(self.session)
        return True

    def feed_end(self) -> None:
        raise ConnectionResetError("the server closed the connection")

    def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _RECORD):
                self.session.sendall(data[start : start + _RECORD])
                self._flush()
        except SSL.Error as error:
            raise ConnectionError(f"TLS failed: {error}") from error

    def decrypt(self, data: bytes) -> bytes:
        """With no data, it gives what came along with the end of the handshake."""
        pieces, session = [], self.session
        for start in range(0, len(data) or 1, _SLICE):
            if data:
                session.bio_write(data[start : start + _SLICE])
            try:
                while not self.ended:
                    pieces.append(session.recv(_RECORD))
                    self.ended = not pieces[-1]
            except _NEEDS_BYTES:
                pass
            except _ERRORS:
                self.ended = True
        self._flush()  # The server may have begun another handshake, and wait for our part of it.
        return b"".join(pieces)

    def _flush(self) -> None:
        try:
            while True:
                self._send(data := self.session.bio_read(_SLICE))
                if len(data) < _SLICE:
                    return
        except SSL.WantReadError:
            pass

    def _check_name(self, session: SSL.Connection) -> None:
        host = self._server.host
        try:
            if self.certificate is None:
                raise ValueError("there is none")
            (verify_ip_address if self._server.address else verify_hostname)(session, host)
        except (CertificateError, VerificationError, ValueError) as error:
            if session.get_verify_mode():
                raise ConnectionError(f"certificate verify failed: it is not valid for {host}") from error
            logger.warning('Remote certificate is not valid for hostname "%s"; %s', host, error)


class _PythonSession:
    """A session of the user's own `ssl.SSLContext`, with pyOpenSSL's methods."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = session = context.wrap_bio(incoming, outgoing, server_hostname=host)
        self.bio_write, self.bio_read = incoming.write, outgoing.read
        self.do_handshake, self.sendall, self.recv = session.do_handshake, session.write, session.read

    def get_peer_certificate(self) -> Any:
        der = self._session.getpeercert(binary_form=True)
        return Certificate.load(der).original if der else None
