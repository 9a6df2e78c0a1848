"""The alert rules that gridgate ships, as Prometheus's own `promtool` reads them."""

import json
import subprocess

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from gateway.cli import main
from gateway.server.health import Kind
from tests.lab.needs import need_programs
from tests.lab.rest import Rest

FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'


@pytest.fixture
def promtool(tmp_path):
    need_programs("promtool")
    (tmp_path / "alerts.yml").write_text(CliRunner().invoke(main, ["admin", "alerts"]).stdout)

    def run(*arguments):
        result = subprocess.run(["promtool", *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_each_fault_fires_its_own_alert_and_a_healthy_gateway_fires_none(promtool, local_gateway, tmp_path):
    promtool("check", "rules", "--lint-fatal", "alerts.yml")
    with Rest(local_gateway) as rest:
        families = text_string_to_metric_families(rest.get("/metrics").body.decode())
    healthy = {("up", None): "1x90"}
    for sample in (sample for family in families for sample in family.samples):
        if set(sample.labels) <= {"kind"}:
            healthy[sample.name, sample.labels.get("kind")] = f"{sample.value:f}x90"

    def case(name, kind, values, alert, at="80m"):
        assert (name, kind) in healthy
        series = [
            {"series": f'{metric}{{job="gridgate",kind="{label or ""}"}}', "values": each}
            for (metric, label), each in (healthy | {(name, kind): values}).items()
        ]
        expected = [{"labels": f'{{alertname="Gridgate{alert}"}}', "value": 1}] if alert else []
        return {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [{"expr": FIRING, "eval_time": at, "exp_samples": expected}],
        }

    cases = [
        case("up", None, "1x90", None),
        case("up", None, "1x70 0x20", "Down"),
        case("gridgate_problems", "scheduler", "0x78 1x2", None),
        *(case("gridgate_problems", kind, "0x70 2x20", kind.capitalize()) for kind in Kind),
        case("gridgate_host_certificate_expiry_seconds", None, f"{13 * 86400}x90", "CertificateExpiresSoon"),
        case("process_start_time_seconds", None, "1x70 2x20", None),
        case("process_start_time_seconds", None, "1x70 2+1x20", "Restarting"),
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": ["alerts.yml"], "tests": cases}))
    promtool("test", "rules", "tests.yml")
