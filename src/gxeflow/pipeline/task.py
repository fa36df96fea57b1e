"""What a job is given: one frozen value that names everything it may read, and from which its key follows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, NamedTuple, Self, overload

from gxeflow.pipeline.keys import Keyed, UserFile

Needs = Iterable[Keyed | None]
KINDS: dict[str, type["Task"]] = {}  # by rule, in an order that they could run in


class Output:
    """One output of a kind of job: a pattern under the output folder. On a task, it is that job's `File`."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def __set_name__(self, kind: type["Task"], name: str) -> None:
        self.kind = kind

    @overload
    def __get__(self, task: None, kind: type) -> Self: ...
    @overload
    def __get__(self, task: "Task", kind: type) -> "File": ...
    def __get__(self, task: "Task | None", kind: type) -> "Self | File":
        return self if task is None else self.of(task)

    def of(self, task: "Task") -> "File":
        return File(task, self.pattern.format(key=task.key))


class File(NamedTuple):
    """A file under the output folder, with the job that makes it."""

    task: "Task"
    name: str


class Task(Keyed):
    """The base of each kind of job. A subclass is a frozen dataclass, with an `Output` for each file that it makes.

    Attributes:
        rule: The class's name in lower case, which its rule and its functions in `jobs` and `costs` have too.
        module: The module of `gxeflow.jobs` that has that function.
        stage: The step of a study under which the terminal counts its jobs.
        on_gpu: Whether it takes GPUs, in a study that uses any.
        is_single: Whether a study has only one, whose files therefore have plain names.
        gives_way: Whether it yields the cores to other jobs, since it runs beside those that feed a card.
        names_its_files: Whether its errors say enough without a description of the job.
    """

    rule: ClassVar[str]
    module: ClassVar[str]
    stage: ClassVar[str]
    on_gpu: ClassVar[bool] = False
    is_single: ClassVar[bool] = False
    gives_way: ClassVar[bool] = False
    names_its_files: ClassVar[bool] = False

    def __init_subclass__(cls, *, module: str, stage: str) -> None:
        cls.rule, cls.module, cls.stage = re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower(), module, stage
        KINDS[cls.rule] = cls

    @property
    def outputs(self) -> list[File]:
        return [output.of(self) for output in vars(type(self)).values() if isinstance(output, Output)]

    def needs(self) -> Needs:
        """Name what must exist first: other jobs, pieces of their work, and blocks. The job can open no others."""
        return ()

    def about(self) -> Iterable[str]:
        """Say in the study's own words what the job works on."""
        return ()

    @property
    def description(self) -> str:
        return ", ".join([self.rule, *self.about()])

    def user_files(self) -> set[UserFile]:
        """Find the user's files that the job reads itself, and not through another's output."""
        return set(_user_files([getattr(self, one.name) for one in fields(self)], set()))  # type: ignore[arg-type]


def _user_files(value: Any, seen: set[int]) -> Iterator[UserFile]:
    """A hundred scores may each name the same thousand blocks, and those are walked once."""
    if isinstance(value, UserFile):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _user_files(item, seen)
    elif is_dataclass(value) and not isinstance(value, Task) and id(value) not in seen:
        seen.add(id(value))
        yield from _user_files([getattr(value, one.name) for one in fields(value)], seen)
