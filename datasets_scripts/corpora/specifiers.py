"""Corpus specifiers: a path, `starter:NAME`, `public:NAME` or `download`, parsed into one type."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, Self

from clinrel.datasets_scripts.corpora.loading import EmptyDocumentPolicy, load_corpus
from clinrel.datasets_scripts.corpora.starter import STARTER_CORPORA, STARTER_SPLITS, load_starter
from clinrel.datasets_scripts.public_corpora import JSON_FILES, PUBLIC_CORPORA, SPLITS, load_public
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.utils.paths import StrPath, StrPaths, list_paths

logger = logging.getLogger(__name__)

_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PUBLISHED_FILES = {file: (name, split) for name, files in JSON_FILES.items() for split, file in files.items()}


@dataclass(frozen=True)
class CorpusSpecifier:
    """The location of a corpus. Create one with `parse`.

    Attributes:
        source: The specifier as the user wrote it.
        kind: "files" for the user's own data, "starter" or "public".
        name: The name of a starter or public corpus.
        path: The user's files, or the local copy of a public corpus.
        split: The split of a public corpus, if `source` names only that one.
    """

    source: str
    kind: Literal["files", "starter", "public"]
    name: str = ""
    path: Path | None = None
    split: str | None = None

    @classmethod
    def parse(cls, source: StrPath, corpus: str | None = None, local_copy: StrPath | None = None) -> Self:
        """Parse `source`. `corpus` is the name that a bare `starter` or `download` refers to."""
        source = os.fspath(source)
        prefix, _, name = source.partition(":")
        if prefix == "starter":
            if (name := name or corpus or "") not in STARTER_CORPORA:
                choices = ", ".join(f"starter:{choice}" for choice in STARTER_CORPORA)
                raise ClinrelError(f"{source} does not name a starter corpus; choose from {choices}")
            return cls(source, "starter", name)
        if prefix == "public" and name:
            if name not in PUBLIC_CORPORA:
                raise ClinrelError(f"there is no public corpus {name!r}; choose from {', '.join(PUBLIC_CORPORA)}")
            return cls(source, "public", name, None if local_copy is None else Path(local_copy))
        if source == "download" and corpus in PUBLIC_CORPORA:
            return cls(source, "public", corpus)
        path = Path(source)
        if path.name in _PUBLISHED_FILES:
            name, split = _PUBLISHED_FILES[path.name]
            return cls(source, "public", name, path.parent, split)
        if public_name := _detect_public_corpus(path, corpus):
            if path.name in SPLITS:
                return cls(source, "public", public_name, path.parent, path.name)
            return cls(source, "public", public_name, path)
        return cls(source, "files", path=path)

    @property
    def corpus_id(self) -> str | None:
        """The name that results and cards record: `starter:NAME`, a public corpus's name, or None."""
        return f"starter:{self.name}" if self.kind == "starter" else self.name or None

    def list_splits(self) -> list[str]:
        """Return the splits that the specifier covers. Files that are not divided into splits have none."""
        if self.kind == "starter":
            return [split for split in STARTER_SPLITS if load_starter(self.name, split)]
        if self.kind == "public":
            return [self.split] if self.split else list(SPLITS)
        return list(find_split_paths(Path(self.source)))

    def find_dev_corpus(self) -> Self | None:
        """Return the corpus whose dev split belongs to this training data, if there is one."""
        if self.path and Path(self.source).name in _PUBLISHED_FILES:
            return type(self)(str(self.path), "public", self.name, self.path)
        return self if self.split is None and "dev" in self.list_splits() else None

    def select_evaluation_split(self, requested: str | None = None) -> str | None:
        """Return the split to score: `requested`, else test, else dev. None for files without splits."""
        splits = self.list_splits()
        if requested and requested not in splits:
            if self.split:
                raise ClinrelError(f"{self.source} is the {self.split} split; omit `split`, or pass the whole corpus")
            raise ClinrelError(f"{self.source} has no {requested} split; omit `split`, or pass the directory to score")
        return requested or self.split or (("test" if "test" in splits else "dev") if splits else None)

    def load(
        self,
        split: str | None = None,
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        *,
        skip_invalid: bool = False,
        empty: EmptyDocumentPolicy = "ask",
    ) -> list[Document]:
        """Return the labelled documents. `split` selects one, where the specifier covers several."""
        if self.kind == "public":
            return load_public(self.name, self.split or split or "train", self.path)
        if self.kind == "starter":
            if documents := load_starter(self.name, split or "train"):
                return documents
            raise ClinrelError(f"{self.source} has no {split} split")
        splits = find_split_paths(Path(self.source))
        if splits and split not in splits:
            raise ClinrelError(f"{self.source} has the splits {', '.join(splits)}, but no {split}; pass one of them")
        return load_corpus(splits.get(split or "", [self.source]), options, skip_invalid=skip_invalid, empty=empty)


def read_sources(sources: StrPaths, options: ReadOptions, report: ReadReport) -> Iterator[Document]:
    """Yield all documents of paths and named corpora, labelled or not. A named corpus's ids start with the split."""
    corpora = [CorpusSpecifier.parse(source) for source in list_paths(sources)]
    for corpus in corpora:
        for split in corpus.list_splits() if corpus.kind != "files" else ():
            for document in corpus.load(split):
                yield {**document, "id": f"{split}/{document['id']}"}
    if paths := [corpus.source for corpus in corpora if corpus.kind == "files"]:
        yield from read_documents(paths, options, report)


def _detect_public_corpus(path: Path, corpus: str | None) -> str | None:
    if corpus == "chia" and (path.suffix.lower() == ".zip" or any(path.rglob("NCT*_[ie][nx]c.ann"))):
        return corpus
    return next((name for file, (name, _) in _PUBLISHED_FILES.items() if (path / file).is_file()), None)


def find_split_paths(root: Path) -> dict[str, list[Path]]:
    """Return the directories and files in `root` that are named after a split."""
    entries = sorted(path for path in root.iterdir() if not path.name.startswith(".")) if root.is_dir() else []
    splits: dict[str, list[Path]] = {}
    other_paths = []
    for path in entries:
        name = path.name.lower() if path.is_dir() else re.sub(r"\.(jsonl?|parquet|pubtator)$", "", path.name.lower())
        if name not in _SPLIT_ALIASES:
            other_paths.append(path)
        elif path.is_file() or any(path.iterdir()):
            splits.setdefault(_SPLIT_ALIASES[name], []).append(path)
    if splits and (unused := [path.name for path in other_paths if path.suffix not in (".conf", ".md")]):
        _warn_once(f"{root}: skipped {len(unused)} entries that are in no split, such as {unused[0]}")
    return {split: splits[split] for split in SPLITS if split in splits}


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
