from clinrel.utils.messages import format_message, use_option_names

MESSAGE = (
    'set `overwrite=True`, `text_columns`, `empty_documents="skip"` or `output_dir`; see `clinrel models`, `layers`'
)


def test_a_command_shows_its_own_options():
    with use_option_names(lambda: {"--overwrite", "--text-column", "--empty-documents", "--output_dir"}):
        formatted = format_message(MESSAGE)
    assert (
        formatted
        == "set --overwrite, --text-column, --empty-documents skip or --output_dir; see `clinrel models`, `layers`"
    )


def test_the_library_shows_parameters():
    assert format_message(MESSAGE) == MESSAGE
