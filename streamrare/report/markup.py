"""Self-contained HTML pages from template strings, in which every interpolated value is escaped."""

import html
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from string.templatelib import Template

from streamrare.atomic_file import write_atomically
from streamrare.errors import InputError
from streamrare.escaping import escape_controls, shorten_text
from streamrare.sinks import files


class Markup(str):
    """Text that is already HTML."""


def render_html(template: Template) -> Markup:
    """Return `template` with each value escaped, unless it is `Markup`."""
    parts = []
    for part in template:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part.value, Markup):
            parts.append(part.value)
        else:
            parts.append(html.escape(escape_controls(format(part.value, part.format_spec))))
    return Markup("".join(parts))


def join_markup(parts: Iterable[Markup]) -> Markup:
    """Concatenate `parts`, one per line."""
    return Markup("\n".join(parts))


def render_sentences(text: str) -> Markup:
    """Escape `text`, and set its spans in backticks as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", render_html(t"{text}")))


def render_examples(values: Sequence[str]) -> Markup:
    """Return a line that lists `values`, or nothing if there are none."""
    codes = join_markup(render_html(t"<code>{shorten_text(value, 80)}</code>") for value in values)
    return render_html(t'<div class="quiet">For example: {codes}</div>') if values else Markup()


def render_table(
    title: str, note: str, style: str, headings: Iterable[str], rows: Iterable[Markup]
) -> Markup:
    """Return a section with a table of the CSS class `style`."""
    head = join_markup(render_html(t"<th>{heading}</th>") for heading in headings)
    return render_html(t"""<section id="{title.lower()}"><h2>{title}</h2><p class="quiet">{note}</p>
<div class="scroll"><table class="{style}"><tr>{head}</tr>{join_markup(rows)}</table></div></section>""")


def check_page_path(path: Path) -> None:
    """Raise `InputError` unless `path` can name a page. The suffix protects series and logs from a typo."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: end {path} in .html")
    files.require_parent_directory(path)


def write_page(path: Path, title: str, body: Markup) -> None:
    """Replace `path` with a page that loads nothing and runs no script."""
    style = Markup(resources.read_text("streamrare.report", "report.css"))
    page = render_html(t"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title} · streamrare</title><style>{style}</style></head>
<body><main><h1>{title}</h1>
{body}
</main></body></html>
""")
    with files.translate_write_errors(path), write_atomically(path, mode=files.SERIES_MODE) as file:
        file.write(page.encode())
