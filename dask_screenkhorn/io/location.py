"""A local path or a URL, with its credentials kept out of everything that is shown or saved."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import fsspec
from dask.utils import format_bytes
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ZipStore

PathLike: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

_PRIVATE_PART = re.compile(r"(?<=://)[^/]*(?=@)@|\?.*")


def is_url(path: object) -> bool:
    """Whether `path` names something outside the local file system."""
    return isinstance(path, str) and "://" in path and not path.startswith("file://")


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path, so that it means the same on every worker, or an fsspec URL."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, path: PathLike, options: Options = None) -> "Location":
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"expected a path or a URL, not {path!r}")
        text = os.fspath(path)
        if is_url(text):
            return cls(text.rstrip("/"), dict(options or {}))
        return cls(os.path.abspath(os.path.expanduser(text.removeprefix("file://"))))

    def __repr__(self) -> str:
        return _PRIVATE_PART.sub("", self.url) if is_url(self.url) else self.url

    def __truediv__(self, name: str) -> "Location":
        return replace(self, url=f"{self.url}/{name}") if name else self

    @property
    def is_local(self) -> bool:
        return not is_url(self.url)

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, with no memory of earlier listings, and the path within it."""
        fs, path = fsspec.url_to_fs(self.url, **self.options)
        fs.invalidate_cache()
        return fs, path

    def store(self, *, writable: bool = False) -> Store:
        """A zarr store. Local ones rename each file into place; fsspec's would not."""
        if not self.is_local:
            options = dict(self.options)
            return FsspecStore.from_url(self.url, storage_options=options, read_only=not writable)
        if os.path.isfile(self.url) and not writable:
            return ZipStore(self.url, mode="r")
        return LocalStore(self.url, read_only=not writable)

    def exists(self) -> bool:
        fs, path = self.filesystem()
        with self.discreetly():
            return bool(fs.exists(path))

    def names(self) -> list[str]:
        """What lies directly inside: nothing if this does not exist, and a file's own name."""
        fs, path = self.filesystem()
        with self.discreetly(), suppress(FileNotFoundError):
            return [name.rstrip("/").rsplit("/", 1)[-1] for name in fs.ls(path, detail=False)]
        return []

    def remove(self) -> None:
        fs, path = self.filesystem()
        with self.discreetly(), suppress(FileNotFoundError):
            fs.rm(path, recursive=True)

    def take_over(self, source: "Location") -> None:
        """Replace the zarr array here by another. At no time does a part of either open."""
        (self / "zarr.json").remove()
        self.remove()
        if self.is_local:
            os.rename(source.url, self.url)
            return
        (fs, old), new = source.filesystem(), self.filesystem()[1]
        with self.discreetly():
            chunks = [name for name in fs.find(old) if name != f"{old}/zarr.json"]
            for names in (chunks, [f"{old}/zarr.json"]):
                fs.copy(names, [new + name.removeprefix(old) for name in names])
        source.remove()

    def missing_folders(self) -> list[str]:
        """The local folders that writing here would create, innermost first."""
        path, missing = self.url, []
        while self.is_local and not os.path.exists(path):
            missing.append(path)
            path = os.path.dirname(path)
        return missing

    def check_room(self, size: int = 0, what: str = "it") -> None:
        """Refuse a local place that cannot be written, or that has too little space."""
        if not self.is_local:
            return
        missing = self.missing_folders()
        nearest = os.path.dirname(missing[-1]) if missing else self.url
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
            raise ValueError(f"cannot write to {self}: {nearest} is not a writable folder")
        if size > (free := shutil.disk_usage(nearest).free):
            raise ValueError(
                f"{what} needs {format_bytes(size)} at {self}, which has {format_bytes(free)} "
                "free; choose a place with more room"
            )

    def redact(self, text: str) -> str:
        """`text` without the private parts of the URL or the values of the options."""
        private = [] if self.is_local else _PRIVATE_PART.findall(self.url)
        for secret in (*private, *_secrets(self.options)):
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def discreetly(self) -> Iterator[None]:
        """Make an error quote no credential, and a system error say where it happened."""
        try:
            yield
        except Exception as error:
            if (text := self.redact(str(error))) != str(error):
                kind = ValueError if isinstance(error, ValueError) else OSError
                raise kind(f"{self}: {type(error).__name__}: {text}") from None
            if isinstance(error, OSError) and not (error.filename or repr(self) in text):
                if error.errno:
                    error.filename = repr(self)
                else:
                    error.args = (f"{self}: {text}",)
            raise


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and not re.search("endpoint|region|host", name):
            yield value
