"""Who may use the server."""

import ipaddress
import re
import secrets

from fastapi import HTTPException, Request

from sightly.errors import SightlyError


def is_loopback(host: str) -> bool:
    """Names are not looked up: whoever owns one decides where it points."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token_rule(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise SightlyError(
            f"other machines can reach {host!r}, so it needs a token: set SIGHTLY_TOKEN to a "
            "long random word, and have clients send 'Authorization: Bearer TOKEN'"
        )
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise SightlyError("a token is one word of ASCII letters, digits and punctuation")


def check_caller(request: Request, token: str | None) -> None:
    if token is not None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode(), token.encode())
        if scheme.lower() != "bearer" or not is_right:
            detail = "send this server's token as 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    elif not is_from_own_page(request):
        detail = "without a token, this server answers to localhost and its own pages alone"
        raise HTTPException(403, detail)


def is_from_own_page(request: Request) -> bool:
    # Any web page can make its visitor's browser post to loopback, directly or through a name
    # that it points there.
    host = request.headers.get("host", "")
    own_origin = f"http://{host}"
    name = re.sub(r":[0-9]*$", "", host).strip("[]")
    return is_loopback(name) and request.headers.get("origin", own_origin) == own_origin
