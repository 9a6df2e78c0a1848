"""`gridgate admin backup`, and how `admin` finds its settings."""

import shutil
import stat

from click.testing import CliRunner

from gateway.cli import main
from gateway.server.backup import store_path


def test_a_backup_of_a_running_gateway_restores_its_jobs_usage_and_traces(books, rest, gate, tmp_path):
    ended, running = rest.wait(rest.script("echo kept"))["id"], rest.script(f"{gate.wait}; exit 5")
    rest.wait(running, "running")
    books.ask("apel")
    assert books.run("backup", tmp_path / "copy").exit_code == 0
    assert [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.iterdir()] == [("copy", 0o600)]

    books.gateway.stop()
    store = store_path(books.gateway.config)
    for path in store.parent.glob("jobs.sqlite*"):
        path.unlink()
    shutil.copy(tmp_path / "copy", store)
    books.gateway.start()

    gate.open()
    assert (rest.wait(running)["exit_code"], rest.file(ended, "out")) == (5, b"kept\n")
    assert [trace["id"] for trace in books.ask("trace")] == [ended, running]
    assert (books.ask("usage")[0]["jobs"], books.ask("apel")["jobs"]) == (2, 1)


def test_a_backup_needs_no_running_gateway_and_never_replaces_the_store(books, tmp_path):
    books.gateway.stop()
    assert books.run("backup", tmp_path / "copy").exit_code == 0
    assert "must be outside" in books.run("backup", store_path(books.gateway.config)).stderr
    assert "No such file" in books.run("backup", tmp_path / "missing/copy").stderr


def test_admin_and_check_find_the_sites_settings_by_themselves(local_gateway, monkeypatch, tmp_path):
    monkeypatch.setattr("gateway.cli.site_config.SITE_FILE", local_gateway.config_file)
    assert CliRunner().invoke(main, ["admin", "jobs"]).stdout == "No jobs.\n"
    (tmp_path / "gridgate.toml").write_text("[gatway]")
    monkeypatch.setattr("gateway.cli.site_config.SITE_FILE", tmp_path / "gridgate.toml")
    assert "unknown key gatway" in CliRunner().invoke(main, ["check"]).stderr
    monkeypatch.setattr("gateway.cli.site_config.SITE_FILE", tmp_path / "missing/gridgate.toml")
    assert "with --config" in CliRunner().invoke(main, ["admin", "jobs"]).stderr
