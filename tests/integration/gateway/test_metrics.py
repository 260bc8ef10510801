import os
import signal
import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families


def scrape_metrics(host):
    families = text_string_to_metric_families(host.http.get("/metrics").raise_for_status().text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_metrics_count_calls_and_restarts_and_start_no_actor(host):
    for name in ("used", "unused"):
        host.add_agent(name, "--backend", "echo")
    assert scrape_metrics(host)["yakd_actors_awake",] == 0
    host.send("used", "one")
    os.kill(host.get_agent("used")["pid"], signal.SIGKILL)
    host.send("used", "two")
    metrics = scrape_metrics(host)
    assert (metrics["yakd_agents", "ready"], metrics["yakd_agents", "failed"]) == (2, 0)
    assert (metrics["yakd_actors_awake",], metrics["yakd_runtimes",], metrics["yakd_runtimes_limit",]) == (1, 0, 8)
    assert (metrics["yakd_calls_total", "used"], metrics["yakd_calls_total", "unused"]) == (2, 0)
    assert (metrics["yakd_restarts_total", "used"], metrics["yakd_restarts_total", "unused"]) == (1, 0)
    assert metrics["yakd_agent_memory_bytes", "used"] > 1e6 and metrics["yakd_host_memory_bytes",] > 1e7
    assert metrics["yakd_agent_memory_bytes", "unused"] == metrics["yakd_tasks_queued", "unused"] == 0


def test_metrics_behind_proxy_require_token(echo_host):
    proxy_headers = {"X-Forwarded-For": "192.0.2.1"}
    assert echo_host.http.get("/metrics", headers=proxy_headers).status_code == 401
    token_headers = {"Authorization": f"Bearer {(echo_host.state_directory / 'token').read_text().strip()}"}
    assert echo_host.http.get("/metrics", headers=proxy_headers | token_headers).status_code == 200


def test_metrics_support_openmetrics_format(echo_host):
    accept = "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,text/plain;version=0.0.4;q=0.2"
    assert echo_host.http.get("/metrics", headers={"Accept": accept}).text.endswith("# EOF\n")


def test_host_import_does_not_load_prometheus_client():
    script = "import sys, yak.supervisor.host; sys.exit('prometheus_client' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
