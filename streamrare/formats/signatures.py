"""Regular expressions for the beginnings of lines, by which envelopes are detected.

They are stricter than the scanners, which then read every line that they can.
"""

from streamrare.formats.dates import ZONE_ABBREVIATIONS
from streamrare.formats.kernels.application import LEVEL_NAMES

_IPV4 = r"\d+\.\d+\.\d+\.\d+"
_LEVEL = rf"(?i:{LEVEL_NAMES.replace(' ', '|')})\b"
_MONTH = r"[^\s\d\[\]:=\"]{3,12}"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    rf"\d\d?[-/. ](?:\d\d?|{_MONTH})[-/. ]\d{{2,4}}",
    rf"{_MONTH} +\d\d?,?(?: \d{{4}})?",
    rf"\d\d?(?:\. {_MONTH}|{_MONTH} +\d\d?)",
    r"\d{8}|\d\d[-/.]\d\d",
)
_ZONE_NAME = "|".join(ZONE_ABBREVIATIONS).upper()
_SUFFIXES = rf"(?:Z|[-+][\d:]{{2,5}}| [-+]\d\d:?\d*| (?:{_ZONE_NAME}|[AP]M|[12]\d{{3}}(?!:\S))\b)*+"
_TIME_OF_DAY = rf"\d\d?:\d\d?:\d\d?(?:[.,:]\d+)?+{_SUFFIXES}"
_EPOCH = r"1\d{9}(?:\d{3}|\.\d+)?"
_TIMESTAMP = rf"(?>(?:[A-Za-z]{{2,9}}[.,]? )?(?:{'|'.join(_DATES)})[T :_,-]{{1,2}}{_TIME_OF_DAY})"
TIMESTAMP = rf"\[?(?:{_TIMESTAMP}|{_EPOCH})\]? "

_HOST_AND_TAG = rf"\w[\w.:-]* (?!{_LEVEL})[\w/(][^\s=]*?:(?: |$)|(?:\w[\w.:-]* )?[\w/][\w./-]*\[[\w.]+\]:"
SYSLOG = (
    r"<\d+>1 \S+ |1 \d{4}-\S+ \S+ \S+ \S+ "  # RFC 5424
    rf"|(?:<\d+>)?(?:[A-Z][a-z]{{2}} +\d\d? (?:\d{{4}} )?\d\d:\d\d:\d\d\S* (?!{_LEVEL} )\w"  # RFC 3164
    rf"|\d{{4}}-\d\d-\d\dT\S+ (?!{_LEVEL})\w\S* (?!{_LEVEL})[A-Za-z][^\s:]* (?:\d+|-) \S+ (?:- |\[\S+ \S+=)"
    rf"|\d{{4}}-\d\d-\d\dT\S+ (?!{_LEVEL})\w[\w.-]* [a-z][\w./-]*:[A-Za-z]"  # no space after the tag
    rf"|(?:{_TIMESTAMP}|{_EPOCH}) (?!{_LEVEL})(?:{_HOST_AND_TAG}))"
)
_BEFORE_TIME = rf"[A-Z], |\d+:[A-Z] |\[?{_LEVEL} *\]?[ :|-]*(?:\[[^\]]*\] )?"
_AFTER_TIME = rf"[\]:]?[ \t]|\]|, |:(?=[^\d\s]|{_IPV4})| ?\|"
APPLICATION = (
    rf"[IWEF](?:\d{{4}}){{1,2}} {_TIME_OF_DAY} +\d+ \S+\] "  # klog
    rf"|(?:{_BEFORE_TIME})?\[?{_TIMESTAMP}(?:{_AFTER_TIME})\s*\S"
    # Other data can begin with these too, so a level must follow.
    rf"|\[?(?>{_TIME_OF_DAY}|{_EPOCH}|\d{{6}} \d{{6}})(?=.{{1,60}}?\b{_LEVEL}[\]: \t|])\]?\s"
)

DOCKER = r'\{(?=.*"log": ?")(?=.*"stream": ?"std(out|err)")(?=.*"time": ?")'
DOCKER += r'(?!.*"(kubernetes|logtag|_p)":)'  # a log shipper's record, whose other keys are fields
CRI = r"\d{4}-\S+ std(out|err) [PF]\b"
COMPOSE = r"\w[\w.@-]* +\|"
COMPOSE_WITH_TIME = COMPOSE + r" \d{4}-\S{14}\.\d{9}Z( |$)"
NUMBERED_CONTAINER = r"\S+[-_]\d+  +\| "

_LOG_NAME = r"\.(?:log|txt|jsonl?|out|err|gz)|_log|syslog|messages|secure"
_FILE = rf"(?:\.{{0,2}}/[^\s:]+|[\w./@+-]*(?:{_LOG_NAME})[\w.-]*)"
GREP = rf'{_FILE}:(?!\d+ )|[A-Za-z][\w./-]*:(?=\{{"|{_IPV4} )'
GREP_WITH_NUMBER = _FILE + r":(?!2\d{3}:[\da-f]+:)\d+:"

LINE_NUMBER = rf'\d+:(?=\{{"|{_IPV4} )'
PYTHON_LOGGER = r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL):[\w.]+:"

KUBECTL = r"\[pod/[^\s/]+/[^\s\]]+\] "
_NAME = r"[a-z\d][a-z\d-]*"
STERN = rf"[a-z][a-z\d.]*(?:-[a-z\d]+)+ {_NAME} "
STERN_WITH_NAMESPACE = f"{_NAME} {STERN}"

WORD = rf"(?!(?:\[|\w+\.)?{_LEVEL}(?!\.)|{_IPV4}|[\da-f:]*::|(?:[\da-f]+:){{7}})[^\s\"{{=]+ +"
"""Any word but a level, or an address, which would be an access log's client."""
AFTER_WORDS = r"(?=\{|.{0,200}\d:\d\d:\d\d)"
