"""`python -m keras_topiccells` is the `topiccells` command."""

import sys

from keras_topiccells.cli import main

if __name__ == "__main__":
    sys.exit(main())
