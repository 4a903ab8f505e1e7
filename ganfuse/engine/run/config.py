"""Settings from a recipe, then a TOML file, then options, each overriding the one before."""

import dataclasses
import difflib
import json
import math
import numbers
import os
import re
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union

from ganfuse.engine import kinds
from ganfuse.engine.settings import Settings
from ganfuse.errors import GanfuseError

MOST_STEPS = 10**9
MOST_BATCH = 65536
_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_RANGES = {
    "epochs": (1, MOST_STEPS),
    "steps": (1, MOST_STEPS),
    "batch_size": (1, MOST_BATCH),
    "seed": (0, 2**63 - 1),
    "decay": (0, 1),
}


def resolve(
    kind: str,
    recipe: str | None = None,
    config: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
    ranks: int = 1,
    init_card: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
) -> tuple[str, Any]:
    """The recipe's name and the kind's settings. Options that are None count as not given.

    A recipe's batch grows to one example for each of `ranks`, and its rate by the square root.
    The model that `init_card` describes comes between the recipe and the file. A setting that is
    newer than a resumed run, whose own are `stored`, has its plain default and not the recipe's.
    """
    recipes = kinds.part(kind, "recipes")
    from_file = _read(Path(config)) if config is not None else {}
    if (other := from_file.pop("kind", kind)) != kind:
        raise GanfuseError(f"{config} holds settings for {other}, not for {kind}.")
    stored_recipe = from_file.pop("recipe", recipes.DEFAULT)
    name = str(recipe or stored_recipe).strip().lower()
    if name not in recipes.RECIPES:
        raise GanfuseError(
            f"{kind} has no recipe {name!r}. Choose from {', '.join(recipes.RECIPES)}."
        )
    base = recipes.RECIPES[name]()
    if stored is not None:
        newer = (field for field in dataclasses.fields(base) if field.name not in stored)
        base = dataclasses.replace(base, **{field.name: field.default for field in newer})
    given = _typed(base, from_file, f"{config}: ") | _typed(base, options or {}, "")
    if init_card and kind != "tags":
        given = _typed(base, _inherited(init_card, given), "--init: ") | given
    if base.batch_size < ranks and "batch_size" not in given:
        rate = base.lr * math.sqrt(ranks / base.batch_size)
        given = {"batch_size": ranks, "lr": rate} | given
    _check_ranges(given)
    return name, dataclasses.replace(base, **given)


def as_json(settings: Settings) -> dict[str, Any]:
    """The settings as they read back from a file."""
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def as_toml(kind: str, recipe: str, settings: Settings) -> str:
    """A file for `--config` that gives these settings again."""
    values = {"kind": kind, "recipe": recipe, **as_json(settings)}
    lines = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in values.items()
        if value is not None
    )
    # JSON's values are TOML's, except that TOML wants this one character escaped too.
    return "".join(lines).replace("\x7f", r"\u007f")


def _inherited(card: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Fine-tuning keeps the net's shape, and by default a pix2pix model's crop and task too."""
    if card["kind"] == "cgan":
        shape = {name: card[name] for name in ("nets", "width", "noise")}
        shape["size"], defaults = tuple(card["shape"][1:]), {}
    else:
        shape = {name: card["generator"].get(name) for name in ("width", "norm", "skips")}
        shape["smooth_layers"] = card["generator"].get("smooth_layers", 0)
        defaults = {"size": card["size"], "task": card["task"]}
    for name, value in shape.items():
        if value is not None and given.get(name, value) != value:
            raise GanfuseError(
                f"the --init model has {name} {value}, not {given[name]}. Leave that setting out."
            )
    return shape | defaults


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GanfuseError(f"cannot read --config {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise GanfuseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise GanfuseError(
            f'{path} is not valid TOML: {error}. Lines look like lr = 0.0002 or norm = "batch".'
        ) from error


def _typed(base: Settings, values: Mapping[str, Any], source: str) -> dict[str, Any]:
    hints = typing.get_type_hints(type(base))
    fields = [field.name for field in dataclasses.fields(base)]
    typed: dict[str, Any] = {}
    for key, value in values.items():
        if value is None:
            continue
        name = key.strip().lower().replace("-", "_")
        if name not in fields:
            close = difflib.get_close_matches(name, fields, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(fields)}."
            raise GanfuseError(f"{source}this kind of model has no setting {key!r}. {hint}")
        if name in typed:
            raise GanfuseError(f"{source}{name} is given twice. Keep one.")
        try:
            typed[name] = _convert(value, hints[name])
        except (ValueError, TypeError, OverflowError) as error:
            raise GanfuseError(
                f"{source}{name} must be {_describe(hints[name])}, not {value!r}."
            ) from error
    if "epochs" in typed:
        typed.setdefault("steps", None)
    return typed


def _convert(value: Any, hint: Any) -> Any:
    """Take a value as TOML, Python or a command line gives it."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, UnionType):
        for part in parts:
            try:
                return _convert(value, part)
            except (ValueError, TypeError):
                continue
    elif origin is Literal:
        for choice in parts:
            if str(value).strip().lower() == str(choice).lower():
                return choice
    elif origin is tuple:
        return _convert_tuple(value, parts)
    elif hint is bool:
        return _convert(value, Literal[True, False])
    elif hint is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    elif hint in (int, float) and isinstance(value, str | numbers.Real) and type(value) is not bool:
        number = float(value)
        if hint is float and math.isfinite(number):
            return number
        if hint is int and number.is_integer():
            # Going through a float would round a long seed.
            return int(str(value)) if str(value).isdecimal() else int(number)
    raise ValueError(value)


def _convert_tuple(value: Any, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(value, str) and parts[0] is not str:
        value = re.findall(r"[^,:xX×\s]+", value.strip("[]() "))
    items = list(value) if isinstance(value, list | tuple) else [value]
    if parts[-1] is Ellipsis:
        parts = parts[:1] * len(items)
    elif len(items) == 1:
        items *= len(parts)
    return tuple(_convert(item, part) for item, part in zip(items, parts, strict=True))


def _describe(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_describe(part) for part in parts if part is not NoneType)
    if origin is Literal:
        return "one of " + ", ".join(map(str, parts))
    if parts == (int, int):
        return "N or HxW, as in 256 or 256x512"
    if origin is tuple:
        return f"a list in which each item is {_describe(parts[0])}"
    return _NAMES[hint]


def _check_ranges(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name in _RANGES and value is not None:
            least, most = _RANGES[name]
            if not least <= value <= most:
                raise GanfuseError(f"{name} must be from {least} to {most:,}, not {value}.")
        elif name in ("lr", "lr_ratio") and value <= 0:
            raise GanfuseError(f"{name} must be above 0, not {value}.")
        elif name in ("beta1", "beta2", "ema") and not 0 <= value < 1:
            raise GanfuseError(f"{name} must be at least 0 and below 1, not {value}.")
