"""promtool holds the rules and the dashboard against a real scrape."""

import json
import re
import subprocess
import urllib.request
from pathlib import Path

from harness.environment import PROJECT, ringmill_binary
from interop.broker import Topic
from interop.cluster import needs_ringmill
from interop.programs import BOOTSTRAP, HOST

pytestmark = needs_ringmill
RULES, DASHBOARD = PROJECT / "monitoring/rules.yml", PROJECT / "monitoring/dashboard.json"


def promtool(*arguments: str | Path, text: str | None = None) -> None:
    subprocess.run(["promtool", *map(str, arguments)], input=text, text=True, check=True)


def test_the_rules_and_the_dashboard_fit_a_scrape(tmp_path: Path) -> None:
    topic = Topic(1)
    topic.write("abcde")
    consume = [ringmill_binary(), "consume", topic.name, "-b", BOOTSTRAP, "-g", topic.name, "-n", "2"]
    assert subprocess.check_output(consume) == b"a\nb\n"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    scrape = opener.open(f"http://{HOST}:19644/metrics").read().decode()
    promtool("check", "metrics", text=scrape)
    promtool("check", "rules", RULES)

    served = set(re.findall(r"^(?:# TYPE )?(ringmill_\w+)", scrape, re.MULTILINE))
    assert set(re.findall(r"ringmill_\w+", RULES.read_text() + DASHBOARD.read_text())) <= served
    queries = [target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    as_rules = [{"record": f"q{at}", "expr": it.replace("$__rate_interval", "1m")} for at, it in enumerate(queries)]
    (panels := tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": as_rules}]}))
    promtool("check", "rules", panels)

    # The scrape stands still for an hour, so the group is stalled.
    samples = [line.rpartition(" ") for line in scrape.splitlines() if topic.name in line]
    series = [{"series": name, "values": f"{value}+0x60"} for name, _, value in samples]
    labels = f'group="{topic.name}",topic="{topic.name}"'
    expected = {
        "ringmill:group_lag": {"labels": f'ringmill:group_lag{{{labels},partition="0"}}', "value": 3},
        'count by (alertname) (ALERTS{alertstate="firing"})': {
            "labels": '{alertname="RingmillGroupStalled"}',
            "value": 1,
        },
    }
    checks = [{"expr": query, "eval_time": "40m", "exp_samples": [it]} for query, it in expected.items()]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tests := tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", tests)
