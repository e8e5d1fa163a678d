"""Keeps outputs from replacing inputs, and writes them all or not at all.

Every reader reports its file to `note_input`, and every writer ends in `write_bytes`.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from dsv41sim.errors import InputError

PathLike = str | os.PathLike[str]
Identity = tuple[int, int]  # device and inode: the same through any path or link


@dataclass
class _Transaction:
    inputs: dict[Identity, str] = field(default_factory=dict)
    outputs: dict[Path, PathLike] = field(default_factory=dict)  # as given, by real path
    drafts: dict[Path, Path] = field(default_factory=dict)
    piped: dict[str, str] = field(default_factory=dict)


class _Clash(Exception):
    """No `InputError` until the transaction ends, because that could pass for the refusal of one case."""


_current: ContextVar[_Transaction | None] = ContextVar("transaction", default=None)
_ever_read: dict[Identity, str] = {}  # guards a result that is saved later, as in a notebook


@contextmanager
def all_or_nothing(*paths: PathLike | None) -> Iterator[None]:
    """Check these outputs now, and put them in place only if the block ends well.

    Inside another such block, they wait for that one.
    """
    outer = _current.get()
    transaction = outer or _Transaction()
    token = _current.set(transaction)
    try:
        for path in paths:
            if path is not None and not (outer and path in outer.outputs.values()):
                claim_output(path)
        yield
        if not outer:
            for target, draft in transaction.drafts.items():
                with _writing(target):
                    draft.replace(target)
    except _Clash as clash:
        raise (clash if outer else InputError(*clash.args)) from None
    finally:
        _current.reset(token)
        if not outer:
            for draft in transaction.drafts.values():
                draft.unlink(missing_ok=True)


def claim_output(path: PathLike) -> None:
    """Add an output to the open `all_or_nothing` block."""
    transaction = _current.get()
    assert transaction
    check_output(path)
    transaction.outputs[_target(path)] = path


def has_outputs() -> bool:
    transaction = _current.get()
    return bool(transaction and transaction.outputs)


def piped_texts() -> dict[str, str]:
    """What the open block has read from pipes, which cannot be read again."""
    return (_current.get() or _Transaction()).piped


def check_output(path: PathLike) -> None:
    """Refuse a path that cannot be written, that has been read, or that is another output's."""
    transaction = _current.get() or _Transaction()
    target, identity = _target(path), _identity(path)
    _refuse_input(path, transaction.inputs)
    if target in transaction.outputs or (identity and identity in map(_identity, transaction.outputs)):
        raise InputError(f"{path} is given for two outputs. Give each a file of its own.")
    with _writing(path):
        _drafted(target, b"").unlink()


def note_input(path: PathLike) -> None:
    """Report a file that is read, or that the user named to be read."""
    identity = _identity(path)
    if identity is None:
        return
    _ever_read[identity] = _absolute(path)
    transaction = _current.get()
    if transaction and identity not in transaction.inputs:
        transaction.inputs[identity] = _absolute(path)
        for output in transaction.outputs.values():
            _refuse_input(output, transaction.inputs, _Clash)


def write_bytes(path: PathLike, content: bytes, edited: bool = False) -> None:
    """Write a file whole or not at all. An `edited` document may replace one that an earlier call read."""
    target, transaction = _target(path), _current.get()
    if transaction or not edited:
        _refuse_input(path, transaction.inputs if transaction else _ever_read)
    with _writing(path):
        draft = _drafted(target, content)
        if transaction and target in transaction.outputs:
            draft.replace(transaction.drafts.setdefault(target, draft))
            return
        try:
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _refuse_input(path: PathLike, inputs: dict[Identity, str], error: type[Exception] = InputError) -> None:
    identity = _identity(path)
    if identity in inputs and _identity(inputs[identity]) == identity:  # a deleted file's inode is used again
        what = "an input" if inputs[identity] == _absolute(path) else f"the input {inputs[identity]}"
        raise error(f"Cannot write {path}: it is {what}, which would be lost. Choose another output.")


def _absolute(path: PathLike) -> str:
    return str(Path(os.path.expanduser(path)).absolute())


def _identity(path: PathLike) -> Identity | None:
    try:
        found = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def _target(path: PathLike) -> Path:
    """Where the bytes go: a link is followed, and stays a link."""
    name = os.path.expanduser(path)
    if "\0" in name or not os.path.basename(name):
        raise InputError(f"Cannot write {name!r}: it is not a file name. Give one.")
    with _writing(path), suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(name).st_mode):
            raise InputError(f"Cannot write {path}: it is not a plain file. Give a file name.")
        if not os.access(name, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another path.")
    if _is_printed_to(name):
        raise InputError(f"Cannot write {path}: the answer or its notes go there. Choose another file.")
    return Path(os.path.realpath(name))


def _is_printed_to(name: str) -> bool:
    """Whether standard output or error is redirected to this file, which `/dev/stdout` then names too."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(name), os.fstat(descriptor)):
                return True
    return False


def _drafted(target: Path, content: bytes) -> Path:
    """A hidden file beside the target, with its permissions."""
    draft = target.with_name(f".dsv41sim.{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return draft


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
