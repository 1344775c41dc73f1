"""A recipe: everything about a training run but its data, as a TOML file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from sightly.errors import SightlyError
from sightly.models.manifest import HeadSpec, Layer, Merge, Positive, Spec

RECIPES = Path(__file__).parent / "recipes"
RECIPE_VERSION = 1

Amount = Annotated[float, Meta(ge=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]


class EncoderRecipe(Spec, frozen=True, kw_only=True):
    source: str | None = None  # a hub name or a folder; without it, the encoder of `model`
    model: str = "default"
    revision: str | None = None
    size: Positive | None = None
    merges: tuple[Merge, ...] = ()
    int8: bool = True  # whether to calibrate for it, and on a CPU to train on its tokens


class HeadRecipe(HeadSpec, frozen=True, kw_only=True):
    reads: tuple[Layer, ...] = ()  # none: the second-last layer, or all that `encoder.model` gives
    bert: str | None = None  # the hub name or folder of the BERT that the blocks start from
    bert_revision: str | None = None
    stored_as: Literal["fp32", "fp16"] = "fp32"


class Training(Spec, frozen=True, kw_only=True):
    """The defaults are the paper's."""

    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    ridge: bool = False  # also solve the last layer in closed form
    epochs: Annotated[int, Meta(ge=0)] = 10
    batch: Positive = 128  # over all processes together
    learning_rate: Amount = 3e-5
    weight_decay: Amount = 0.0  # AdamW's; at zero it is Adam
    schedule: Literal["steps", "cosine", "constant"] = "steps"
    step_epochs: Positive = 2
    step_factor: Amount = 0.1
    warm_up: Fraction = 0.0  # of all steps
    clip: Amount = 0.0  # the largest norm of a gradient; zero leaves it alone
    average: Fraction = 0.0  # the decay of an exponential moving average (EMA) of the weights
    flip: bool = True
    extremes: Annotated[float, Meta(ge=0, le=1)] = 0.0  # a score's weight is its rarity to this
    validation: Fraction = 0.0
    keep: Literal["best", "last"] = "last"
    refit: bool = False  # train again on every picture, up to the epoch that validation chose
    precision: Literal["auto", "fp32", "mixed"] = "auto"
    checkpoint_seconds: Amount = 120.0
    crops: Annotated[int, Meta(ge=0, le=64)] = 0  # random crops of each picture, after a resize
    pad: bool = False  # also show each picture padded to a square

    @property
    def changes(self) -> list[str]:
        """Those of `View`, of which each epoch draws one for each picture."""
        return ["", *(f"crop{n + 1}" for n in range(self.crops)), *["padded"] * self.pad]


class Recipe(Spec, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=RECIPE_VERSION)] = RECIPE_VERSION
    encoder: EncoderRecipe = EncoderRecipe()
    head: HeadRecipe = HeadRecipe()
    training: Training = Training()


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_recipe(source: str | os.PathLike[str] | Recipe, changes: Sequence[str] = ()) -> Recipe:
    """A built-in recipe, a file or a `Recipe`, with `changes` such as "head.queries=4"."""
    fields = (
        msgspec.to_builtins(source) if isinstance(source, Recipe) else _fields(source, Path(), ())
    )
    for change in changes:
        fields = _merged(fields, _parse_change(change))
    try:
        recipe = msgspec.convert(fields, Recipe)
        _check(recipe)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "unknown key")
        raise SightlyError(f"the recipe {source}: {problem.replace('$.', '')}") from error
    return recipe


def recipe_text(recipe: Recipe) -> bytes:
    """Every key with its value, so that the file means the same if a default changes."""
    tables = msgspec.to_builtins(recipe)
    for table in ("encoder", "head"):  # TOML has no way to write None
        tables[table] = {key: value for key, value in tables[table].items() if value is not None}
    return msgspec.toml.encode(tables)


def without_paths(recipe: Recipe) -> Recipe:
    """With each folder that is named by its whole path named by its last part."""

    def shortened(table: Any, *keys: str) -> Any:
        paths = {key: Path(getattr(table, key) or "") for key in keys}
        whole = {key: path.name for key, path in paths.items() if path.is_absolute()}
        return msgspec.structs.replace(table, **whole)

    encoder, head = shortened(recipe.encoder, "source", "model"), shortened(recipe.head, "bert")
    return msgspec.structs.replace(recipe, encoder=encoder, head=head)


def _fields(name: str | os.PathLike[str], folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    path = RECIPES / f"{name}.toml" if name in recipe_names() else folder / name
    if not path.is_file():
        raise SightlyError(f"{name} is no recipe: give {', '.join(recipe_names())} or a TOML file")
    if path.resolve() in seen:
        raise SightlyError(f"the recipe {path} is its own base")
    try:
        fields = msgspec.toml.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SightlyError(f"the recipe {path} is not valid TOML: {error}") from error
    if "base" not in fields:
        return fields
    base = _fields(str(fields.pop("base")), path.parent, (*seen, path.resolve()))
    return _merged(base, fields)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for name, table in changes.items():
        if isinstance(table, dict) and isinstance(base.get(name), dict):
            # A commit belongs to one repository, and means nothing in another.
            pins = {"source": "revision", "bert": "bert_revision"}
            stale = [pin for key, pin in pins.items() if key in table]
            merged[name] = {k: v for k, v in base[name].items() if k not in stale} | table
    return merged


def _parse_change(change: str) -> dict[str, Any]:
    name, equals, text = change.partition("=")
    table, dot, key = name.strip().partition(".")
    if not (equals and dot):
        raise SightlyError(f"{change!r} is not a setting; write it as in training.epochs=20")
    try:
        value = msgspec.toml.decode(f"value = {text}")["value"]
    except msgspec.DecodeError:
        value = text.strip()  # a shell has taken the quotation marks off a string
    return {table: {key: value}}


def _check(recipe: Recipe) -> None:
    encoder, head, training = recipe.encoder, recipe.head, recipe.training
    problems = {
        "head.width must be a multiple of head.heads": head.width % head.heads,
        "head.dropout must be from 0 to below 1": not 0 <= head.dropout < 1,
        "encoder.revision, size and merges need encoder.source": (
            not encoder.source and (encoder.revision or encoder.size or encoder.merges)
        ),
        "training.epochs = 0 needs training.ridge": not (training.epochs or training.ridge),
        'training.keep = "best" needs training.validation above 0': (
            training.keep == "best" and not training.validation
        ),
    }
    for problem, present in problems.items():
        if present:
            raise msgspec.ValidationError(problem)
