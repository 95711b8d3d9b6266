import json
import random

import pytest

START = 1_767_225_600


@pytest.fixture
def periods(tmp_path):
    """Write an hour, and a busier one in which `cart` leaks ids into routes and keys."""
    rng, rows = random.Random(0), {"before": [], "after": []}
    for name, start, count in (("before", START, 3000), ("after", START + 3600, 9000)):
        for index in range(count):
            service = rng.choice(["cart", "search", "billing"])
            is_leak = name == "after" and service == "cart" and rng.random() < 0.2
            row = {
                "time": start + 3600 * index // count,
                "service": service,
                "user": f"u{rng.randrange(5000)}",
                "route": f"/orders/{rng.randrange(10**9)}?token=hunter2"
                if is_leak
                else f"/page/{rng.randrange(40)}",
            }
            rows[name].append(
                row | ({f"ctx_{rng.randrange(10**8, 10**9)}": 1} if is_leak and index % 3 == 0 else {})
            )
        (tmp_path / f"{name}.log").write_text("".join(f"{json.dumps(row)}\n" for row in rows[name]))
    return rows


@pytest.mark.parametrize("is_split_by_time", [False, True])
def test_the_growing_fields_come_first_with_their_cause(tmp_path, run_command, periods, is_split_by_time):
    text = (tmp_path / "before.log").read_text() + (tmp_path / "after.log").read_text()
    arguments = ("-", "--at", "2026-01-01T01:00Z") if is_split_by_time else ("before.log", "after.log")
    output = run_command("compare", *arguments, "--json", stdin=text).stdout
    records = {record["monitor"]: record for record in map(json.loads, output.splitlines())}
    assert list(records)[:2] == ["route", "keys"]
    for name in ("route", "keys"):
        assert [(c["field"], c["value"]) for c in records[name]["explanation"]][:1] == [("service", "cart")]
    before, after = ({row["user"] for row in rows} for rows in periods.values())
    user = records["user"]
    assert (user["shared"], user["new"], user["vanished"]) == tuple(
        map(len, (before & after, after - before, before - after))
    )
    assert (user["explanation"], "hunter2" in output) == ([], False)


def test_a_table_and_a_page(tmp_path, run_command, periods):
    output = run_command(
        "compare", "before.log", "after.log", "--field", "route", "--output", "page.html"
    ).stdout
    assert "/orders/<digits>" in output
    assert "/orders/&lt;digits&gt;" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"), [("before.log", "two inputs"), ("before.log --at 2027-01-01", "no event from")]
)
def test_a_wrong_call_names_its_cause(run_command, periods, arguments, cause):
    assert cause in run_command("compare", *arguments.split(), code=2).stderr
