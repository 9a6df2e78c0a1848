"""`gridgate check`, and what `gridgate serve` says of a set-up that cannot work."""

import shutil
import socket

import pytest

from tests.lab import Gateway, free_port, need_root, shared_folder
from tests.lab.gram_wire import GramWire
from tests.lab.pki import Holder
from tests.lab.user import openssl


@pytest.fixture
def site(credentials):
    """Writes a gateway's settings, with these tables over the lab's, and does not start it."""
    with shared_folder("site") as folder:

        def configured(pool=None, **tables):
            gateway = Gateway(credentials, pool, tables)
            gateway.folder = folder
            gateway.configure()
            return gateway

        yield configured


def findings(gateway, level):
    """Each finding of a level, with its remedy."""
    result = gateway.gridgate("check")
    assert not result.stderr
    assert result.returncode == ("\nproblem" in f"\n{result.stdout}")
    lines = result.stdout.replace("\n        To fix:", " To fix:").splitlines()
    return [line.removeprefix(level).strip() for line in lines if line.startswith(level)]


def test_a_sound_site_has_no_problem(site, pool):
    gateway = site(pool)
    assert findings(gateway, "problem") == []
    assert "Collector: queue condor: a plain request matches 2 machines" in findings(gateway, "ok")
    assert not gateway.state_dir.exists()


def test_identities_that_share_an_account_are_pointed_out(site):
    assert any("identities share the account" in each for each in findings(site(), "warning"))


def test_missing_globus_programs_are_named_with_what_needs_them(site):
    gateway = site(gateway={"job_environment": {"PATH": "/nowhere", "GLOBUS_LOCATION": "/nowhere"}})
    assert any("globus-gass-cache" in each and "globus-job-submit" in each for each in findings(gateway, "warning"))


def test_each_fault_in_the_credentials_has_its_remedy(site, credentials, workdir):
    shutil.copy(credentials.host_key, workdir / "key.pem")
    (workdir / "key.pem").chmod(0o644)
    (workdir / "grid-mapfile").write_text('"/O=Lab/CN=No Account"\n')
    security = {"host_key": workdir / "key.pem", "grid_mapfile": workdir / "grid-mapfile"}

    exposed, misnamed, unreadable = findings(site(gateway={"hostname": "other.example"}, security=security), "problem")

    assert f"To fix: chmod 600 {workdir}/key.pem" in exposed
    assert "not for other.example" in misnamed
    assert "grid-mapfile, line 1" in unreadable


def test_an_empty_folder_of_authorities_is_a_problem(site, workdir):
    (workdir / "none").mkdir()
    assert "holds no authority" in findings(site(security={"ca_dir": workdir / "none"}), "problem")[0]


def test_check_and_the_log_name_each_authority_and_file_that_has_no_effect(start, credentials, workdir):
    folder = shutil.copytree(credentials.ca_dir, workdir / "certificates")
    Holder.root("O=Lab,CN=No policy").install(folder).with_suffix(".signing_policy").unlink()
    Holder.root("O=Lab,CN=Allowed").install(folder).with_suffix(".signing_policy").unlink()
    Holder.root("O=Lab,CN=No list").install(folder).with_suffix(".crl_url").write_text("http://ca.example/crl")
    Holder.root("O=Lab,CN=Unhashed").install(folder, stem="unhashed").rename(folder / "unhashed.pem")
    (folder / "12345678.0").write_text("no certificate")
    policies = {"/O=Lab/CN=Allowed": ["/O=Lab/*"], "/O=Lab/CN=Mistyped": ["/O=Lab/*"]}
    gateway = start(Gateway(credentials, settings={"security": {"ca_dir": folder, "signing_policies": policies}}))

    problems = ["12345678.0 is passed over", "No policy has no signing policy", "Mistyped is not", "No list is missing"]
    for finding, words in zip(findings(gateway, "problem"), problems, strict=True):
        assert words in finding
        assert words in gateway.log()
    for told in (str(findings(gateway, "warning")), gateway.log()):
        assert "unhashed.pem is passed over" in told
        assert "unhashed.signing_policy is passed over" in told


