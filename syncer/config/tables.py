"""The config's tables."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from syncer.config.validators import (
    BUILT_IN,
    Argv,
    BuildTable,
    KnownFailureTable,
    RemoteTable,
    Seconds,
    ValidateTable,
    Validators,
    ValidatorTable,
)
from syncer.config.values import (
    Branch,
    Branches,
    Gpu,
    Repo,
    Table,
    Url,
    group_name,
    inner_path,
    lower,
    one_line,
    regular_expression,
    sha,
    whole_sha,
)

Layout = Annotated[Literal["subtree", "plain", "pin"], BeforeValidator(lower)]
Group = Annotated[str, AfterValidator(group_name)]


class UpstreamTable(Table):
    """[upstream]: the repository that changes are picked from."""

    repo: Repo
    branch: Branch = "main"
    url: Url | None = None
    releases: tuple[Annotated[str, Field(min_length=1)], ...] = ("release/*",)


class ForkTable(Table):
    """[fork]: the fork's branch, and how it holds upstream."""

    repo: Repo | None = None
    branch: Branch
    branches: Branches = ()
    layout: Layout
    prefix: Annotated[str, AfterValidator(inner_path)] = ""
    subject_prefix: Annotated[str, AfterValidator(one_line)] = ""
    signoff: bool = False
    pin_file: Annotated[str, AfterValidator(inner_path)] = ""
    pin_key: str = ""
    pin_build_file: Annotated[str, AfterValidator(inner_path)] = ""
    patches: Annotated[str, AfterValidator(inner_path)] = ""

    @model_validator(mode="after")
    def _prefix_fits_layout(self) -> Self:
        if self.layout == "subtree" and not self.prefix:
            raise ValueError('the subtree layout needs a prefix, such as "external/llvm-project"')
        if self.layout != "subtree" and self.prefix:
            raise ValueError('a prefix needs layout = "subtree"; change the layout or remove it')
        if self.layout == "pin" and not self.pin_file:
            raise ValueError('the pin layout needs a pin_file, such as "cmake/llvm-hash.txt"')
        if self.layout != "pin" and (self.pin_file or self.pin_key or self.pin_build_file):
            raise ValueError('a pin needs layout = "pin"; change the layout or remove its keys')
        if self.patches and self.layout != "pin":
            raise ValueError('patches needs layout = "pin"; change the layout or remove it')
        if self.patches and self.pin_build_file:
            raise ValueError("patches can fit only one pin; remove it or pin_build_file")
        return self


class BaseTable(Table):
    """[base]: where the fork's base comes from, if that is not upstream's branch."""

    repo: Repo | None = None
    branch: Branch | None = None
    url: Url | None = None
    push_url: Url | None = None
    commit: Annotated[str, AfterValidator(whole_sha)] | None = None


class TrackTable(Table):
    """[[track]]: an upstream change that the fork wants."""

    ref: str
    branches: Branches = ()
    reason: str | None = None
    fixes: str | None = None
    group: Group | None = None
    head: Annotated[str, AfterValidator(whole_sha)] | None = None
    workaround: Annotated[str, AfterValidator(sha)] | None = None


class DeclineTable(Table):
    """[[decline]]: an upstream change that the fork does not want."""

    ref: str
    reason: str


class WatchTable(Table):
    """[[watch]]: a rule for `scan`.

    A change matches if it fits each kind of test that is given, by any one of its values.
    """

    name: str = ""
    branches: Branches = ()
    paths: tuple[str, ...] = ()
    subjects: tuple[Annotated[re.Pattern[str], BeforeValidator(regular_expression)], ...] = ()
    authors: tuple[str, ...] = ()
    labels: tuple[Annotated[str, Field(pattern=r'^[^"]+$')], ...] = ()
    fixes: bool = False
    group: Group | None = None
    wait_days: float = Field(0, ge=0, le=3650)

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not (self.paths or self.subjects or self.authors or self.labels or self.fixes):
            raise ValueError("a rule needs paths, subjects, authors, labels or fixes = true")
        return self


