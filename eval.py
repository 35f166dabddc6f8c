"""The same as `tcjax eval`."""

import sys

from tcjax.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
