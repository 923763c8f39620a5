"""Sending one event to a webhook or to an MQTT broker, and waiting until it is accepted."""

import json
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

import certifi
import urllib3
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from boxwood.errors import BoxwoodError, UsageError
from boxwood.io.files import expand_home
from boxwood.watch.records import Record
from boxwood.watch.secrets import Secret
from boxwood.watch.site import ReceiverSpec

TIMEOUT = 10.0  # seconds for which an answer is awaited

_KEEP_ALIVE = 60  # seconds
_MAX_ANSWER_BYTES = 65_536
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[\w.-]+", re.ASCII), re.compile(r"[ -~]*")
_RESERVED_IN_TOPICS = "/+#%"


class DeliveryError(BoxwoodError):
    """A receiver that did not accept an event."""


class Receiver(ABC):
    """Used by one thread."""

    def __init__(self, url: Secret, schemes: tuple[str, str], certificate: Path | None) -> None:
        """`schemes` are the plain one, and the one with TLS."""
        self._url = _parse_url(url, schemes)
        # A webhook's path is often its password, so the name stops at the host.
        self.name = re.sub(r"(://[^/]*).*", r"\1", str(url), flags=re.DOTALL)
        self._tls = _tls_context(certificate) if self._url.scheme == schemes[1] else None
        if certificate and not self._tls:
            raise UsageError(f"is not encrypted, so it has no certificate. Use {schemes[1]}://.")

    @abstractmethod
    def send(self, record: Record) -> None:
        """Return once the receiver has accepted the event, or raise a `DeliveryError`."""

    @abstractmethod
    def keep_alive(self) -> None:
        """Is called every few seconds while there is nothing to send. It may raise as `send`."""

    @abstractmethod
    def close(self) -> None:
        """Close any connection. The next `send` opens another."""


def make_receiver(spec: ReceiverSpec, folder: Path) -> Receiver:
    """Check a receiver's keys. Nothing is connected yet. `folder` is that of the site file."""
    certificate = folder / expand_home(spec.certificate) if spec.certificate else None
    if spec.webhook and not spec.mqtt:
        if spec.topic is not None:
            raise UsageError("a webhook has no topic. Remove it.")
        return Webhook(spec.webhook, spec.headers, certificate)
    if spec.mqtt and not spec.webhook:
        if spec.headers:
            raise UsageError("MQTT has no headers. Give a user and a password in its URL.")
        return Broker(spec.mqtt, spec.topic, certificate)
    raise UsageError("needs either `webhook` or `mqtt`. Start each receiver with its own dash.")


