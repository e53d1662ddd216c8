"""An output that appears whole or not at all, and never in place of something unasked."""

import os
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from audiolake.store import storage
from audiolake.store.errors import UsageError
from audiolake.store.folder import MARKER


def _is_taken(path: str) -> bool:
    return storage.stat(path) is not None or any(storage.listing(path))


def contains(folder: str, path: str) -> bool:
    return f"{storage.real(path)}/".startswith(storage.real(folder).rstrip("/") + "/")


@contextmanager
def drafted(
    out: str, names: Sequence[str] | None, *, overwrite: bool, inputs: Sequence[str]
) -> Iterator[str]:
    """Give a hidden folder that becomes `out`; or with `names`, whose entries of those names go beside it."""
    parent, own = posixpath.split(out)
    targets = [storage.join(parent, name) for name in names or [own]]
    for target in filter(_is_taken, targets):
        if not overwrite:
            raise UsageError(f"{target} exists. Choose another place, or pass --overwrite to replace it.")
        needed = next((path for path in (*inputs, os.getcwd()) if contains(target, path)), None)
        if needed or any(name.endswith(MARKER) for name, _ in storage.files_under(target)):
            raise UsageError(
                f"{target} holds {needed or 'a store'}, so it is not replaced. Choose another place."
            )
    mark = f".{own[:100]}.{uuid.uuid4().hex[:12]}"
    draft, old = (storage.join(parent, f"{mark}.{end}") for end in ("tmp", "old"))
    storage.make_folder(draft)
    try:
        yield draft
        storage.flush_all(draft)
        for index, target in enumerate(targets):
            if _is_taken(target):
                if not overwrite:
                    raise UsageError(f"{target} appeared while it was being written. Choose another place.")
                storage.make_folder(old)
                storage.move(target, storage.join(old, str(index)))
            source = storage.join(draft, names[index]) if names else draft
            if _is_taken(source) or not names:
                storage.move(source, target)
        storage.remove_tree(old)
    finally:
        storage.remove_tree(draft)
