"""From input files to linked files: the function behind `clinrel link`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from clinrel.datasets_scripts.corpora.loading import handle_validation_issues
from clinrel.datasets_scripts.corpora.specifiers import read_sources
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport
from clinrel.datasets_scripts.writer import write_documents
from clinrel.linking.linker import EntityLinker
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.utils.paths import StrPath, StrPaths, list_paths


def link_files(
    inputs: StrPaths,
    output: StrPath,
    linker: EntityLinker,
    *,
    format: str | None = None,
    overwrite: bool = False,
    skip_invalid: bool = False,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> dict[str, int]:
    """Link the entities of files, and write the documents. After an error, `output` is unchanged.

    Args:
        inputs: Predictions or labelled corpora. Their earlier links are replaced.
        output: A file, a directory for Brat, or `"-"` for standard output.
        linker: The linker, with its vocabularies and threshold.
        format: `"jsonl"`, `"pubtator"`, `"brat"` or `"parquet"`. By default the suffix of `output` selects it.
        overwrite: Whether to replace an earlier result.
        skip_invalid: Whether to log invalid records and skip them, instead of raising.
        read_options: How to read `inputs`.

    Returns:
        The counts of `documents`, `entities` and `linked` entities.

    Raises:
        ClinrelError: If an input is invalid, no document is labelled, or `output` exists.

    Example:
        >>> _ = Path("zinc.csv").write_text("id,name\\nMESH:D015032,Zinc\\n")
        >>> link_files("my-corpus", "zinc.jsonl", EntityLinker("zinc.csv"), overwrite=True)["documents"]
        6
    """
    sources, counts = list_paths(inputs), Counter[str]()
    if any(Path(output).exists() and Path(source).exists() and Path(output).samefile(source) for source in sources):
        raise ClinrelError(f"{output} is an input; choose another `output`")

    def iter_documents() -> Iterator[Document]:
        report, is_labelled = ReadReport(strict=False), False
        for document in linker.link_documents(read_sources(sources, read_options, report)):
            entities, is_labelled = document.get("entities", []), is_labelled or "entities" in document
            counts.update(documents=1, entities=len(entities), linked=sum(bool(item["concepts"]) for item in entities))
            yield document
        # Raising after the last document names every issue, and makes the writer discard its output.
        handle_validation_issues(report, skip_invalid)
        if not is_labelled:
            raise ClinrelError(f"{', '.join(sources)}: no document has entities; run `clinrel extract` on it first")

    write_documents(iter_documents(), output, format, overwrite=overwrite)
    return dict(counts)
