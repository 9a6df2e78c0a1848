"""Stock Globus clients cannot tell gridgate from GRAM5: the meaning of a request, and the codes of its faults."""

import platform
from pathlib import Path

import pytest

from tests.lab import shell

TRUE = "(executable=/bin/true)"


def test_the_standard_substitutions_describe_the_user_the_job_and_the_site(gram, credentials):
    expected = {
        "HOME": str(gram.user.home),
        "LOGNAME": gram.user.account,
        "GLOBUS_ID": gram.user.subject,
        "GLOBUS_HOST_CPUTYPE": platform.machine(),
        "GLOBUS_HOST_OSNAME": platform.system(),
        "GLOBUS_HOST_OSVERSION": platform.release(),
        "GLOBUS_GATEKEEPER_HOST": "localhost",
        "GLOBUS_GATEKEEPER_PORT": str(gram.server.gram_port),
        "GLOBUS_GATEKEEPER_SUBJECT": credentials.host_subject,
    }
    names = [*expected, "GLOBUS_GRAM_JOB_CONTACT", "GLOBUS_GRAM_JOB_ID", "GLOBUS_LOCATION", "GLOBUS_HOST_MANUFACTURER"]
    references = " ".join(f"$({name})" for name in names)

    printed = gram.output(rf'&(executable=/usr/bin/printf)(arguments="%s\n" {references})')

    values = dict(zip(names, printed.splitlines(), strict=True))
    assert {name: values[name] for name in expected} == expected
    assert values["GLOBUS_GRAM_JOB_CONTACT"].endswith(f"/{values['GLOBUS_GRAM_JOB_ID'].replace('.', '/')}/")


def test_a_request_defines_and_joins_its_own_substitutions(gram):
    rsl = """&(rsl_substitution = (BIN /bin) (ECHO $(BIN)/echo))
              (Exe_Cut_Able = $(ECHO))
              (arguments = $(BIN) # "-" # tail  'it''s'  "a ""b"" c")"""
    assert gram.output(rsl) == '/bin-tail it\'s a "b" c\n'


def test_a_job_starts_at_home_with_the_grid_environment_and_its_own_settings(gram):
    rsl = shell("pwd; cat $GLOBUS_REMOTE_IO_URL; env") + (
        "(environment=(COLOUR blue)(LOGNAME overridden))"
        "(library_path=/lab/one /lab/two)"
        "(remote_io_url=https://localhost:1/io)"
    )

    directory, remote_io_url, *variables = gram.output(rsl).splitlines()

    environment = dict(variable.split("=", 1) for variable in variables)
    assert Path(directory) == Path(environment["HOME"]) == gram.user.home
    assert remote_io_url == "https://localhost:1/io"
    assert (environment["COLOUR"], environment["LOGNAME"]) == ("blue", "overridden")
    assert {"/lab/one", "/lab/two"} <= set(environment["LD_LIBRARY_PATH"].split(":"))
    assert Path(environment["X509_CERT_DIR"]) == gram.server.credentials.ca_dir
    assert environment["GLOBUS_GRAM_JOB_CONTACT"].startswith("https://")
    assert {"PATH", "GLOBUS_LOCATION", "GLOBUS_GASS_CACHE_DEFAULT", "X509_USER_PROXY"} <= environment.keys()
    assert "PYTEST_VERSION" not in environment


def test_a_relative_directory_starts_at_home_and_other_paths_start_from_it(gram):
    to_root = "../" * len(gram.user.home.resolve().parents)
    assert gram.output(f"&(directory={to_root}usr)(executable=bin/pwd)") == "/usr\n"


def test_attributes_that_change_nothing_for_a_small_fork_job_are_accepted(gram):
    rsl = (
        "&(executable=/bin/echo)(arguments=accepted)(project=lab)(host_count=1)(gram_my_job=collective)"
        "(max_time=5)(max_wall_time=5)(max_cpu_time=5)(min_memory=1)(max_memory=500)"
        "(proxy_timeout=60)(expiration=600)(save_state=yes)(save_job_description=no)(dry_run=no)"
    )
    assert gram.output(rsl) == "accepted\n"


FAULTS = [
    (f"{TRUE}(colour=blue)", 1),
    (f"{TRUE}(count>1)", 48),
    ("(executable=$(UNDEFINED))", 39),
    ("(arguments=alone)", 81),
    # Bad values
    (f"{TRUE}(count=many)", 14),
    (f"{TRUE}(job_type=odd)", 19),
    (f"{TRUE}(gram_my_job=odd)", 20),
    (f"{TRUE}(save_state=perhaps)", 150),
    (f"{TRUE}(two_phase=perhaps)", 114),
    (f"{TRUE}(proxy_timeout=soon)", 153),
    ("(restart=nonsense)", 113),
    # Wrong shapes
    (f"{TRUE}(arguments=(a b))", 50),
    (f"{TRUE}(directory=/tmp /var)", 52),
    (f"{TRUE}(dry_run=yes no)", 53),
    (f"{TRUE}(environment=(ONE two three))", 54),
    ("(executable=/bin/true /bin/false)", 55),
    (f"{TRUE}(job_type=single multiple)", 57),
    (f"{TRUE}(gram_my_job=collective independent)", 59),
    (f"{TRUE}(stderr=a b c)", 63),
    (f"{TRUE}(stdin=a b)", 64),
    (f"{TRUE}(stdout=a b c)", 65),
    (f"{TRUE}(save_state=yes no)", 112),
    ("(restart=a b)", 113),
    (f"{TRUE}(two_phase=1 2)", 114),
    (f"{TRUE}(remote_io_url=a b)", 127),
    (f"{TRUE}(gass_cache=a b)", 137),
    (f"{TRUE}(file_stage_in=lonely)", 141),
    (f"{TRUE}(file_stage_in_shared=lonely)", 142),
    (f"{TRUE}(file_stage_out=lonely)", 143),
    (f"{TRUE}(scratch_dir=a b)", 146),
    # What cannot be made
    (f"{TRUE}(stdout=/no/such/folder/out)", 73),
    (f"{TRUE}(stderr=/no/such/folder/err)", 74),
    (f"{TRUE}(scratch_dir=/no/such/folder)", 136),
    (f"{TRUE}(gass_cache=/no/such/folder)", 149),
    # What is missing
    (f"{TRUE}(directory=/no/such/folder)", 4),
    ("(executable=/no/such/program)", 5),
    ("(executable=true)", 5),
    ("(executable=/etc/passwd)", 72),
    (f"{TRUE}(stdin=/no/such/file)", 11),
    (f"{TRUE}(job_type=condor)", 26),
]


@pytest.mark.parametrize(("relations", "code"), FAULTS, ids=[relations.removeprefix(TRUE) for relations, _ in FAULTS])
def test_a_faulty_request_gets_its_error_code(gram, relations, code):
    assert gram.globusrun(f"&{relations}").returncode == code


def test_a_request_too_large_for_the_protocol_is_refused(gram):
    assert gram.globusrun(f"&{TRUE}(arguments={'x' * 64_000})").returncode == 10


def test_what_htcondor_will_not_take_is_refused_with_its_reason(gram):
    job = gram.globusrun(f'&{TRUE}(condorsubmit=(request_disk "1 +* 2"))', service="condor")
    assert job.returncode == 17
    assert "1 +* 2" in job.stdout + job.stderr
