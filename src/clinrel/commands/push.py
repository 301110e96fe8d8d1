"""`clinrel push`: a model, an encoder or a corpus to the Hugging Face Hub."""

import argparse

from clinrel.commands.read_arguments import add_read_arguments, get_read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="MODEL_OR_CORPUS",
        help="a model or encoder directory, or a bundled model; or a labelled corpus, starter:NAME or public:NAME",
    )
    parser.add_argument("repo_id", metavar="REPO_ID", help="such as my-team/my-model")
    parser.add_argument("--public", action="store_true", help="create, or push to, a public repository")
    parser.add_argument(
        "--dry-run", "--dry_run", action="store_true", help="list the files, and do not contact the Hub"
    )
    parser.add_argument(
        "--upload-text",
        "--upload_text",
        action="store_true",
        help="consent to uploading the full text of a corpus",
    )
    parser.add_argument("--license", metavar="ID", help="the licence that the card names, such as mit; none by default")
    parser.add_argument(
        "--overwrite-card", "--overwrite_card", action="store_true", help="discard edits made to the card on the Hub"
    )
    parser.add_argument("--skip-invalid", "--skip_invalid", action="store_true", help="omit invalid annotations")
    parser.add_argument("--local-copy", "--local_copy", metavar="PATH", help="a local copy of public:NAME")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from clinrel.hub.uploads import push_to_hub  # too slow for --help

    result = push_to_hub(
        args.source,
        args.repo_id,
        public=args.public,
        dry_run=args.dry_run,
        license=args.license,
        overwrite_card=args.overwrite_card,
        upload_text=args.upload_text,
        skip_invalid=args.skip_invalid,
        local_copy=args.local_copy,
        read_options=get_read_options(args),
    )
    for name, size in result.file_sizes.items():
        print(f"{size:>13,}  {name}")
    visibility = "public" if args.public else "private"
    if result.url:
        print(f"Pushed to the {visibility} repository {result.url}")
    else:
        note = " They contain the full text, so a push needs --upload-text." * (result.repo_type == "dataset")
        print(f"Dry run: these files would go to the {visibility} repository {args.repo_id}.{note}")
