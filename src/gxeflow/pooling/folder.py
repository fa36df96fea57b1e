"""The folder that a command writes: it gets all its files or none, and loses none that the command did not write."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.atomic import PARTIAL_SUFFIX, writing
from gxeflow.files.records import read_record, write_record
from gxeflow.pipeline.output_folder import Published


class OutputFolder:
    """`kind` names its list of the files that this command wrote there last."""

    def __init__(self, path: Path, kind: str, inputs: Sequence[Path]) -> None:
        self.path, self._list, self._inputs = path, path / f".{kind}.json", [one.resolve() for one in inputs]
        if path.exists() and not path.is_dir():
            raise InputError("is a file, and the output must be a folder", file=path)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield an empty folder, whose files take the place of the earlier ones if all goes well."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", self.path)
        with scratch as staging:
            yield Path(staging)
            made = {str(path.relative_to(staging)): path for path in Path(staging).rglob("[!.]*") if path.is_file()}
            earlier = set(read_record(self._list, Published).files if self._list.exists() else ())
            earlier -= {name for name in earlier if (self.path / name).resolve() in self._inputs}
            for name in (name for name in made.keys() - earlier if (self.path / name).exists()):
                raise InputError(
                    "would be replaced, and is not this command's to replace; choose another output",
                    file=self.path / name,
                )
            write_record(self._list, Published(sorted(earlier | made.keys())))
            with writing(self.path):
                for name in earlier - made.keys():
                    (self.path / name).unlink(missing_ok=True)
                for name, path in made.items():
                    (self.path / name).parent.mkdir(exist_ok=True)
                    path.replace(self.path / name)
            write_record(self._list, Published(sorted(made)))
