"""The templates and styles that ship with Sightly."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template


def asset(name: str) -> str:
    return (files("sightly.pages") / "assets" / name).read_text(encoding="utf-8")


def template(name: str) -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string(asset(name))
