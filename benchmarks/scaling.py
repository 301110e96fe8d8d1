"""Time and peak memory of the stages after the model, at one and ten times the input size.

    python benchmarks/scaling.py PREDICTIONS.jsonl --stages link graph --vocabulary MESH
    python benchmarks/scaling.py TCM_PREDICTIONS.jsonl --stages timeline --copies 100

The small input is every tenth line of the large one. Copies get distinct ids, but add no new names.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import measure_command

OUTPUT_SUFFIXES = {"link": "jsonl", "graph": "html", "timeline": "jsonl"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--stages", nargs="+", choices=list(OUTPUT_SUFFIXES), default=["link", "graph"])
    parser.add_argument("--vocabulary", help="required for link")
    parser.add_argument("--copies", type=int, default=1, help="how often the large input repeats PREDICTIONS")
    args = parser.parse_args()
    if "link" in args.stages and not args.vocabulary:
        parser.error("the stage link needs --vocabulary")
    with TemporaryDirectory() as directory:
        small, large = Path(directory, "small.jsonl"), Path(directory, "large.jsonl")
        count = 0
        with small.open("w", encoding="utf-8") as small_file, large.open("w", encoding="utf-8") as large_file:
            for copy_index in range(args.copies):
                with args.predictions.open(encoding="utf-8") as file:
                    for record in map(json.loads, file):
                        line = json.dumps(record | {"id": f"{record['id']}-{copy_index}"}) + "\n"
                        large_file.write(line)
                        small_file.write(line if count % 10 == 0 else "")
                        count += 1
        for stage in args.stages:
            options = ["--output", Path(directory, f"output.{OUTPUT_SUFFIXES[stage]}"), "--overwrite"]
            options += ["--vocabulary", args.vocabulary] if stage == "link" else []
            # The first run fills the caches.
            _, first, second = (measure_command(stage, path, *options) for path in (small, small, large))
            print(f"{stage}, {-(-count // 10):,} documents: {first}\n{stage}, {count:,} documents: {second}")
            print(f"{stage}: {second.seconds / first.seconds:.1f} times as long")


if __name__ == "__main__":
    main()
