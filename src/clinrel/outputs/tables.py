"""CSV tables with one relation or finding per row."""

import json
from collections.abc import Iterable
from tempfile import TemporaryFile
from typing import TextIO

from clinrel.modeling.documents import Document
from clinrel.outputs.rows import Table
from clinrel.outputs.spreadsheet import open_csv_writer
from clinrel.utils.paths import StrPath


def write_relations_csv(documents: Iterable[Document], path: StrPath | TextIO, *, include_text: bool = True) -> None:
    """Write one CSV row per relation, in constant memory.

    Args:
        documents: Predicted or gold documents.
        path: The file, which is replaced atomically, or an open text stream.
        include_text: Whether to write the `evidence` column, which quotes each relation's sentence.

    Raises:
        OSError: If `path` cannot be written. An existing file keeps its content.

    Example:
        >>> import clinrel
        >>> write_relations_csv(clinrel.load_model("my-model").extract(["Aspirin for sepsis."]), "relations.csv")
        >>> open("relations.csv", encoding="utf-8-sig").readline().split(",")[:3]
        ['document_id', 'relation', 'head']
    """
    _write_table(documents, path, Table("relations", include_text))


def write_findings_csv(documents: Iterable[Document], path: StrPath | TextIO, *, include_text: bool = True) -> None:
    """Write one CSV row per finding, in constant memory.

    Args:
        documents: Documents with findings.
        path: The file, which is replaced atomically, or an open text stream.
        include_text: Whether to write the `evidence` column, which quotes each finding's sentence.

    Raises:
        OSError: If `path` cannot be written. An existing file keeps its content.

    Example:
        >>> import clinrel
        >>> write_findings_csv(clinrel.load_model("my-tcm-model").extract(["头痛，无发热。"]), "findings.csv")
        >>> open("findings.csv", encoding="utf-8-sig").readline().split(",")[:3]
        ['document_id', 'finding', 'status']
    """
    _write_table(documents, path, Table("findings", include_text))


def _write_table(documents: Iterable[Document], path: StrPath | TextIO, table: Table) -> None:
    # The header is known only after the last document, so rows are spooled to an unnamed file.
    with open_csv_writer(path) as writer, TemporaryFile("w+", encoding="utf-8", errors="surrogatepass") as spool:
        for document in documents:
            spool.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in table.iter_rows(document))
        spool.seek(0)
        writer.writerow(table.get_header())
        for line in spool:
            cells = table.get_cells(*json.loads(line))
            writer.writerow(json.dumps(x, ensure_ascii=False) if isinstance(x, list | dict) else x for x in cells)
