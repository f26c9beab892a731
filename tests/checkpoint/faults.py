"""Drives the file_faults library, and plays out a power loss from its journal.

The model is the least that POSIX promises: a file's content is durable as of its last sync, and a change to a
directory only once that directory is synced. Until then each such change may or may not survive, by itself.
"""

import shutil
from pathlib import Path

from harness import TEST_LIB


class File:
    def __init__(self, content=b""):
        self.content = content


class Directory:
    def __init__(self, entries=()):
        self.durable = dict(entries)
        self.current = dict(entries)
        self.unsynced = []

    def change(self, number, entries):
        """`entries` maps names to nodes, or to None for a removal. It takes effect as a whole."""
        self.current.update(entries)
        self.unsynced.append((number, entries))

    def sync(self):
        self.durable, self.unsynced = dict(self.current), []


def scan(path):
    if path.is_dir():
        return Directory({child.name: scan(child) for child in path.iterdir()})
    return File(path.read_bytes())


def restore(node, path, survivors):
    if isinstance(node, File):
        path.write_bytes(node.content)
    elif node is not None:
        path.mkdir()
        entries = dict(node.durable)
        for number, change in node.unsynced:
            entries.update(change if number in survivors else {})
        for name, child in entries.items():
            restore(child, path / name, survivors)


class Trial:
    """One run of a program with a fault. What `root` holds at the start counts as durable."""

    def __init__(self, root, state, mode="error", at=0):
        self.root, self.state = Path(root).resolve(), Path(state)
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir()
        (self.state / "count").touch()
        (self.state / "journal").touch()
        self.tree, self.replayed = scan(self.root), False
        self.env = {
            "LD_PRELOAD": TEST_LIB / "libfile_faults.so",
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "FAULT_ROOT": self.root,
            "FAULT_STATE": self.state,
            "FAULT_MODE": mode,
            "FAULT_AT": at,
        }

    def count(self):
        """How many operations the program began."""
        return (self.state / "count").stat().st_size

    def journal(self):
        """The operations that succeeded, as (number, verb, path, other path)."""
        rows = [line.split("\t") for line in (self.state / "journal").read_text().splitlines()]
        return [(int(number), verb, Path(path), Path(other)) for number, verb, path, other in rows]

    def _find(self, path):
        node = self.tree
        for name in path.relative_to(self.root).parts:
            node = node.current.get(name)
        return node

    def _replay(self, number, verb, path, other):
        node = self._find(path)
        if node is None and verb != "remove":
            node = Directory() if verb == "mkdir" else File()
            self._find(path.parent).change(number, {path.name: node})
        if verb == "sync" and isinstance(node, Directory):
            node.sync()
        elif verb == "sync":
            node.content = (self.state / str(number)).read_bytes()
        elif verb == "rename" and path.parent == other.parent:
            self._find(path.parent).change(number, {path.name: None, other.name: node})
        else:
            if verb in ("link", "rename"):
                self._find(other.parent).change(number, {other.name: node})
            if verb in ("remove", "rename"):
                self._find(path.parent).change(number, {path.name: None})

    def lose_power(self, survivors=()):
        """Rewrite `root` with only what was synced, and the changes of names numbered `survivors`."""
        for row in [] if self.replayed else self.journal():
            self._replay(*row)
        self.replayed = True
        shutil.rmtree(self.root)
        restore(self.tree, self.root, set(survivors))
