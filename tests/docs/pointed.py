"""`nemotron-asr`, with every address and port that its subcommand has replaced by the test's, from ADDRESSES."""

import json
import os
import sys

from nemotron_client.cli.root import build_parser, main

if __name__ == "__main__":
    options, addresses = vars(build_parser().parse_args()), json.loads(os.environ["ADDRESSES"])
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in addresses.items() if name in options]
    sys.exit(main([*sys.argv[1:], *flags]))
