"""Conversion of a table's rows to documents."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from clinrel.datasets_scripts.formats import registry
from clinrel.datasets_scripts.formats.columns import ColumnError, is_conventional_name, select_columns
from clinrel.datasets_scripts.formats.headers import SAMPLE_ROWS, TableRow, create_missing_header_error, find_header
from clinrel.datasets_scripts.formats.sources import ReadContext, ReadResults, Source, UnreadableError
from clinrel.modeling.documents import ClinrelError


class MissingFirstPageError(ColumnError):
    """A later page of a ClinicalTrials.gov download was read without the first, which has the header."""


def read_table(source: Source, rows: Iterator[TableRow], context: ReadContext, is_sheet: bool = False) -> ReadResults:
    """Yield a document for each row. In a sheet, cells are in the right columns however many a row has."""
    options, counts = context.options, context.report.counts
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    header, sample, is_certain = _split_header(sample, context)
    names = [cell.strip() for cell in header]
    min_width = max(index for index, name in enumerate(names, 1) if name)
    is_registry = registry.is_site_table(names)
    if is_registry:
        context.registry_header = header
        names, options = [registry.get_field_name(name) for name in names], registry.apply_defaults(options)
    quotable = names if is_certain or is_registry else list(filter(is_conventional_name, names))
    records = [dict(zip(names, row.cells, strict=False)) for row in sample]
    columns = select_columns(names, records, options, counts, quotable)
    selected = {names.index(name): name for name in columns.names}
    trial_fields = {names.index(name): name for name in registry.TRIAL_FIELDS if is_registry and name in names}
    row_number = 0
    for line, cells, issues, merged_indices in chain(sample, rows):
        if cells == header:
            counts["repeated header rows"] += 1
            continue
        if merged_indices.issuperset(selected):
            counts["rows that only continue merged cells"] += 1
            continue
        row_number += 1
        message = issues.get(None) or next((issues[index] for index in selected if index in issues), None)
        if not message and not is_sheet and not has_valid_width(cells, min_width, len(names)):
            message = (
                f"the row has {len(cells)} cells and the header {len(names)}; "
                "quote each cell that contains the separator or a line break"
            )
        if message:
            yield source.create_issue(line, message)
            continue
        row = {name: cells[index] if index < len(cells) else "" for index, name in (selected | trial_fields).items()}
        try:
            if is_registry:
                yield registry.build_document(
                    columns, registry.parse_site_row(row), f"{source.id}:{row_number}", counts
                )
            else:
                yield columns.build_document(row, f"{source.id}:{row_number}")
        except ClinrelError as error:
            yield source.create_issue(line, str(error))


def has_valid_width(cells: Sequence[str], min_width: int, max_width: int) -> bool:
    return len(cells) >= min_width and not "".join(cells[max_width:]).strip()


def _split_header(sample: list[TableRow], context: ReadContext) -> tuple[list[str], list[TableRow], bool]:
    """Return the header's cells, the rows below it, and whether it is certainly a header."""
    header = find_header(sample, context.options)
    has_trial_id = any(re.fullmatch(registry.TRIAL_ID, cell) for cell in sample[0].cells)
    if has_trial_id and not (header and header.is_certain):
        if len(context.registry_header) == len(sample[0].cells):
            return context.registry_header, sample, True
        raise MissingFirstPageError(
            "has no header row; if it is a later page of a ClinicalTrials.gov download, pass the first page with it"
        )
    if header is None:
        if invalid_row := next((row for row in sample if None in row.issues), None):
            raise UnreadableError(invalid_row.issues[None], invalid_row.line)
        raise create_missing_header_error(context.options)
    row = sample[header.position]
    if None in row.issues:
        raise UnreadableError(row.issues[None], row.line)
    if header.position:
        context.report.counts["rows above a table's header"] += header.position
    return row.cells, sample[header.position + 1 :], header.is_certain