class Webhook(Receiver):
    """One POST for each event. Only a status from 200 to 299 accepts it."""

    def __init__(self, url: Secret, headers: dict[str, Secret], certificate: Path | None) -> None:
        super().__init__(url, ("http", "https"), certificate)
        self._headers = {"Content-Type": "application/json"}
        if self._url.username is not None:
            login = f"{unquote(self._url.username)}:{unquote(self._url.password or '')}"
            self._headers |= urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
        for name, secret in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(secret.value)):
                raise UsageError(f"the header {name} must be one line of ASCII. Correct it.")
            self._headers[name] = secret.value
        self._target = self._url._replace(netloc=self._url.netloc.rpartition("@")[2]).geturl()
        self._pool = urllib3.PoolManager(ssl_context=self._tls, retries=False, timeout=TIMEOUT)

    def send(self, record: Record) -> None:
        """A redirect is not followed, since that could drop the body or pass the headers on."""
        try:
            answer = self._pool.request(
                "POST",
                self._target,
                body=json.dumps(record).encode(),
                headers=self._headers,
                redirect=False,
                preload_content=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise DeliveryError(f"cannot be reached ({_cause_of(error)}).") from None
        # The status decides. Reading a short body only keeps the connection for the next event.
        if answer.length_remaining is not None and answer.length_remaining <= _MAX_ANSWER_BYTES:
            answer.drain_conn()
        answer.close()
        answer.release_conn()
        if not 200 <= answer.status < 300:
            raise DeliveryError(f"answered with status {answer.status}.")

    def keep_alive(self) -> None:
        """HTTP needs nothing."""

    def close(self) -> None:
        """Close any connection."""
        self._pool.clear()


class Broker(Receiver):
    """Publishes to TOPIC/CAMERA/KIND/NAME at QoS 1, and waits for each acknowledgement."""

    def __init__(self, url: Secret, topic: str | None, certificate: Path | None) -> None:
        super().__init__(url, ("mqtt", "mqtts"), certificate)
        self._topic = (topic or unquote(self._url.path).lstrip("/") or "boxwood").rstrip("/")
        if re.search(r"[+#]|^\$|^$", self._topic) or not self._topic.isprintable():
            raise UsageError("its topic must be text without + or #, and not start with $.")
        self._client: mqtt.Client | None = None
        self._refusal: str | None = None

    def send(self, record: Record) -> None:
        """Publish an event."""
        client = self._client or self._connect()
        levels = (topic_level(record[key]) for key in ("camera", "kind", "name"))
        message = client.publish("/".join([self._topic, *levels]), json.dumps(record), qos=1)
        self._wait(client, lambda: message.rc == mqtt.MQTT_ERR_SUCCESS and message.is_published())

    def keep_alive(self) -> None:
        """Stay connected, so that a wrong address or password shows before the first event."""
        client = self._client or self._connect()
        if client.loop(0) != mqtt.MQTT_ERR_SUCCESS:
            raise DeliveryError("closed the connection.")

    def close(self) -> None:
        """Drop the client, with whatever it would send again. The store has that."""
        if client := self._client:
            client.disconnect()
            if connection := client.socket():
                connection.close()
        self._client = None

    def _connect(self) -> mqtt.Client:
        # Without an id of its own it gets one from the broker, so no two machines clash.
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self._refusal, client.connect_timeout = None, TIMEOUT
        client.on_connect = self._note_answer
        if self._url.username is not None:
            client.username_pw_set(unquote(self._url.username), unquote(self._url.password or ""))
        if self._tls:
            client.tls_set_context(self._tls)
        port = self._url.port or (8883 if self._tls else 1883)
        try:
            client.connect(self._url.hostname or "", port, _KEEP_ALIVE)
        except (OSError, UnicodeError) as error:
            raise DeliveryError(f"cannot be reached ({_cause_of(error)}).") from None
        self._wait(client, client.is_connected)
        return client

    def _note_answer(self, _client: object, _data: object, _flags: object, *answer: object) -> None:
        if (reason := str(answer[0])) != "Success":
            self._refusal = f"refused the connection ({reason}). Check the user and the password."

    def _wait(self, client: mqtt.Client, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not is_done():
            if client.loop(1) != mqtt.MQTT_ERR_SUCCESS:
                raise DeliveryError(self._refusal or "closed the connection.")
            if time.monotonic() > deadline:
                raise DeliveryError("gave no answer.")


def topic_level(name: str) -> str:
    """A name as one level of a topic. Separators, wildcards and controls are percent-encoded."""
    return "".join(
        quote(letter, safe="", errors="replace")
        if letter in _RESERVED_IN_TOPICS or not letter.isprintable()
        else letter
        for letter in name
    )


def _parse_url(url: Secret, schemes: tuple[str, str]) -> SplitResult:
    try:
        parts = urlsplit(url.value.strip())
        parts.port  # noqa: B018 - raises if a symbol in the password ends the host early
    except ValueError:
        raise UsageError(
            "is not a valid URL. Give a password with symbols as ${NAME}, from the environment."
        ) from None
    if parts.scheme not in schemes or not parts.hostname or " " in parts.hostname:
        raise UsageError(f"must be a URL that starts with {schemes[0]}:// or {schemes[1]}://.")
    return parts


def _tls_context(certificate: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=certificate)
    except OSError as error:
        message = f"{certificate}: is not a PEM file that can be read ({error.strerror})."
        raise UsageError(message) from None
    if certificate is None:
        context.load_verify_locations(certifi.where())
    return context


def _cause_of(error: BaseException) -> str:
    """The innermost cause, in the system's words. A library's own could quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted; give it as `certificate`"
    if isinstance(error, TimeoutError):
        return "no answer"
    return getattr(error, "strerror", None) or type(error).__name__
