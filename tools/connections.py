"""Where tools send their calls, and with what credentials."""

import re
import ssl
from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PrivateAttr, ValidationInfo, model_validator
from yarl import URL

from memory.redaction import Redactor
from memory.settings import Misfit, Settings

CREDENTIAL = re.compile(r"auth|token|secret|key|pass|cookie|credential|signature", re.IGNORECASE)


def web_address(text: str) -> str:
    url = URL(text.strip())
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("This is not a web address. Write it like https://api.example.com.")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError(
            "Keep credentials and queries out of the address. Connections take `auth`, `headers` and `query`."
        )
    return str(url).rstrip("/")


def header_line(text: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text := text.strip()):
        raise ValueError("A header cannot hold a line break or a control character. Remove it.")
    return text


def _file(path: Path, info: ValidationInfo) -> Path:
    path = Path((info.context or {}).get("home", ".")) / path.expanduser()
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Relative paths start at the configuration file.")
    return path


File = Annotated[Path, AfterValidator(_file)]
Header = Annotated[str, AfterValidator(header_line)]


class Login(Settings):
    username: str
    password: str = Field(repr=False)


class Connection(Settings):
    url: Annotated[str, AfterValidator(web_address)]
    environment: str | None = None  # Shown on cards, such as "prod".
    headers: dict[str, Header] = Field({}, repr=False)
    query: dict[str, str] = Field({}, repr=False)
    auth: Login | None = None
    ca: File | None = None
    cert: File | None = None
    key: File | None = None
    proxy: Annotated[str, AfterValidator(web_address)] | None = None
    _tls: ssl.SSLContext | bool = PrivateAttr(True)
    _from_environment: list[str] = PrivateAttr([])

    @model_validator(mode="after")
    def _prepare(self, info: ValidationInfo) -> Self:
        given = "\n".join([*self.headers.values(), *self.query.values()])
        self._from_environment = [value for value in (info.context or {}).get("substituted", ()) if value in given]
        if self.ca or self.cert:
            key = "ca"
            try:
                self._tls = ssl.create_default_context(cafile=self.ca)
                if self.cert:
                    key = "cert"
                    self._tls.load_cert_chain(self.cert, self.key, password="")
            except ssl.SSLError as error:
                raise Misfit(f"This file cannot be used ({error.reason}). It must be PEM, unencrypted.", key) from None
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
        yield from self._from_environment
        for name, value in (*self.sent_headers.items(), *self.query.items()):
            if CREDENTIAL.search(name):
                yield value.rpartition(" ")[2]
        if self.auth:
            yield self.auth.password

    def reach(self) -> object:
        """Where calls go. A header such as `X-Tenant` can redirect a write as surely as the URL can."""
        plain = [{k: v for k, v in given.items() if not CREDENTIAL.search(k)} for given in (self.headers, self.query)]
        return self.url, self.environment, Redactor(self._from_environment).mask(plain)
