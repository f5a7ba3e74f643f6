"""Runs one `bench` measurement: prints its tables, and writes them as JSON with what they were measured on."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from nemotron_client.audio import Samples
from nemotron_client.cli.connection_arguments import chosen_headers, chosen_tls
from nemotron_client.cli.root import needing_extra
from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_export.progress import say
from nemotron_perf.bench import environment
from nemotron_perf.bench.analyzer import analyzer_version
from nemotron_perf.bench.audio import read_clips
from nemotron_perf.bench.interfaces import time_interfaces
from nemotron_perf.bench.presets import PRESETS, preset_for
from nemotron_perf.bench.results import Row, brief_table, flatten
from nemotron_perf.bench.sweeps import offline_sweep, streaming_sweep
from nemotron_perf.load.capacity import find_capacity
from nemotron_perf.load.endpoint import operating_point, operating_points
from nemotron_perf.load.paced import PacedLoad
from nemotron_perf.load.target import Target

Tables = dict[str, list[Row]]

_NOT_SETTINGS = ("run", "measurement", "label", "output", "header")  # a header may be a secret


def run(args: Namespace) -> None:
    target = Target(args.url, args.prefix, chosen_tls(args), chosen_headers(args))
    clips = read_clips(args.manifest, args.clips)
    hardware, versions = environment.hardware(), environment.versions()
    if args.measurement in ("offline", "streaming"):
        versions["perf_analyzer"] = analyzer_version()
    if "preset" in args and not args.preset:
        args.preset = preset_for(next((gpu["compute_cap"] for gpu in hardware["gpus"]), None))
    if "http_url" in args:
        args.http_url = target.http_address(args.http_url)
    result = {
        "measurement": args.measurement,
        "label": args.label,
        "checkpoint": environment.checkpoint(target, offline=args.measurement in ("offline", "interfaces")),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": hardware,
        "versions": versions,
        "server": environment.server_description(target),
        "audio": {"clips": len(clips), "seconds": sum(map(len, clips)) / SAMPLE_RATE},
        "settings": {k: v for k, v in vars(args).items() if k not in _NOT_SETTINGS},
    }
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        measured = _MEASUREMENTS[args.measurement](args, target, clips, Path(scratch))
    tables = {name: rows for name, rows in measured.items() if rows}
    print("\n\n".join(brief_table(name, rows) for name, rows in tables.items()), flush=True)
    args.output.write_text(json.dumps(result | {"tables": tables}, indent=1, default=str) + "\n")
    say(f"Wrote {args.output}")
    if all("error" in row for rows in tables.values() for row in rows):
        raise AsrError("no level could be measured")


def _offline(args: Namespace, target: Target, clips: Sequence[Samples], scratch: Path) -> Tables:
    urls = {protocol: args.url if protocol == "grpc" else args.http_url for protocol in args.protocols}
    levels = sorted(args.concurrency or PRESETS[args.preset].concurrency)
    return {"offline": _with_progress(offline_sweep(target, urls, clips, levels, args.seconds, scratch))}


def _streaming(args: Namespace, target: Target, clips: Sequence[Samples], scratch: Path) -> Tables:
    asked = [operating_point(target, latency_ms) for latency_ms in args.latency_ms or ()]
    rows = []
    for point in asked or operating_points(target):
        levels = sorted(args.streams or PRESETS[args.preset].streams(point.step_ms))
        rows += _with_progress(streaming_sweep(target, clips, point, levels, args.seconds, scratch))
    return {"streaming": rows}


def _capacity(args: Namespace, target: Target, clips: Sequence[Samples], scratch: Path) -> Tables:
    tables: Tables = {"trials": [], "burst": [], "capacity": []}
    # A wrong latency fails now, not after the searches before it.
    for point in [operating_point(target, latency_ms) for latency_ms in args.latency_ms or [None]]:
        load = PacedLoad(target, clips, point.latency_ms, args.processes)
        if streams := args.streams:
            trials = [load.run(streams, args.seconds)]
        else:
            found = find_capacity(
                target,
                clips,
                point.latency_ms,
                seconds=args.seconds,
                guess=args.guess or PRESETS[args.preset].streams(point.step_ms)[-2],
                max_trials=args.max_trials,
                processes=args.processes,
            )
            streams, trials = found.streams, found.trials
            capacity = streams if found.limit == "too slow" else f"at least {streams}"
            row = {"latency_ms": point.latency_ms, "capacity": capacity, "failed_at": found.failed_at}
            tables["capacity"].append(flatten(row | {"limit": found.limit}))
        tables["trials"] += [flatten(asdict(trial)) for trial in sorted(trials, key=lambda trial: trial.streams)]
        if args.burst and streams:
            tables["burst"].append(flatten(asdict(load.run(streams, args.seconds, burst=args.burst))))
    return tables


def _interfaces(args: Namespace, target: Target, clips: Sequence[Samples], scratch: Path) -> Tables:
    rows = time_interfaces(target, args.http_url, clips, args.lengths, args.repeats, scratch)
    return {"interfaces": _with_progress(rows)}


def _gateway(args: Namespace, target: Target, clips: Sequence[Samples], scratch: Path) -> Tables:
    with needing_extra("gateway"):
        from nemotron_perf.bench.gateway import gateway_overhead
    rows = []
    for point in [operating_point(target, latency_ms) for latency_ms in args.latency_ms or [None]]:
        rows += gateway_overhead(target, clips, point, args.packet_ms, args.streams, args.seconds, args.rounds, scratch)
    return {"gateway": rows}


def _with_progress(rows: Iterable[Row]) -> list[Row]:
    done = []
    for row in rows:
        say("Measured " + ", ".join(f"{name} {value}" for name, value in row.items() if type(value) in (int, str)))
        done.append(row)
    return done


_MEASUREMENTS = {
    "offline": _offline,
    "streaming": _streaming,
    "capacity": _capacity,
    "interfaces": _interfaces,
    "gateway": _gateway,
}
