"""`accelerate launch pretrain_mlm.py RECIPE --train_data PATH --output_dir OUT`: the same as `clinrel pretrain`."""

import sys

from clinrel.commands.cli import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
