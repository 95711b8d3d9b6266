import pytest

from streamrare.errors import InputError
from streamrare.formats.batch import RowStatus
from streamrare.formats.delimited import MAX_ROW_LINES, scan_table
from streamrare.formats.header import detect_header
from streamrare.formats.lines import split_lines

CLEAN = "id,user,n\n1,007,5\n2,7,6\n3,bo,7\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "stated separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Users, by day\n\n" + CLEAN,
    "padded title": "Users,,\n,,\n" + CLEAN,
    "title naming the field": "user,all of them\nExported,2024-01-01\n" + CLEAN,
    "comments": "# made by a, b, c\n" + CLEAN + "# the end\n",
    "empty rows": CLEAN.replace("\n", "\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("user", " USER"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": "," + CLEAN.replace("\n", "\n0,").removesuffix("0,"),
    "header again": CLEAN.replace("3,bo", "id,user,n\n3,bo"),
}


@pytest.mark.parametrize("options", [{"format": "csv"}, {"name": "a.CSV"}, {}], ids=str)
@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_every_way_of_saving_gives_the_same_values(decode, text, options):
    assert decode(text, "user", **options).rows == [b"007", b"7", b"bo"]


def test_quoted_cells_are_unescaped(decode):
    text = 'a,b\r\n"x, ""y""",1\r\n"two\r\n\r\nlines",2\r\n5" disk,3\r\n"",4\r\n'
    assert decode(text, "a", format="csv").rows == [b'x, "y"', b"two\n\nlines", b'5" disk', RowStatus.MISSING]


@pytest.mark.parametrize("later", ["c", '"c"'])
def test_a_stray_quote_affects_only_its_row(decode, caplog, later):
    assert decode(f'n,k\n1,"a\n2,b\n3,{later}\n', "k", format="csv").rows == [RowStatus.MALFORMED, b"b", b"c"]
    assert "stray quote" in caplog.text


def test_two_stray_quotes_do_not_merge_rows_silently(decode, caplog):
    text = 'n,k\n1,"a\n2,b\n3,c"\n4,d\n'
    assert decode(text.replace(",", "\t"), "k").rows == [b'"a', b"b", b'c"', b"d"]
    assert decode(text, "n", format="csv").rows == [b"1", b"4"]
    assert "look like rows" in caplog.text


def test_an_open_quote_buffers_at_most_max_row_lines(decode_once):
    result = decode_once(
        'n,k\n1,"a\n' + "2,b\n" * MAX_ROW_LINES + '3,c"\n', "n", format="csv", lines_per_chunk=999
    )
    assert result.rows == [RowStatus.MALFORMED, *[b"2"] * MAX_ROW_LINES, b"3"]


def test_a_ragged_row_is_malformed(decode, caplog):
    assert decode(CLEAN + "4,a,b,c\n(4 rows)\n", "id").rows == [b"1", b"2", b"3", *[RowStatus.MALFORMED] * 2]
    assert "more or fewer cells" in caplog.text


def test_a_single_column_needs_no_field(decode):
    assert decode('user\nann\n"b, c"\nd;e\n', name="a.csv").rows == [b"ann", b"b, c", b"d;e"]


def test_a_value_is_not_taken_for_the_header(decode):
    with pytest.raises(InputError, match="no field bo: its fields are id, user, n"):
        decode(CLEAN + "4,x,8\n", "bo", format="csv")


def test_a_repeated_column_name_is_refused(decode):
    with pytest.raises(InputError, match="2 columns named a"):
        decode("a,b,a\n" + "1,2,3\n" * 5, "a", format="csv")


def test_a_zeek_log_is_read_by_its_directives(decode):
    text = "#separator \\x09\n#fields\tts\tid.host\n#types\ttime\taddr\n"
    text += "1320279554.5\ta\n1320279555.0\t-\n#close\tx\n"
    result = decode(text, "id.host", timed=True)
    assert (result.rows, result.times) == ([b"a", RowStatus.MISSING], [1320279554500, 1320279555000])


def scan_in_chunks(text, name, chunk_size):
    texts = text.encode().splitlines()
    match = detect_header(texts, "csv", [name])
    assert match.is_certain
    layout, unfinished_row, values = match.layout, b"", []
    for start in range(0, len(texts), chunk_size):
        lines = split_lines(unfinished_row + b"\n".join([*texts[start : start + chunk_size], b""]))
        scan = scan_table(lines, [name], layout, start, is_last=False)
        layout, unfinished_row = scan.layout, scan.unfinished_row
        assert not scan.warnings
        values += [
            value
            for value, status in zip(scan.columns[name].to_pylist(), lines.statuses, strict=True)
            if not status
        ]
    return values


@pytest.mark.parametrize("chunk_size", [1, 100])
@pytest.mark.parametrize(("name_separator", "separator"), [(" ", " "), (" ", "\t"), (",", ",")])
def test_a_w3c_log_follows_its_fields_directives(chunk_size, name_separator, separator):
    rows = [
        ["#Software: a server"],
        ["#Fields: date", "c-ip", "cs(User-Agent)"],
        ["2024-01-01", "10.0.0.1", '"a ""b"""'],
        ["2024-01-01", "-", '"unclosed'],
        ["#Fields: cs(User-Agent)", "date"],
        ["c", "2024-01-01"],
    ]
    text = "\n".join((name_separator if row[0][0] == "#" else separator).join(row) for row in rows)
    assert scan_in_chunks(text, "cs(User-Agent)", chunk_size) == [b'a "b"', b'"unclosed', b"c"]
    assert scan_in_chunks(text, "c-ip", chunk_size) == [b"10.0.0.1", None, None]


@pytest.mark.parametrize("newer_columns", ["", ',"client backend",,0'])
def test_a_postgresql_csvlog_needs_no_header(newer_columns):
    row = '2024-01-01 10:00:00.123 UTC,"ann","shop",7,"[local]",6592a1f0.7,1,"idle",'
    row += "2024-01-01 10:00:00 UTC,3/1,0,"
    row += f'LOG,00000,"statement: select\n1",,,,,,,,,"psql"{newer_columns}\n'
    assert scan_in_chunks(row * 2, "user_name", 1) == [b"ann"] * 2
    assert scan_in_chunks(row, "message", 1) == [b"statement: select\n1"]
    assert scan_in_chunks(row, "application_name", 9) == [b"psql"]
    header = ",".join(f"column_{index}" for index in range(row.count(",") + 1))
    assert detect_header(f"{header}\n{row}".encode().splitlines(), "csv", []).layout.fields[0] == "column_0"


def test_decimal_commas_do_not_decide_the_separator():
    layout = detect_header([b"Timestamp;user", b"46309,40355324;ann", b"46309,5;bo"], "csv", []).layout
    assert (layout.separator, layout.fields) == (";", ["Timestamp", "user"])
