"""Where tools send their calls, and with what credentials."""

import re
import ssl
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PrivateAttr, ValidationInfo, model_validator
from yarl import URL

from memory.redaction import MASK
from memory.settings import Misfit, Settings, located

CREDENTIAL = re.compile(r"auth|token|secret|key|pass|cookie|credential|signature", re.IGNORECASE)
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def web_address(text: str) -> str:
    url = URL()
    with suppress(ValueError):  # Its message may quote a password.
        url = URL(text.strip())
    if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w:-]+(\.[\w:-]+)*\.?", url.raw_host or ""):
        raise ValueError("This is not a web address. Write it like https://api.example.com.")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError(
            "Keep credentials and queries out of the address. A connection takes them as `auth` and `query`."
        )
    return str(url).rstrip("/")


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise Misfit("This is not a header's name. Write it like `X-Team: payments`.", name)
        if name.lower() in ("content-length", "transfer-encoding"):
            raise Misfit("Foureyes sets this header itself. Remove it.", name)
        if CONTROL.search(value.strip()):
            raise Misfit("A header cannot hold a line break or a control character. Remove it.", name)
    return {name: value.strip() for name, value in headers.items()}


def _file(path: Path, info: ValidationInfo) -> Path:
    if "-----BEGIN" in str(path):
        raise ValueError("Give the path of a PEM file here, not its content.")
    path = located(path, Path((info.context or {}).get("home", ".")))
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Relative paths start at the configuration file.") from None
    return path


def _credentials(value: str) -> Iterator[str]:
    """What is secret in `Bearer abc`, `Token token=abc`, `a=b; c=d` or `Basic …`, each of which may be echoed alone."""
    scheme, _, rest = value.partition(" ")
    yield rest if rest and scheme.isalpha() else value
    yield from re.findall(r'=\s*"?([^\s=;,"][^\s;,"]*)', value)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(rest).decode().partition(":")
            yield password if len(password) > 1 else user  # Some APIs take the key as the user, with "" or "X".


File = Annotated[Path, AfterValidator(_file)]
Headers = Annotated[dict[str, str], AfterValidator(_headers)]


class Login(Settings):
    username: str
    password: str = Field("", repr=False)


class Connection(Settings):
    url: Annotated[str, AfterValidator(web_address)]
    environment: str | None = None  # Shown on cards, such as "prod".
    headers: Headers = Field({}, repr=False)
    query: dict[str, str] = Field({}, repr=False)
    auth: Login | None = None
    ca: File | None = None
    cert: File | None = None
    key: File | None = None
    proxy: Annotated[str, AfterValidator(web_address)] | None = None
    _tls: ssl.SSLContext | bool = PrivateAttr(True)
    _variables: dict[str, str] = PrivateAttr({})  # Those that its headers and query read.

    @model_validator(mode="after")
    def _prepare(self, info: ValidationInfo) -> Self:
        given = "\n".join([*self.headers.values(), *self.query.values()])
        used = (info.context or {}).get("variables", {})
        self._variables = {name: value for name, value in used.items() if value in given}
        if self.key and not self.cert:
            raise Misfit("A key belongs to a client certificate. Add `cert`.", "key")
        if self.auth and "authorization" in map(str.lower, self.headers):
            raise Misfit("This would replace the Authorization header. Keep one of them.", "auth")
        if self.ca or self.cert:
            key = "ca"
            try:
                self._tls = ssl.create_default_context(cafile=self.ca)
                if self.cert:
                    key = "cert"
                    self._tls.load_cert_chain(self.cert, self.key, password="")
            except ssl.SSLError as error:
                needs = (
                    "PEM certificates"
                    if key == "ca"
                    else "a PEM certificate, with its unencrypted key here or in `key`"
                )
                raise Misfit(f"This file cannot be used ({error.reason or 'not PEM'}). Give {needs}.", key) from None
        return self

    @property
    def tls(self) -> ssl.SSLContext | bool:
        return self._tls

    @cached_property
    def sent_headers(self) -> dict[str, str]:
        if not self.auth:
            return self.headers
        login = b64encode(f"{self.auth.username}:{self.auth.password}".encode()).decode()
        return {**self.headers, "Authorization": f"Basic {login}"}

    def secrets(self) -> Iterator[str]:
        """Header and query values that came from the environment, or that are named like credentials."""
        yield from self._variables.values()
        for name, value in (*self.sent_headers.items(), *self.query.items()):
            if CREDENTIAL.search(name):
                yield from _credentials(value)

    def reach(self) -> object:
        """Where calls go. A header such as `X-Tenant` can redirect a write as surely as the URL can."""

        def plain(value: str) -> str:
            for name, secret in self._variables.items():
                value = value.replace(secret, MASK) if CREDENTIAL.search(name) else value
            return value

        given = (self.headers, self.query)
        return (
            self.url,
            self.environment,
            [{k: plain(v) for k, v in it.items() if not CREDENTIAL.search(k)} for it in given],
        )
