"""The templates and styles that ship with Sightly."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template


def asset(name: str) -> str:
    return (files("sightly.pages") / "assets" / name).read_text(encoding="utf-8")


def page_parts(styles: Sequence[str] = (), scripts: Sequence[str] = ()) -> dict[str, str]:
    """A page's style and script, each after what all pages share, and the script's hash."""
    script = "\n".join(map(asset, ["common.js", *scripts]))
    return {
        "style": "\n".join(map(asset, ["theme.css", *styles])),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def template(name: str) -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string(asset(name))
