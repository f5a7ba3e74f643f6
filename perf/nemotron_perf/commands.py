"""The arguments of `bench`. What it runs is imported only then, to keep --help instant."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from nemotron_client.cli.arguments import count, one_of, spaced_list
from nemotron_client.cli.connection_arguments import add_connection_arguments
from nemotron_client.cli.root import Subparsers, needing_extra
from nemotron_client.protocol.kinds import number_or_nan
from nemotron_perf.baselines import command as baselines
from nemotron_perf.bench.presets import PRESETS
from nemotron_perf.budgets import command as budgets
from nemotron_perf.evaluate import arguments as evaluate


def register(subparsers: Subparsers) -> None:
    evaluate.register(subparsers)
    bench = subparsers.add_parser("bench", help="measure a running server's throughput, latency and capacity")
    commands = bench.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def measurement(name: str, summary: str) -> ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.add_argument("manifest", metavar="MANIFEST", type=Path, nargs="?", help="default: the packaged clips")
        parser.add_argument("--clips", type=count, default=256, metavar="N", help="rows to use (default: %(default)s)")
        add_connection_arguments(parser, patient=False)
        parser.add_argument("--label", default="", help="kept with the result, such as the model and its precision")
        parser.add_argument(
            "-o", "--output", type=Path, default=Path(f"bench-{name}.json"), help="the result (default: %(default)s)"
        )
        parser.set_defaults(run=_measure, measurement=name)
        return parser

    offline = measurement("offline", "sweep concurrent offline requests with perf_analyzer")
    _add_http_url(offline)
    _add_load_arguments(offline, seconds=15)
    protocols = ["grpc", "http"]
    offline.add_argument(
        "--protocols", **spaced_list(one_of(protocols), "NAME"), default=protocols, help="default: grpc,http"
    )
    offline.add_argument("--concurrency", **spaced_list(count, "N"), help="default: the preset's")

    streaming = measurement("streaming", "sweep streams paced in real time with perf_analyzer")
    _add_load_arguments(streaming, seconds=15)
    _add_latencies(streaming, "every one that the server accepts")
    streaming.add_argument("--streams", **spaced_list(count, "N"), help="default: the preset's")

    capacity = measurement("capacity", "search for the most live streams that the server keeps up with")
    _add_load_arguments(capacity, seconds=120)
    _add_latencies(capacity, "the server's default")
    level = capacity.add_mutually_exclusive_group()
    level.add_argument("--streams", type=count, metavar="N", help="run this one level, without a search")
    level.add_argument("--guess", type=count, metavar="N", help="where the search starts (default: the preset's)")
    capacity.add_argument("--max-trials", type=count, default=10, metavar="N", help="default: %(default)s")
    capacity.add_argument("--processes", type=count, metavar="N", help="that send the load (default: by its rate)")
    capacity.add_argument(
        "--burst", type=count, default=0, metavar="N", help="also run with a burst of N concurrent offline requests"
    )

    interfaces = measurement("interfaces", "time the SDK, the command line, gRPC and HTTP, one request at a time")
    _add_http_url(interfaces)
    interfaces.add_argument(
        "--lengths", **spaced_list(_seconds, "SECONDS"), default=[1, 30, 3600], help="default: 1,30,3600"
    )
    interfaces.add_argument("--repeats", type=count, default=3, metavar="N", help="default: %(default)s")

    gateway = measurement("gateway", "time the same live streams directly and through a gateway that it starts")
    _add_latencies(gateway, "the server's default")
    gateway.add_argument("--streams", type=count, default=100, metavar="N", help="default: %(default)s")
    gateway.add_argument("--seconds", type=_seconds, default=15, help="of each stream (default: %(default)s)")
    gateway.add_argument("--packet-ms", type=count, default=80, metavar="MS", help="default: %(default)s")
    gateway.add_argument("--rounds", type=count, default=3, metavar="N", help="default: %(default)s")

    baselines.register(commands)
    budgets.register(commands)

    report = commands.add_parser("report", help="make one HTML page of results, with plots")
    report.add_argument("results", metavar="RESULT.json", type=Path, nargs="+")
    report.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: %(default)s")
    report.set_defaults(run=_report)


def _add_http_url(parser: ArgumentParser) -> None:
    parser.add_argument("--http-url", help="the server's HTTP address (default: port 8000 of the host in --url)")


def _add_load_arguments(parser: ArgumentParser, seconds: int) -> None:
    parser.add_argument("--preset", choices=PRESETS, help="levels of load (default: by this machine's GPU)")
    parser.add_argument("--seconds", type=_seconds, default=seconds, help="at each level (default: %(default)s)")


def _add_latencies(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--latency-ms", **spaced_list(count, "MS"), help=f"default: {default}")


def _seconds(text: str) -> float:
    if not 0.1 <= (seconds := number_or_nan(text)) < math.inf:
        raise ArgumentTypeError(f"must be a number of seconds, at least 0.1, not {text!r}")
    return seconds


def _measure(args: Namespace) -> None:
    from nemotron_perf.bench.measure import run

    run(args)


def _report(args: Namespace) -> None:
    with needing_extra("perf"):
        from nemotron_perf.bench.report import write_report
    write_report(args.results, args.output)
