"""`python -m qmdp_circuits` is the `qmdp` command."""

import sys

from qmdp_circuits.cli.main import run_process

if __name__ == "__main__":
    sys.exit(run_process())
