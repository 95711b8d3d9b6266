"""The built-in log formats, in the syntax of nginx's `log_format`.

A format is a list of parts. A part is a string, a list of parts, or a tuple of alternatives that are tried in
order. An empty last alternative makes the tuple optional.
"""

from streamrare.formats.format_strings import Variable
from streamrare.formats.kernels.field_scanner import ADDRESS, CLIENT, NUMBER, TIME

type Part = str | list[Part] | tuple[Part, ...]

PADDING = "$padding"
"""A part that matches any number of spaces."""
PAIRS = "\0pairs"
"""The capture of the rest of the line, which may hold key=value pairs."""

VARIABLES = {
    "clients": Variable("client", CLIENT, has_spaces=True),
    "forwarded_client": Variable("client", ADDRESS),
    "user": Variable("user"),
    "time": Variable("time", TIME, has_spaces=True),
    "text": Variable(None, has_spaces=True),
    "number": Variable(None, NUMBER),
    "message": Variable("message", has_spaces=True),
    "pairs": Variable(PAIRS, has_spaces=True),
    **{name: Variable(name, NUMBER) for name in ("pid", "connection", "duration", "bytes_received")},
}


def _build_optional_chain(*parts: Part) -> Part:
    """Return a part that matches as many of `parts` as the line has, from the first on."""
    return ([parts[0], _build_optional_chain(*parts[1:])] if parts[1:] else parts[0], "")


_INGRESS_NGINX_TAIL = (
    " $request_length $request_time [$upstream_name] [$_] $upstream_addr $upstream_response_length "
    "$upstream_response_time $upstream_status $request_id"
)
_REFERRER: Part = ([" ", PADDING, '"$http_referer"'], ' $text "$http_referer"')
# The usual layout is the first alternative of each part, in as few instructions as possible.
_ACCESS: Part = [
    (
        '$remote_addr - - [$time] "',
        [
            (
                "$clients - $remote_user [$time]",
                "$remote_addr $_ $user [$time]",
                "$clients [$time]",
                '"$remote_addr" $_ "$user" "[$time]"',
                "[$time] $remote_addr",
            ),
            ([" ", PADDING, '"'], ' $host "', ' - $text "'),
        ],
    ),
    _build_optional_chain(
        (
            '$request" $status $body_bytes_sent',
            '$request" "$status" "$body_bytes_sent"',
            '$host" "$request" $status $body_bytes_sent',
            ['$request"', PADDING, ("$status", ""), PADDING, ("$body_bytes_sent", "")],
        ),
        [
            (
                [
                    (
                        ' "$http_referer" "$http_user_agent"',
                        [_REFERRER, " ", PADDING, '"$http_user_agent"'],
                    ),
                    (' "$http_x_forwarded_for"', _INGRESS_NGINX_TAIL, ""),
                ],
                _REFERRER,
                "",
            ),
            ("$pairs", ""),
        ],
    ),
]
ACCESS_FIELDS = (
    *("client", "user", "time", "method", "path", "url", "protocol", "status", "bytes"),
    *("referrer", "agent", "forwarded_for"),
)
"""The fields of the usual access log. Only a variation has the other variables of its format."""

_AWS_BALANCER: Part = [
    "$time_iso8601 $balancer $remote_addr:$remote_port $target $request_time $target_time $response_time "
    '$status $target_status $bytes_received $body_bytes_sent "$request"',
    (' "$http_user_agent" $ssl_cipher $ssl_protocol', ""),
]
_ENVOY_MIDDLE = (
    '$bytes_received $body_bytes_sent $duration $upstream_time "{}" "$http_user_agent" "$request_id" "$host" '
    '"$upstream_addr"'
)

FORMAT_TABLE: dict[str, Part] = {
    "alb": [
        "$type ",
        _AWS_BALANCER,
        _build_optional_chain(
            ' $target_group "$trace_id"',
            ' "$host" "$certificate"',
            ' $rule_priority $_ "$actions" "$redirect_url"',
            ' "$error_reason"',
        ),
    ],
    "elb": _AWS_BALANCER,
    "s3": [
        "$bucket_owner $bucket [$time] $remote_addr $user $request_id $operation $key ",
        ('"$request"', "-"),
        " $status $error_code $body_bytes_sent $object_size $duration $turnaround_time ",
        _build_optional_chain(
            [('"$http_referer" ', "- "), ('"$http_user_agent"', "-")],
            " $version_id $host_id $signature_version $ssl_cipher $authentication $host $ssl_protocol",
        ),
    ],
    "haproxy": [
        "$remote_addr:$remote_port [$time] ",
        (
            [
                "$frontend $backend/$server $timers $status $body_bytes_sent $_ $_ $termination_state $_ $_ ",
                ("{$request_headers} {$response_headers} ", "{$request_headers} ", ""),
                ('"$request"', ""),
            ],
            "$frontend $backend/$server $timers $body_bytes_sent $termination_state $number/$_",
            "$frontend/$_: $message",
        ),
    ],
    "istio": [
        '[$time] "$request" $status $response_flags ',
        ('$response_details $_ "$failure_reason" ', '"$_" "$failure_reason" ', '"$failure_reason" '),
        _ENVOY_MIDDLE.format("$http_x_forwarded_for"),
        " $cluster $_ $server_addr $remote_addr",
        (" $server_name $route", ""),
    ],
    "envoy": '[$time] "$request" $status $response_flags ' + _ENVOY_MIDDLE.format("$forwarded_client"),
    "squid": [
        "$msec ",
        PADDING,
        "$duration $remote_addr $result/$status $body_bytes_sent $request_method $request_uri $user ",
        "$hierarchy/$peer $content_type",
    ],
    "nginx-error": [
        "$time [$level] $pid#$number: ",
        ("*$connection ", ""),
        (
            [
                "$message, client: $remote_addr, server: ",
                ("$server_name, ", "$server_name"),
                ('request: "$request"', ""),
                (', subrequest: "$_"', ""),
                (', upstream: "$upstream"', ""),
                (', host: "$host"', ""),
                (', referrer: "$http_referer"', ""),
            ],
            "$message",
        ),
    ],
    "nginx-proxy-manager": [
        "[$time] ",
        ("$cache_status $upstream_status $status - ", "$status - "),
        '$request_method $scheme $host "$request_uri" [Client $remote_addr] [Length '
        "$body_bytes_sent] [Gzip $_] ",
        ("[Sent-to $server] ", ""),
        '"$http_user_agent" "$http_referer"',
    ],
    "access": _ACCESS,
}
"""By name. Of two formats that match as many lines, detection takes the earlier."""

ABSOLUTE_URL_FORMATS = ("alb", "elb", "squid")
"""Their URLs start with `scheme://host`, which is no part of `path`."""