class PickTable(Table):
    """[pick]: which files are tests, what resolves conflicts, and how far to seek prerequisites."""

    tests: tuple[str, ...] = ("**/test", "**/tests", "**/unittests")
    regenerate: tuple[str, ...] = ()
    resolver: Argv | None = None
    resolver_timeout: Seconds = 600
    max_prerequisites: int = Field(300, ge=1, le=5000)
    max_builds: int = Field(8, ge=1, le=100)


class BumpTable(Table):
    """[bump]: which base is chosen, and the shape of its sync."""

    shape: Annotated[Literal["merge", "single"], BeforeValidator(lower)] = "merge"
    wait_days: float = Field(0, ge=0, le=3650)
    avoid_reverted: bool = False


class ProposeTable(Table):
    """[propose]: a PR's title, its templates, and how it is merged."""

    title_prefix: Annotated[str, AfterValidator(one_line)] = "[UPSTREAM]"
    template: str | None = None
    bump_template: str | None = None
    merge: Annotated[Literal["merge", "rebase", "squash"], BeforeValidator(lower)] = "merge"


class ScheduleTable(Table):
    """[schedule]: how far `run` goes, and what it picks."""

    mode: Annotated[Literal["report", "branch", "draft", "pr"], BeforeValidator(lower)] = "pr"
    max_open: int = Field(5, ge=1, le=100)
    with_deps: bool = False
    with_fixes: bool = False
    regenerate: bool = False
    resolve: bool = False
    exclude: tuple[str, ...] = ()
    find_fixes: bool = False
    max_fix_builds: int = Field(12, ge=1, le=1000)
    bump_days: float | None = Field(None, ge=0, le=3650)


class Config(Table):
    """All of syncer.toml."""

    upstream: UpstreamTable
    fork: ForkTable
    base: BaseTable = Field(default_factory=BaseTable.model_construct)
    track: tuple[TrackTable, ...] = ()
    decline: tuple[DeclineTable, ...] = ()
    watch: tuple[WatchTable, ...] = ()
    pick: PickTable = Field(default_factory=PickTable.model_construct)
    bump: BumpTable = Field(default_factory=BumpTable.model_construct)
    validation: ValidateTable = Field(
        default_factory=ValidateTable.model_construct, alias="validate"
    )
    propose: ProposeTable = Field(default_factory=ProposeTable.model_construct)
    schedule: ScheduleTable = Field(default_factory=ScheduleTable.model_construct)
    build: BuildTable | None = None
    launcher: dict[Gpu, Argv] = Field(default_factory=dict)
    validator: Validators = Field(default_factory=dict)
    known_failure: tuple[KnownFailureTable, ...] = ()

    @property
    def all_validators(self) -> dict[str, ValidatorTable]:
        built_in = {name: table.model_construct() for name, table in BUILT_IN.items()}
        return {**built_in, **self.validator}

    @property
    def default_validators(self) -> tuple[str, ...]:
        usual = ("lit", "conv") if self.build else ("conv",)
        return self.validation.validators or tuple(self.validator) or usual

    @property
    def default_tables(self) -> dict[str, ValidatorTable]:
        """The table of each default validator, by its name."""
        tables = self.all_validators
        return {name: tables[name] for name in self.default_validators}

    @property
    def remote_tables(self) -> dict[str, RemoteTable]:
        """The tables of the default validators that run on a CI service."""
        return {n: t for n, t in self.default_tables.items() if isinstance(t, RemoteTable)}

    @model_validator(mode="after")
    def _validators_exist(self) -> Self:
        for name in self.validation.validators:
            if name not in BUILT_IN and name not in self.validator:
                raise ValueError(f"`validate.validators` names {name}. Add [validator.{name}]")
        return self