def test_an_authority_with_serial_number_0_works_without_a_warning(start, credentials, workdir):
    folder, root = shutil.copytree(credentials.ca_dir, workdir / "certificates"), Holder.root()
    key = root.as_user(workdir, folder).key
    root.install(folder).write_text(openssl("req", "-x509", "-key", key, "-subj", "/O=Lab/CN=Root", "-set_serial", "0"))
    gateway = start(Gateway(credentials, settings={"security": {"ca_dir": folder}}))
    alice = root.person("O=Lab,CN=User Alice").proxy().as_user(workdir, folder)
    assert GramWire(alice, gateway).ping().http_status == 200
    assert findings(gateway, "problem") == []
    assert "serial number" not in gateway.log()


def test_a_ban_that_can_match_nobody_is_a_problem_and_one_that_matches_nobody_now_a_warning(site, workdir):
    (workdir / "bans").write_text("CN=User Alice,O=Lab\nCN=User Alicia,O=Lab\n")
    gateway = site(security={"ban_file": workdir / "bans"})
    assert any("the name on line 2 is neither" in each for each in findings(gateway, "warning"))
    (workdir / "bans").write_text("# people\ngridalice\n")
    assert "bans: line 2: gridalice is not a name" in findings(gateway, "problem")[0]


def test_mappings_to_accounts_that_jobs_may_not_have_are_problems(site, workdir):
    need_root("a site")
    (workdir / "grid-mapfile").write_text('"/CN=A" root\n"/CN=B" no-such-account\n')
    system, missing = findings(site(security={"grid_mapfile": workdir / "grid-mapfile"}), "problem")
    assert "root is a system account" in system
    assert "there is no account 'no-such-account'" in missing


def test_folders_that_accounts_cannot_use_are_problems(site, tmp_path):
    need_root("a site")
    assert "gridgate cannot reach" in findings(site(gateway={"state_dir": tmp_path / "state"}), "problem")[0]
    assert "gridalice cannot write" in findings(site(gateway={"spool_dir": "/usr/{account}"}), "problem")[0]


def test_a_port_that_is_taken_is_a_problem_for_check_and_for_serve(site):
    gateway = site()
    with socket.create_server(("127.0.0.1", gateway.gram_port)):
        (taken,) = findings(gateway, "problem")
        served = gateway.gridgate("serve")
    assert f"port {gateway.gram_port}: Address already in use" in taken
    assert served.returncode == 1
    assert str(gateway.gram_port) in served.stderr


def test_default_requirements_that_match_nothing_are_a_problem(site, pool):
    (unmatched,) = findings(site(pool, condor={"default_arch": ["ppc64le"]}), "problem")
    assert "the default architecture (ppc64le) excludes" in unmatched
    assert "To fix: set condor.default_opsys" in unmatched


def test_daemons_that_do_not_answer_are_problems(site, workdir):
    (workdir / "condor_config").write_text(f"COLLECTOR_HOST = 127.0.0.1:{free_port()}\n")
    problems = findings(site(condor={"enabled": True, "config": workdir / "condor_config"}), "problem")
    assert [each.partition(":")[0] for each in problems] == ["Collector", "Schedd"]


@pytest.mark.parametrize("key", ["host_cert", "host_key", "ca_dir", "grid_mapfile"])
def test_serve_names_a_missing_file_and_stops(site, key):
    served = site(security={key: "/no/such/file"}).gridgate("serve")
    assert (served.returncode, served.stderr) == (1, "Error: /no/such/file: No such file or directory\n")


def test_root_may_not_open_a_personal_gateway_to_the_network(site):
    need_root("being refused as root")
    served = site(gateway={"user": None, "listen": "0.0.0.0"}).gridgate("serve")
    assert served.returncode == 1
    assert "every job would run as root" in served.stderr


def test_an_entry_of_a_queues_lists_that_matches_nobody_is_a_problem(credentials, start):
    queue = {"users": ["no-such-account", "/O=Lab/CN=*"], "groups": ["no-such-group"]}
    found = " ".join(findings(start(Gateway(credentials, None, {"queues": {"fork": queue}})), "problem"))
    assert all(words in found for words in ("no account 'no-such-account'", "wildcards", "no Unix group"))
