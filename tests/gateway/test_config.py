from pathlib import Path

import pytest

from gateway.config import ConfigError, load


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(tmp_path / "none"))

    def read(text):
        path = tmp_path / "gridgate.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load(path)

    return read


def test_paths_start_from_the_file_or_the_home(read, tmp_path):
    config = read('[security]\nca_dir = "certificates"\nhost_key = "/etc/key.pem"\nban_file = "~/bans"')
    assert config.gateway.state_dir == tmp_path / "state"
    assert config.security.ca_dir == tmp_path / "certificates"
    assert (config.security.host_key, config.security.ban_file) == (Path("/etc/key.pem"), Path.home() / "bans")


def test_a_file_as_notepad_saves_it_is_the_same(read):
    text = '[gateway]\nhostname = "ce.example.org"\ngram_port = 2120\n'
    assert read("\ufeff" + text.replace("\n", "\r\n")) == read(text)


def test_without_a_pool_fork_is_the_only_queue(read):
    assert {name: queue.manager for name, queue in read("").queues.items()} == {"fork": "fork"}


def test_with_a_pool_condor_is_the_default_queue_and_the_manager_of_new_ones(read, tmp_path):
    pytest.importorskip("htcondor2")
    (tmp_path / "condor_config").touch()
    queues = read('condor.config = "condor_config"\n[queues.short]\nmax_wall_seconds = 60').queues
    managers = [(name, queue.manager) for name, queue in queues.items()]
    assert managers == [("condor", "condor"), ("fork", "fork"), ("short", "condor")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gatway]", "unknown key gatway; did you mean gateway?"),
        ("[security]\ngrid-mapfile = 'x'", "unknown key security.grid-mapfile; did you mean grid_mapfile?"),
        ("[queues.fork]\nmax_cuont = 1", "unknown key queues.fork.max_cuont; did you mean max_count?"),
        ("[gateway]\nhostname = ce.example.org", "line 2"),
        ("[gateway]\ngram_port = '2119'", "gateway.gram_port"),
        ("[gateway]\ngram_port = 70000", "gateway.gram_port"),
        ("[fork]\nmax_running = 0", "fork.max_running"),
        ("[limits]\nrequest_seconds = nan", "limits.request_seconds"),
        ("[security]\nmin_uid = 0", "security.min_uid"),
        ("[security]\nca_dir = 1", "security.ca_dir"),
        ('[security]\nca_dir = "a\\u0000b"', "security.ca_dir"),
        ("[gateway]\nlisten = 'localhost'", "gateway.listen must be an IP address"),
        ("[gateway]\nhostname = 'https://ce'", "gateway.hostname must be a host name"),
        ("[gateway]\ncontact_ports = [2, 1]", "[lowest, highest]"),
        ("[gateway]\ngram_port = 8443", "gateway.gram_port and https_port must differ"),
        ("[gateway]\nspool_dir = '/scratch'", "{account}"),
        ("[condor]\nconfig = 'missing'", "condor.config: there is no file"),
        ("[queues.short]", "there is no pool"),
        ("[queues.fork]\nmanager = 'condor'", "always has the fork job manager"),
        ("[fork]\nenabled = false", "no job could run"),
        ("[gateway]\ndefault_service = 'condor'", "gateway.default_service is condor"),
        ("[queues.fork]\ndefault_platform = ['macos']", "queues.fork.default_platform cannot apply"),
        ("[queues.fork]\ndefault_wall_seconds = 9\nmax_wall_seconds = 8", "more than its max_wall_seconds"),
        ("[queues.fork]\nusers = ['CN=Ada,O=Lab']", "queues.fork.users: 'CN=Ada,O=Lab' can match nobody"),
        ("[queues.fork]\nusers = ['https://unlisted.example,ada']", "can match nobody"),
        ("[condor]\naccounting_groups = { cms = ['*'] }", "condor.accounting_groups.cms: '*' can match nobody"),
        ("[condor]\nallow_submit = ['+Owner']", "condor.allow_submit cannot allow this: +Owner"),
        ("[security]\nlocal_addresses = ['localhost']", "'localhost' is not an IP address"),
        ("[tokens]\naudiences = []", "tokens.audiences"),
        ("[gateway]".encode("utf-16"), "utf-8"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(read, text, message):
    with pytest.raises(ConfigError, match=r"gridgate\.toml: ") as error:
        read(text)
    assert message.lower() in str(error.value).lower()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"gone\.toml: No such file"):
        load(tmp_path / "gone.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[condor.schedds.b]", "condor.schedds.b.address_file is missing"),
        ("[condor.schedds.b]\nadress_file = 'b'", "unknown key condor.schedds.b.adress_file"),
        ("[condor.schedds.default]\naddress_file = 'a'", "cannot be set"),
        ("[condor.schedds]\nb.address_file = 'a'\nc.address_file = 'a'", "also that of another schedd"),
        ("[queues.long]\nschedds = ['b']", "queues.long.schedds: condor has no schedd 'b', only default"),
        ("[condor.schedds.default]\ndraining = true", "every schedd of the queue condor is draining"),
    ],
)
def test_wrong_schedds_are_refused(read, tmp_path, text, words):
    pytest.importorskip("htcondor2")
    (tmp_path / "condor_config").touch()
    with pytest.raises(ConfigError, match=words):
        read(f'[condor]\nconfig = "condor_config"\n{text}')
