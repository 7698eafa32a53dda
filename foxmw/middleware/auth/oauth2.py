"""Gets access tokens by RFC 6749: the client credentials grant, or the refresh token grant."""

import json
import re
from base64 import b64encode
from contextlib import suppress
from math import inf
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlencode

from scrapy import Request
from scrapy.http import Headers, Response

from foxmw.context import Context
from foxmw.middleware.auth.options import OAuth2
from foxmw.middleware.auth.session import Rejected, Send, Session, Unavailable
from foxmw.middleware.auth.token_file import TokenFile
from foxmw.middleware.secrets import name_for, revealed

# A token is renewed this many seconds early, or this share of its life if that is less.
MARGIN, MARGIN_SHARE = 60.0, 0.2
# Only these codes are shown, since the rest of an answer may repeat a secret.
ERRORS = (
    "invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type",
    "invalid_scope", "access_denied",
)  # fmt: skip
_TOKEN = re.compile(r"[\x20-\x7e]+")


class OAuth2Client:
    def __init__(self, options: OAuth2, context: Context) -> None:
        self.given: dict[str, Any] = revealed(options.model_dump())
        self._url, self._now = options.token_url, context.clock.now
        self._uses_basic, self._has_worked = True, False
        self._file = None
        if first := self.given["refresh_token"]:
            # A new token in the config begins a new file.
            name = name_for(self._url, self.given["client_id"], first)
            self._file = TokenFile(context.config.state_dir / "tokens" / f"{name}.json", first)

    async def __call__(self, send: Send) -> Session:
        if self._file is None:
            return (await self._exchange(send, {"grant_type": "client_credentials"}))[0]
        async with self._file.locked() as token:
            session, rotated = await self._exchange(send, {"grant_type": "refresh_token", "refresh_token": token})
            if isinstance(rotated, str) and rotated not in ("", token):
                await self._file.save(rotated)
            return session

    async def _exchange(self, send: Send, grant: dict[str, str]) -> tuple[Session, object]:
        """The session, and the refresh token that came with it."""
        response = await send(self._request(grant))
        answer, status = _fields(response), response.status
        token = answer.get("access_token")
        if status // 100 != 2 or not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            detail = f" ({answer['error']})" if answer.get("error") in ERRORS else " with no token" * (status < 400)
            if status >= 500 or status in (408, 429):
                raise Unavailable(f"{self._url} answered {status}{detail}")
            # Servers must take the client's secret as Basic, but many take it only in the body.
            self._uses_basic ^= not self._has_worked
            raise Rejected(f"{self._url} answered {status}{detail}")
        self._has_worked, life = True, _seconds(answer.get("expires_in"))
        expires = self._now() + life - min(MARGIN, MARGIN_SHARE * life)
        return Session(Headers({"Authorization": f"Bearer {token}"}), expires), answer.get("refresh_token")

    def _request(self, grant: dict[str, str]) -> Request:
        client, secret = self.given["client_id"], self.given["client_secret"]
        form = {**grant, "scope": self.given["scope"], **self.given["params"]}
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        if secret and self._uses_basic:
            login = f"{quote_plus(client)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        else:
            form |= {"client_id": client, "client_secret": secret}
        # A redirect would take the secret to another host.
        meta = {"dont_redirect": True, "dont_obey_robotstxt": True, "dont_merge_cookies": True}
        body = urlencode({name: value for name, value in form.items() if value is not None})
        return Request(self._url, method="POST", headers=headers, body=body, meta=meta)


def _fields(response: Response) -> dict[str, Any]:
    """JSON, or the form encoding that some older servers answer in."""
    try:
        answer = json.loads(response.body)
    except (ValueError, RecursionError):
        return dict(parse_qsl(response.body.decode("latin-1")))
    return answer if isinstance(answer, dict) else {}


def _seconds(expires_in: Any) -> float:
    """With no usable lifetime, a token is used until it is refused."""
    with suppress(TypeError, ValueError, OverflowError):
        if (seconds := float(expires_in)) > 0:
            return seconds
    return inf
