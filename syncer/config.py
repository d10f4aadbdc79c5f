"""syncer.toml: its keys, the forms that people type them in, and what to say of a mistake."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from syncer.errors import UsageError

FILE_NAME = "syncer.toml"
MAX_BYTES = 1 << 20
SUPPORTED_GPUS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")

_REPO = re.compile(
    r"(?:[a-z+]+://[^/]+/|[^/@]+@[^/:]+:|(?:www\.)?github\.com/)?"
    r"(?P<repo>\w[\w-]*/[\w.-]+?)(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


def repo_name(text: str) -> str:
    """`owner/name`, from that or from a repository's URL."""
    if found := _REPO.fullmatch(text.strip()):
        return found["repo"]
    raise ValueError("write it as owner/name, such as llvm/llvm-project (a path goes in `url`)")


def gpu_name(text: str) -> str:
    """`gfx950`, also from `GFX950` or `gfx950:sramecc+:xnack-`."""
    name = text.strip().lower().partition(":")[0].removeprefix("amdgcn-amd-amdhsa--")
    if not re.fullmatch(r"gfx[0-9]{1,2}[0-9a-f]{2}", name):
        raise ValueError(f"'{text}' is not a GPU name such as gfx950")
    return name


def _inner_path(text: str) -> str:
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts or "\\" in text or not text.isprintable():
        raise ValueError("write a path inside the fork with `/`, such as external/llvm-project")
    return "/".join(parts)


def _branch(text: str) -> str:
    if not text.isprintable() or not re.fullmatch(
        r"(?![-/])(?!.*\.\.)[^ ~^:?*\[\\]+(?<![./])", text
    ):
        raise ValueError("write a branch name, such as main")
    return text.removeprefix("refs/heads/")


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("write it on one line, without control characters")
    return text


def _url(text: str) -> str:
    if not text or text.startswith("-") or not text.isprintable():
        raise ValueError("write a git URL or a path")
    return text


def _whole_sha(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{40}", text):
        raise ValueError("write the whole SHA, of 40 digits")
    return text.lower()


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Repo = Annotated[str, AfterValidator(repo_name)]
Branch = Annotated[str, AfterValidator(_branch)]
Url = Annotated[str, AfterValidator(_url)]
Layout = Annotated[Literal["subtree", "plain", "pin"], BeforeValidator(_lower)]


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class UpstreamTable(_Table):
    repo: Repo
    branch: Branch = "main"
    url: Url | None = None


class ForkTable(_Table):
    repo: Repo | None = None
    branch: Branch
    layout: Layout
    prefix: Annotated[str, AfterValidator(_inner_path)] = ""
    subject_prefix: Annotated[str, AfterValidator(_one_line)] = ""
    pin_file: str | None = None
    pin_key: str | None = None

    @model_validator(mode="after")
    def _prefix_fits_layout(self) -> Self:
        if self.layout == "subtree" and not self.prefix:
            raise ValueError('the subtree layout needs a prefix, such as "external/llvm-project"')
        if self.layout != "subtree" and self.prefix:
            raise ValueError('a prefix needs layout = "subtree"; change the layout or remove it')
        return self


class BaseTable(_Table):
    repo: Repo | None = None
    branch: Branch | None = None
    url: Url | None = None
    commit: Annotated[str, AfterValidator(_whole_sha)] | None = None


class TrackTable(_Table):
    ref: str
    reason: str | None = None
    fixes: str | None = None
    workaround: str | None = None


class DeclineTable(_Table):
    ref: str
    reason: str


class WatchTable(_Table):
    """A change matches if it fits each kind of test that is given, by any one of its values."""

    name: str = ""
    paths: tuple[str, ...] = ()
    subjects: tuple[re.Pattern[str], ...] = ()
    authors: tuple[str, ...] = ()
    labels: tuple[Annotated[str, Field(pattern=r'^[^"]+$')], ...] = ()
    wait_days: float = Field(0, ge=0, le=3650)

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not (self.paths or self.subjects or self.authors or self.labels):
            raise ValueError("a rule needs paths, subjects, authors or labels")
        return self


class PickTable(_Table):
    tests: tuple[str, ...] = ("**/test", "**/tests", "**/unittests")
    regenerate: tuple[str, ...] = ()
    max_prerequisites: int = Field(300, ge=1, le=5000)


class ValidateTable(_Table):
    gpus: tuple[Annotated[str, AfterValidator(gpu_name)], ...] = Field(SUPPORTED_GPUS, min_length=1)
    toolchain: str | None = None
    timeout: float = Field(120, gt=0, le=86400)


class Config(_Table):
    upstream: UpstreamTable
    fork: ForkTable
    base: BaseTable = Field(default_factory=BaseTable.model_construct)
    track: tuple[TrackTable, ...] = ()
    decline: tuple[DeclineTable, ...] = ()
    watch: tuple[WatchTable, ...] = ()
    pick: PickTable = Field(default_factory=PickTable.model_construct)
    validation: ValidateTable = Field(
        default_factory=ValidateTable.model_construct, alias="validate"
    )


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. `syncer init` writes one."
        ) from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of 1 MiB. Is it the right file?")
    try:
        return parse_config(data.decode("utf-8-sig"), path)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def parse_config(text: str, path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UsageError(f"{path}: {_explain(first)}") from None


def _explain(problem: Mapping[str, Any]) -> str:
    names = [part for part in problem["loc"] if isinstance(part, str)]
    key = ".".join(names)
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key `{key}`. {_suggestion(names)}"
        case "missing":
            return f"`{key}` is missing. Add it, or see what `syncer init` would write."
        case "model_type":
            return f"`{key}` must be a table. Write [{key}], with its keys below."
        case "tuple_type" if key in ("track", "decline", "watch"):
            return f"each entry needs its own [[{key}]], with double brackets."
        case "tuple_type":
            return f'`{key}` must be a list, such as ["one", "two"].'
    complaint = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"`{key}` is wrong: {complaint}."


def _suggestion(names: list[str]) -> str:
    tables = {
        field.alias or name: (get_args(field.annotation) or (field.annotation,))[0].model_fields
        for name, field in Config.model_fields.items()
    }
    wrong = names[-1].lower()
    known = list(tables[names[0]] if len(names) > 1 else tables)
    if near := difflib.get_close_matches(wrong, known, n=1):
        return f"Did you mean `{near[0]}`?"
    if homes := [f"[{table}]" for table, keys in tables.items() if wrong in keys]:
        return f"It belongs in {' or '.join(homes)}."
    return f"The keys here are {', '.join(known)}."
