"""A local path or a URL, with its credentials kept out of everything that is shown or saved.

A path is literal. fsspec's `rm` and `copy` would read `[`, `*` and `?` as a pattern, and its URL
parser splits at any `::`, so local paths never reach it and remote files are handled one by one.
"""

import inspect
import os
import re
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeAlias

from dask.utils import format_bytes

from .removal import remove_local, remove_remote, request_each

if TYPE_CHECKING:
    from zarr.abc.store import Store

PathLike: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

_COLONS = "\0"  # stands for a literal `::` while fsspec parses a URL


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
            if cache := re.search(r"\b(simple|file|block)cache::(?=.*://)", text):
                raise ValueError(
                    f"leave {cache[0]} out of the URL: a cache would hide changes to the store, "
                    "and a solve already keeps the tiles that are slow to read"
                )
            return cls(text.rstrip("/"), dict(options or {}))
        return cls(_absolute(os.path.expanduser(text.removeprefix("file://"))))

    def __repr__(self) -> str:
        return _private_parts(self.url).sub("", self.url) if is_url(self.url) else self.url

    def __truediv__(self, name: str) -> "Location":
        return replace(self, url=f"{self.url}/{name}") if name else self

    @property
    def is_local(self) -> bool:
        return not is_url(self.url)

    def followed(self) -> "Location":
        """Where a symbolic link points, so that writing there keeps the link."""
        is_link = self.is_local and os.path.islink(self.url)
        return Location(os.path.realpath(self.url)) if is_link else self

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, with no memory of earlier listings, and the path within it."""
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        fs, path = fsspec.url_to_fs(_hide_colons(self.url), **self.options)
        fs.invalidate_cache()
        return fs, path.replace(_COLONS, "::")

    def store(self, *, writable: bool = False) -> "Store":
        """A zarr store. Local ones rename each file into place; fsspec's would not."""
        from zarr.storage import FsspecStore, LocalStore, ZipStore

        if not self.is_local:
            store = FsspecStore.from_url(_hide_colons(self.url), dict(self.options), not writable)
            store.path = store.path.replace(_COLONS, "::")
            return store
        if os.path.isfile(self.url) and not writable:
            return ZipStore(self.url, mode="r")
        return LocalStore(self.url, read_only=not writable)

    def exists(self) -> bool:
        if self.is_local:
            return os.path.exists(self.url)
        fs, path = self.filesystem()
        with self.discreetly():
            return bool(fs.exists(path))

    def existing(self) -> "Location":
        if not self.exists():
            raise FileNotFoundError(f"{self} does not exist")
        return self

    def read(self) -> bytes | None:
        """The contents of the file here, if there is one."""
        fs, path = self.filesystem()
        with self.discreetly(), suppress(FileNotFoundError, NotADirectoryError):
            return bytes(fs.cat_file(path))
        return None

    def names(self) -> list[str]:
        """What lies directly inside: nothing if this does not exist, and a file's own name."""
        fs, path = self.filesystem()
        with self.discreetly(), suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                return [os.path.basename(path)] if os.path.isfile(path) else os.listdir(path)
            # An object named as the folder itself only marks it, as S3's console does.
            inside = (name for name in fs.ls(path, detail=False) if name != f"{path}/")
            return list({name.rstrip("/").rsplit("/", 1)[-1] for name in inside})
        return []

    def remove(self, names: Collection[str] | None = None) -> None:
        """Delete the folder or file, or only the entries of the folder that have these names."""
        with self.discreetly():
            if self.is_local:
                for entry in [self] if names is None else [self / name for name in names]:
                    remove_local(entry.url)
            elif names is None or names:
                remove_remote(*self.filesystem(), names)

    def discard(self, names: Collection[str] | None = None) -> None:
        """As `remove`, for a clean-up, whose failure must neither end a job nor go unsaid."""
        try:
            self.remove(names)
        except OSError as error:
            what = self if names is None else f"old data in {self}"
            warnings.warn(f"could not remove {what}: {error.strerror or error}", stacklevel=2)

    def move(self, names: Mapping[str, str]) -> None:
        """Give files in this folder new names. An object store copies, and keeps the old ones."""
        fs, path = self.filesystem()

        def move(old: str) -> None:
            source, target = f"{path}/{old}", f"{path}/{names[old]}"
            if self.is_local:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(source, target)
            else:
                fs.cp_file(source, target)

        with self.discreetly():
            request_each(move, names)

    def sync(self, names: Iterable[str]) -> None:
        """Wait until these local entries, all inside them and this folder are on the disk."""
        for name in names if self.is_local else ():
            for folder, _, files in os.walk((self / name).url, topdown=False):
                for path in (*(os.path.join(folder, file) for file in files), folder):
                    sync_path(path)
            sync_path((self / name).url)
        if self.is_local:
            sync_path(self.url)

    def missing_folders(self) -> list[str]:
        """The local folders that writing here would create, innermost first."""
        path, missing = self.followed().url, []
        while self.is_local and not os.path.lexists(path):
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
        private = [] if self.is_local else _private_parts(self.url).findall(self.url)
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


def sync_path(path: str) -> None:
    """Wait until a local file's contents, or a folder's list of entries, are on the disk."""
    folder = os.path.isdir(path)
    # Windows and some network file systems cannot sync a folder.
    with suppress(*[OSError] * folder):
        descriptor = os.open(path, os.O_RDONLY if folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_empty(folders: Iterable[str]) -> None:
    """Take back the `missing_folders` that a write made, unless another job is using them."""
    with suppress(OSError):
        for folder in folders:
            os.rmdir(folder)


def _absolute(path: str) -> str:
    """After a symbolic link, `..` is the parent of the link's target, which `abspath` ignores."""
    parts = PurePath(path).parts
    if ".." not in parts:
        return os.path.abspath(path)
    end = len(parts) - parts[::-1].index("..")
    return os.path.join(os.path.realpath(os.path.join(*parts[:end])), *parts[end:])


def _hide_colons(url: str) -> str:
    """Leave only the `::` that chain file systems, as in `zip://m::s3://bucket/m.zip`."""
    import fsspec

    head, _, path = url.rpartition("://")
    if "::" not in path:
        return url
    last = fsspec.get_filesystem_class(head.rpartition("::")[2])
    wraps = "target_options" in inspect.signature(last.__init__).parameters
    return url if wraps else f"{head}://{path.replace('::', _COLONS)}"


def _private_parts(url: str) -> re.Pattern[str]:
    """A user and password, and a query. Outside HTTP a `?` with no `=` is a part of a name."""
    query = r"\?.*" if re.search(r"https?://", url) else r"\?[^/?]*=.*"
    return re.compile(rf"(?<=://)[^/]*@|{query}")


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and not re.search("endpoint|region|host", name):
            yield value
