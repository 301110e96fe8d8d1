"""`accelerate launch train.py RECIPE --train_data PATH --output_dir OUT`: the same as `clinrel train`."""

import sys

from clinrel.commands.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
