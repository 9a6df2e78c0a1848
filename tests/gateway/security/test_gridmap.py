from pathlib import Path

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.security.gridmap import read_gridmap, read_vomsmap
from gateway.security.names import subject_text
from tests.lab.pki import Holder
from tests.lab.user import openssl

EXAMPLE = Path(__file__).parents[3] / "certs-example" / "grid-mapfile"
ADA = "/O=Lab/CN=Ada King"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gridmap") / "file"

    def file(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


def test_the_example_maps_everyone_in_it():
    gridmap = read_gridmap(EXAMPLE)
    expected = {
        "/DC=org/DC=example/OU=People/CN=Ada Lovelace": ("ada",),
        "/DC=org/DC=example/OU=People/CN=Grace Hopper": ("grace", "survey"),
        "/C=FR/O=Exemple/CN=Émilie du Châtelet": ("emilie",),
        "/C=DE/O=Beispiel/CN=Kurt Gödel": ("kurt",),
        '/C=US/O=Example/CN=Robert "Bob" Noyce/emailAddress=bob@example.org': ("bob",),
    }
    assert {subject: gridmap.accounts_of(subject) for subject in expected} == expected
    assert (len(gridmap.accounts), gridmap.problems) == (len(expected), ())


@pytest.mark.parametrize(
    "text",
    [
        f'"{ADA}" ada,lab',
        f'\ufeff# people\r\n\r\n \t"{ADA}"\tada , lab \r\n',
        f'"{ADA}" ada lab, # since "May"\r',
        f'"{ADA}" ada\n"{ADA.upper()}" lab,ada\n',
    ],
)
def test_a_mapping_may_be_typed_in_many_ways(file, text):
    gridmap = read_gridmap(file(text))
    assert (gridmap.accounts_of(ADA), gridmap.problems) == (("ada", "lab"), ())


@pytest.mark.parametrize("label", ["emailAddress", "EMAILADDRESS", "Email", "E"])
def test_every_spelling_of_an_address_is_the_same(file, label):
    assert read_gridmap(file(f"/CN=Ada/{label}=a@b.org ada")).accounts_of("/CN=Ada/emailAddress=a@b.org") == ("ada",)


@pytest.mark.parametrize("subject", [f"{ADA}/CN=1", f"{ADA} ", ADA[:-1], ADA.replace("K", "\N{KELVIN SIGN}")])
def test_a_subject_that_only_looks_alike_gets_nothing(file, subject):
    assert read_gridmap(file(f'"{ADA}" ada')).accounts_of(subject) == ()


@pytest.mark.parametrize(
    "subject",
    [
        "DC=org,C=FR,ST=Ain,L=Bourg,STREET=1 Rue,O=A\\, B,OU=x\\+y,UID=ez,CN=Émile Zola #1,emailAddress=e@z.fr",
        "O=Lab,CN=Ada King+UID=a,OU=x",
        "CN=host/ce.example.org,2.5.4.5=7,2.5.4.42=A,2.5.4.4=B,2.5.4.12=Dr,2.5.4.13=robot,2.5.4.15=x,2.5.4.43=AB",
    ],
)
def test_a_subject_pasted_from_openssl_matches_its_certificate(file, tmp_path, subject):
    holder = Holder.root(subject)
    shown = openssl("x509", "-in", holder.as_user(tmp_path, tmp_path).cert, "-noout", "-subject", "-nameopt", "compat")
    gridmap = read_gridmap(file(f'"{shown.removeprefix("subject=")}" ada'))
    assert gridmap.accounts_of(subject_text(holder.certificate.subject)) == ("ada",)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f"{ADA} ada", "in quotes"),
        (f'"{ADA} ada', "in quotes"),
        (f'"{ADA}"', "in quotes"),
        ("“/CN=Ada” ada", "in quotes"),
        (f'"{ADA}" ada/..', "in quotes"),
        (f'"{ADA}" .atlas', "pool accounts"),
        ('"CN=Ada King,O=Lab" ada', "not a name of the form"),
        ('"https://issuer.example,ada" ada', "tokens.issuers"),
        ('"/O=Lab/*" ada', "wildcards"),
        ('"/atlas/Role=pilot" ada', "not a name of the form"),
        ('"/O=Lab/NC=Ada" ada', "NC= is not a known part"),
        (f'"{ADA}/CN=proxy" ada', "name of a proxy"),
        (r'"/CN=\xC9mile" emile', "not UTF-8"),
        ('"/CN=Émile" emile'.encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_bad_line_maps_nobody_is_named_and_spares_the_rest(file, line, problem):
    gridmap = read_gridmap(file(b'"/CN=Bob" bob\n' + (line.encode() if isinstance(line, str) else line)))
    (reported,) = gridmap.problems
    assert ", line 2: " in reported
    assert problem in reported
    assert list(gridmap.accounts.values()) == [("bob",)]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufffd*/+"), min_size=1),
    st.binary(max_size=30),
)
def test_any_escaped_subject_is_mapped_whatever_follows_its_line(file, common_name, rubbish):
    subject = f"/CN={common_name}"
    escaped = "".join(f"\\x{byte:02X}" for byte in subject.encode())
    assert read_gridmap(file(f'"{escaped}" ada\n'.encode() + rubbish)).accounts_of(subject) == ("ada",)


def test_a_part_with_two_values_is_written_as_openssl_writes_it(tmp_path):
    holder = Holder.root("O=Lab,CN=Ada King+UID=a")
    cert = holder.as_user(tmp_path, tmp_path).cert
    shown = openssl("x509", "-in", cert, "-noout", "-subject", "-nameopt", "compat").removeprefix("subject=")
    assert subject_text(x509.load_pem_x509_certificate(cert.read_bytes()).subject) == shown


def test_the_example_of_a_voms_mapfile_has_no_bad_line():
    vomsmap = read_vomsmap([EXAMPLE.with_name("voms-mapfile")], EXAMPLE)
    assert ([line.accounts for line in vomsmap.lines], vomsmap.problems) == (
        [("expilot",), (".exprod",), (".exuser",)],
        (),
    )
