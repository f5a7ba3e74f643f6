"""Every command takes a list with commas."""

import pytest

from nemotron_client.cli.root import build_parser

PARSER = build_parser()


@pytest.mark.parametrize(
    ("command", "name", "expected"),
    [
        ("bench offline --concurrency 1,8", "concurrency", [1, 8]),
        ("bench offline --protocols http,grpc", "protocols", ["http", "grpc"]),
        ("bench streaming --streams 8,16", "streams", [8, 16]),
        ("bench streaming --streams 8 16", "streams", [8, 16]),
        ("bench capacity --latency-ms 1120, 560", None, "whole number"),
        ("bench capacity --latency-ms 1120,560", "latency_ms", [1120, 560]),
        ("bench interfaces --lengths 0.5,30", "lengths", [0.5, 30]),
        ("bench offline --protocols grpc,ftp", None, "must be among grpc, http, not 'ftp'"),
        ("evaluate --latency-ms offline,560 --latency-ms 160 set.jsonl", "latency_ms", ["offline", 560, 160]),
        ("export --languages de,ja-JP MODEL -o repository", "languages", ["de", "ja-JP"]),
        ("export --modes offline,streaming --modes offline MODEL -o repository", "modes", ["offline"]),
        ("gateway --allow-origin https://a.test,https://b.test", "allow_origin", ["https://a.test", "https://b.test"]),
        ("probe --modes streaming,offline", "modes", ["streaming", "offline"]),
        ("probe --modes live", None, "must be among offline, streaming, not 'live'"),
    ],
)
def test_a_list(capsys, command, name, expected):
    if name:
        assert getattr(PARSER.parse_args(command.split()), name) == expected
        return
    with pytest.raises(SystemExit):
        PARSER.parse_args(command.split())
    assert expected in capsys.readouterr().err
