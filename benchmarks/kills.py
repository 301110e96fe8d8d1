"""Kill a clinrel command at random times, and check that each run resumes to the output of an uninterrupted one.

    python benchmarks/kills.py WORK [--kills N] -- train RECIPE --train_data PATH ...    (also pretrain, extract)

Omit the command's output option. Every second SIGKILL is sent while a file is being written.
"""

import argparse
import filecmp
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path


def get_file_sizes(directory: Path) -> dict[Path, int]:
    try:
        return {path: path.stat().st_size for path in directory.rglob("*") if path.is_file()}
    except FileNotFoundError:  # a file was removed during the scan
        return {}


def start_command(command: list[str], directory: Path) -> subprocess.Popen[bytes]:
    """Return after the first write, because a kill during the imports tests nothing."""
    option, name = ("--output", "result.jsonl") if command[0] == "extract" else ("--output_dir", "model")
    directory.mkdir(parents=True, exist_ok=True)
    argv = [sys.executable, "-m", "clinrel", *command, option, str(directory / name), "--resume"]
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for_write(process, directory)
    return process


def wait_for_write(process: subprocess.Popen[bytes], directory: Path) -> None:
    def list_written_files() -> set[tuple[Path, int]]:
        return {(path, size) for path, size in get_file_sizes(directory).items() if size and "lock" not in path.name}

    before = list_written_files()
    while process.poll() is None and list_written_files() <= before:
        time.sleep(0.002)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    args.work.mkdir(parents=True)
    result = "result.jsonl" if args.command[0] == "extract" else "model/model.safetensors"
    reference, interrupted = args.work / "reference", args.work / "interrupted"
    process, start_time = start_command(args.command, reference), time.monotonic()
    if process.wait():
        sys.exit("the command fails without interruption")
    duration, rng, kill_count, run_count = time.monotonic() - start_time, random.Random(0), 0, 0
    while kill_count < args.kills:
        shutil.rmtree(interrupted, ignore_errors=True)
        while not (interrupted / result).exists() or args.command[0] != "extract":
            process = start_command(args.command, interrupted)
            if kill_count < args.kills:
                time.sleep(rng.uniform(0, duration / 4))
                if kill_count % 2:
                    wait_for_write(process, interrupted)
                process.kill()
            if process.wait() >= 0:
                break
            kill_count += 1
        run_count += 1
        if process.returncode > 0 or not filecmp.cmp(reference / result, interrupted / result, shallow=False):
            sys.exit(f"after {kill_count} kills, {interrupted} failed or differs from {reference}")
    print(f"{kill_count} kills in {run_count} runs; each run ended with the bytes of the uninterrupted one")
    return 0


if __name__ == "__main__":
    sys.exit(main())
