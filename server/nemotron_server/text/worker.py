"""`python -m nemotron_server.text.worker LANGUAGE` normalises a segment for each line of JSON, until its input ends."""

import json
import logging
import signal
import sys
from contextlib import redirect_stdout

from nemotron_server.crashes import describe_crash
from nemotron_server.text.grammar import Grammar
from nemotron_server.text.itn import normalize


def main(language: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a server that is stopping still finishes its requests
    # stderr is the server's log, and NeMo's warnings and errors quote the text.
    logging.disable()
    sys.excepthook = lambda _, error, __: print(describe_crash(error), file=sys.stderr)
    answers = sys.stdout
    with redirect_stdout(sys.stderr):  # some grammars print
        grammar = Grammar(language)
        for line in sys.stdin:
            print(json.dumps(normalize(json.loads(line), grammar)), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
