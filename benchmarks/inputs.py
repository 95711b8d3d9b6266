"""The inputs of the speed benchmark. `python benchmarks/inputs.py DIRECTORY NAME` writes one.

A log is named SIZE.LAYOUT, after a key of SIZES and a table format or a key of LINE_TEMPLATES.
"""

import gzip
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl

from streamrare.simulate import Source

START_SECONDS = 1_767_225_600
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/"
SIZES = {  # events, seconds, possible clients
    "small": (2000, 600, 1000),
    "medium": (1_000_000, 300, 300_000),
    "large": (4_000_000, 240, 1_200_000),
    "blog": (216_000, 54_000 * 60, 30_000),
    "services": (2_000_000, 60, 100_000),
}
TIME_FORMATS = {
    "iso": "%FT%TZ",
    "clf": "%d/%b/%Y:%T %z",
    "bsd": "%b %e %T",
    "plain": "%F %T",
    "slash": "%Y/%m/%d %T",
}
ACCESS = '<client> - - [<clf>] "GET <path> HTTP/1.1" <status> 512 "-" "<agent>"'
JSON = (
    '{"time":"<iso>","client":"<client>","path":"<path>",'
    '"status":<status>,"service":<service>,"agent":"<agent>"}'
)
LINE_TEMPLATES = {
    "log": ACCESS,
    "gz": ACCESS,
    "jsonl": JSON,
    "wide": JSON[:-1] + "".join(f',"label_{index}":"value-<label_{index}>"' for index in range(14)) + "}",
    "logfmt": 'time=<iso> level=info client=<client> path=<path> status=<status> agent="<agent>"',
    "syslog": "<bsd> gateway sshd[<service>]: <login> from <client> port 50<status> ssh2",
    "relayed": "<bsd> web-1 nginx: " + ACCESS,
    "cri": "<iso> stdout F " + JSON,
    "alb": "https <iso> app/shop/50dc <client>:50<status> 10.0.0.1:80 0.001 0.020 "
    "0.000 <status> <status> 311 512 "
    '"GET https://example.com:443<path> HTTP/1.1" "<agent>" - - '
    'arn:aws:targetgroup/web "Root=1-67aa" "example.com" "-"',
    "error": "<slash> [error] 41#41: *<service> access forbidden by rule, client: "
    "<client>, server: example.com, "
    'request: "GET <path> HTTP/1.1", host: "example.com"',
    "w3c": "<plain> <client> GET <path> <status>",
    "app": "<plain>,123 INFO [worker-<service>] <login> from <client> for <path>",
    "cloudtrail": JSON + ",",
    "otlp": '{"timeUnixNano":"<nanoseconds>","body":{"stringValue":"<path>"},'
    '"attributes":[{"key":"client","value":{"stringValue":"<client>"}}]},',
}
HEADERS = {
    "w3c": "#Fields: date time c-ip cs-method cs-uri-stem sc-status\n",
    "cloudtrail": '{"Records":[',
    "otlp": '{"resourceLogs":[{"scopeLogs":[{"logRecords":[',
}
FOOTERS = {"cloudtrail": "]}\n", "otlp": "]}]}]}\n"}
generator = np.random.default_rng(0)


def generate_requests(size: str) -> pl.DataFrame:
    event_count, seconds, client_count = SIZES[size]
    source = Source.zipf(client_count, 0.8)
    clients = (
        source.bursts(event_count, generator, 6, 2) if size == "blog" else source.draw(event_count, generator)
    )
    address = pl.col("client") * 2654435761 % 2**32
    return pl.DataFrame(
        {
            "time": START_SECONDS + np.sort(generator.integers(0, seconds, event_count)),
            "client": clients,
            "path": Source.zipf(200_000).draw(event_count, generator),
            "status": generator.choice([200, 200, 200, 304, 404, 500], event_count),
            "service": generator.integers(0, 1000, event_count),
        }
    ).with_columns(
        time=pl.from_epoch("time").dt.replace_time_zone("UTC"),
        client=pl.concat_str([address // 256**octet % 256 for octet in range(4)], separator="."),
        path=pl.format("/catalogue/products/{}/details", "path"),
        agent=pl.format(AGENT + "{}.0 Safari/537.36", pl.col("client") % 140),
    )


def build_placeholder(name: str) -> pl.Expr:
    if name in TIME_FORMATS:
        return pl.col("time").dt.strftime(TIME_FORMATS[name])
    if name.startswith("label_"):
        index = int(name.removeprefix("label_"))
        return pl.int_range(pl.len()).hash(index) % (3 + 2**index)
    if name == "login":
        user = pl.format("user{}", pl.col("path").hash() % 100_000)
        return (
            pl.when(pl.col("status") == 200)
            .then("Invalid user " + user)
            .otherwise("Accepted publickey for " + user)
        )
    return pl.col("time").dt.epoch("ns") if name == "nanoseconds" else pl.col(name)


def write_requests(path: Path) -> None:
    rows, layout = generate_requests(path.stem), path.suffix[1:]
    if layout == "parquet":
        rows.write_parquet(path)
    elif layout == "csv":
        rows.write_csv(path, datetime_format=TIME_FORMATS["iso"])
    else:
        parts = re.split(r"<(\w+)>", LINE_TEMPLATES[layout])
        line = pl.concat_str(
            build_placeholder(part) if index % 2 else pl.lit(part) for index, part in enumerate(parts)
        )
        text = rows.select(line).write_csv(include_header=False, quote_style="never")
        if layout in FOOTERS:
            text = text.replace("\n", "").removesuffix(",") + FOOTERS[layout]
        data = (HEADERS.get(layout, "") + text).encode()
        path.write_bytes(gzip.compress(data, 6) if layout == "gz" else data)


def write_input(path: Path) -> None:
    match path.stem.split("-"):
        case ["strings" | "integers" as kind, alphabet_size]:
            alphabet = pl.Series(generator.integers(0, 2**40, int(alphabet_size)))
            ids = alphabet[generator.integers(0, len(alphabet), 8_000_000)]
            column = "user-" + ids.cast(str) if kind == "strings" else ids
            column.alias("client").to_frame().write_ipc(path, compat_level=pl.CompatLevel.oldest())
        case ["labelled", percent]:
            x, y = (
                pl.Series(generator.integers(0, count, 10_000_000)).cast(str) for count in (1_000_000, 100)
            )
            label = pl.when(pl.Series(generator.random(len(x)) < int(percent) / 100)).then("code-" + y)
            pl.select(x="/item/" + x, y=label).write_ipc(path, compat_level=pl.CompatLevel.oldest())
        case ["twenty", "million"]:
            ids = generator.integers(1, 20_000_001, 40_000_000) * (generator.random(40_000_000) > 0.2)
            pl.DataFrame({"client": ids}).write_parquet(path)
        case _:
            write_requests(path)


if __name__ == "__main__":
    write_input(Path(sys.argv[1], sys.argv[2]))
