"""The CA folder, as IGTF's packages and fetch-crl leave it."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.security.signing_policies import namespaces_rules
from gateway.security.trust import Trust
from jobmanagers.faults import JobError
from tests.lab.pki import Holder, key_for
from tests.lab.user import openssl


@pytest.fixture(scope="module")
def root():
    return Holder.root()


@pytest.fixture(scope="module")
def ada(root):
    return root.person("O=Lab,CN=Ada")


@pytest.fixture
def verdict(tmp_path):
    def verdict(holder, *site_policies):
        try:
            Trust(tmp_path, *site_policies).identify(holder.proxy().chain)
        except JobError as error:
            return str(error)
        return "trusted"

    return verdict


def test_only_those_on_the_list_are_revoked(root, ada, tmp_path, verdict):
    root.install(tmp_path).with_suffix(".r0").write_bytes(root.crl(ada))
    assert verdict(ada) == "the certificate of /O=Lab/CN=Ada is revoked"
    assert verdict(root.person("O=Lab,CN=Ada")) == "trusted"


@pytest.mark.parametrize("name", ["00000000.r0", "ffffffff.r0", "ffffffff.r1"])
def test_a_list_counts_under_either_hash_of_its_authority(root, ada, tmp_path, verdict, name):
    root.install(tmp_path, stem="00000000")
    root.install(tmp_path, stem="ffffffff")
    (tmp_path / name).write_bytes(root.crl(ada))
    assert "is revoked" in verdict(ada)


def test_a_reissued_authority_keeps_its_list(root, ada, tmp_path, verdict):
    path = root.install(tmp_path)
    path.rename(path.with_suffix(".1"))
    Holder.root(days=(-9, -1)).install(tmp_path)
    path.with_suffix(".r0").write_bytes(root.crl(ada))
    assert "is revoked" in verdict(ada)


def test_a_stale_copy_under_the_old_hash_does_not_outweigh_a_fresh_list(root, ada, tmp_path, verdict):
    root.install(tmp_path, stem="00000000").with_suffix(".r0").write_bytes(root.crl())
    root.install(tmp_path, stem="ffffffff").with_suffix(".r0").write_bytes(root.crl(days=-1))
    assert verdict(ada) == "trusted"


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path, root: path.write_bytes(root.crl(days=-1)), "ran out on"),
        (lambda path, root: path.write_bytes(root.crl()[:200]), "cannot be read"),
        (lambda path, root: path.touch(), "cannot be read"),
        (lambda path, root: path.symlink_to("gone"), "cannot be read"),
        (lambda path, root: path.write_bytes(Holder.root(key=key_for("forger")).crl()), "is not signed by it"),
    ],
    ids=["stale", "cut short", "empty", "dangling", "forged"],
)
def test_a_list_that_cannot_be_relied_on_shuts_out_that_authority_alone(root, ada, tmp_path, verdict, damage, reason):
    other = Holder.root("O=Lab,CN=Other")
    other.install(tmp_path)
    damage(root.install(tmp_path).with_suffix(".r0"), root)
    assert f"the revocation list of /O=Lab/CN=Root {reason}" in verdict(ada)
    assert verdict(other.person("O=Lab,CN=Ada")) == "trusted"


@pytest.mark.parametrize("installed", [True, False])
def test_a_revoked_intermediate_takes_its_users_with_it(root, tmp_path, verdict, installed):
    branch, path = root.authority("O=Lab,CN=Branch"), root.install(tmp_path)
    if installed:
        branch.install(tmp_path).with_suffix(".r0").write_bytes(branch.crl())
    assert verdict(branch.person("O=Lab,CN=Ada")) == "trusted"
    path.with_suffix(".r0").write_bytes(root.crl(branch))
    assert verdict(branch.person("O=Lab,CN=Ada")) == "the certificate of /O=Lab/CN=Branch is revoked"


def test_a_root_may_sign_only_its_intermediate_which_has_a_policy_of_its_own(root, ada, tmp_path, verdict):
    branch = root.authority("O=Lab,CN=Branch")
    root.install(tmp_path, signs='"/O=Lab/CN=Branch"')
    branch.install(tmp_path, signs='"/DC=org/*"')
    assert verdict(branch.person("DC=org,CN=Ada")) == "trusted"
    assert "signing policy of /O=Lab/CN=Root" in verdict(ada)
    assert "signing policy of /O=Lab/CN=Branch" in verdict(branch.person("O=Lab,CN=Ada"))


def policy(subjects, authority="/O=Lab/CN=Root", rights="pos_rights"):
    return f" access_id_CA \t X509  '{authority}'\n {rights}  globus  CA:sign\n cond_subjects  globus  {subjects}\n"


ALLOWING = {
    "comments": "# @(#)$Id: the root's policy $\n#\n" + policy("""'"/O=Lab/*"'""") + "\n# cond_subjects globus '*'",
    "several names": policy("""'"/O=Else/*"  "/o=lab/CN=A?a"'"""),
    "several lines": policy("""'"/O=Else/*"\n   "/O=Lab/*"'"""),
    "several blocks": policy("""'"/O=Else/*"'""") + policy("""'"/O=Lab/CN=Ada"'"""),
    "no inner quotes": policy("'/O=Lab/*'"),
    "windows": "\ufeff" + policy("""'"/O=Lab/*"'""").replace("\n", "\r\n"),
    "escapes": policy(r"""'"/O=Lab/CN=\x41da"'"""),
}
FORBIDDING = {
    "another name": policy("""'"/O=Lab/CN=Ad" "/O=La/*" "/O=Lab/CN=[A]da"'"""),
    "another authority's block": policy("""'"/O=Else/*"'""") + policy("""'"/*"'""", "/O=Lab/CN=Other"),
    "negative rights": policy("""'"/O=Lab/*"'""", rights="neg_rights"),
    "cut short": policy("""'"/O=Lab/*"""),
    "empty": "",
    "other rights": policy("""'"/O=Lab/*"'""").replace("CA:sign", "CA:none"),
}


@pytest.mark.parametrize("shape", [*ALLOWING, *FORBIDDING])
def test_a_signing_policy_allows_what_it_names_and_nothing_else(root, ada, tmp_path, verdict, shape):
    root.install(tmp_path).with_suffix(".signing_policy").write_text((ALLOWING | FORBIDDING)[shape])
    assert ("trusted" if shape in ALLOWING else "does not let it sign") in verdict(ada)


def test_a_dangling_link_to_a_policy_allows_nothing(root, ada, tmp_path, verdict):
    path = root.install(tmp_path).with_suffix(".signing_policy")
    path.unlink()
    path.symlink_to("gone")
    assert "does not let it sign" in verdict(ada)


def test_files_that_hold_no_authority_are_ignored(root, ada, tmp_path, verdict):
    root.install(tmp_path).with_suffix(".namespaces").write_text("TO Issuer SELF PERMIT Subject '.*'")
    (tmp_path / "12345678.0").write_text("no certificate")
    (tmp_path / "87654321.0").symlink_to("gone")
    assert verdict(ada) == "trusted"


NAMING_A_LIST = {
    "crl_url": "http://ca.example/crl.pem\n",
    "info": "# crl_url = none\r\nalias = Root\r\ncrl_url = http://ca.example/crl.pem\r\n",
}


@pytest.mark.parametrize("suffix", NAMING_A_LIST)
@pytest.mark.parametrize("under", ["hash", "alias"])
def test_a_list_that_an_authority_names_must_be_there(root, ada, tmp_path, verdict, suffix, under):
    named = path = root.install(tmp_path)
    if under == "alias":
        named = path.rename(tmp_path / "Lab-Root.v2.pem")
        path.symlink_to(named.name)
    named.with_suffix(f".{suffix}").write_text(NAMING_A_LIST[suffix])
    assert f"is missing, though {named.stem}.{suffix} names one: run fetch-crl" in verdict(ada)
    path.with_suffix(".r0").write_bytes(root.crl())
    assert verdict(ada) == "trusted"


def test_an_authority_that_names_no_list_needs_none(root, ada, tmp_path, verdict):
    root.install(tmp_path).with_suffix(".info").write_text("alias = Root\n# crl_url = none\ncrl_url =\nurl = x\n")
    assert verdict(ada) == "trusted"


def test_an_intermediate_must_be_installed_where_revocations_are_expected(root, tmp_path, verdict):
    branch, path = root.authority("O=Lab,CN=Branch"), root.install(tmp_path)
    ada, branch_path = branch.person("O=Lab,CN=Ada"), branch.install(tmp_path)
    branch_path.with_suffix(".r0").write_bytes(branch.crl(ada))
    branch_path.with_suffix(".signing_policy").unlink()
    branch_path.unlink()
    assert "/O=Lab/CN=Branch is not installed" in verdict(ada)
    branch_path.with_suffix(".r0").unlink()
    path.with_suffix(".r0").write_bytes(root.crl())
    path.with_suffix(".crl_url").write_text(NAMING_A_LIST["crl_url"])
    assert "/O=Lab/CN=Branch is not installed" in verdict(ada)


def list_by_openssl(authority, revoked, digest, folder):
    signer = authority.as_user(folder, folder).cert
    (folder / "index").write_text("")
    (folder / "config").write_text(f"[ca]\ndefault_ca = lab\n[lab]\ndatabase = {folder}/index\n")
    options = ["ca", "-config", folder / "config", "-cert", signer, "-keyfile", signer, "-md", digest]
    openssl(*options, "-revoke", revoked.as_user(folder, folder).cert)
    return openssl(*options, "-gencrl", "-crldays", "1")


@pytest.mark.parametrize("kind", ["rsa", "ec"])
def test_a_list_signed_with_sha1_is_honoured(tmp_path, tmp_path_factory, verdict, kind):
    root = Holder.root(key=ec.generate_private_key(ec.SECP256R1()) if kind == "ec" else None)
    ada, path = root.person("O=Lab,CN=Ada"), root.install(tmp_path).with_suffix(".r0")
    path.write_text(list_by_openssl(root, ada, "sha1", tmp_path_factory.mktemp("ca")))
    assert "is revoked" in verdict(ada)
    assert verdict(root.person("O=Lab,CN=Bob")) == "trusted"
    path.write_text(list_by_openssl(Holder.root(key=key_for("forger")), ada, "sha1", tmp_path_factory.mktemp("ca")))
    assert "is not signed by it" in verdict(ada)


def test_a_list_signed_with_md5_is_refused_for_that_reason(root, ada, tmp_path, tmp_path_factory, verdict):
    root.install(tmp_path).with_suffix(".r0").write_text(
        list_by_openssl(root, ada, "md5", tmp_path_factory.mktemp("ca"))
    )
    assert "is signed with MD5" in verdict(ada)


def install_without_policy(authority, folder):
    """Return where its `.namespaces` would be."""
    path = authority.install(folder)
    path.with_suffix(".signing_policy").unlink()
    return path.with_suffix(".namespaces")


def test_an_authority_with_no_policy_is_trusted_for_nobody(root, ada, tmp_path, verdict):
    install_without_policy(root, tmp_path)
    assert "/O=Lab/CN=Root has no signing policy" in verdict(ada)
    assert "/O=Lab/CN=Root has no signing policy" in verdict(root.authority("O=Lab,CN=B").person("O=Lab,CN=Ada"))


def test_the_sites_setting_replaces_a_missing_policy_and_only_narrows_one(root, ada, tmp_path, verdict):
    install_without_policy(root, tmp_path)
    assert verdict(ada, {"/o=lab/CN=Root": ["/O=Else/*", "/O=Lab/*"]}) == "trusted"
    assert "no signing policy" in verdict(ada, {"/O=Lab/CN=Other": ["*"]})
    for patterns in (["/O=Else/*"], [], ["CN=*,O=Lab"]):
        assert "does not let it sign" in verdict(ada, {"/O=Lab/CN=Root": patterns})
    root.install(tmp_path)
    assert "security.signing_policies" in verdict(ada, {"/O=Lab/CN=Root": ["/O=Lab/CN=Bob"]})
    assert ".signing_policy" in verdict(root.person("O=Else,CN=Ada"), {"/O=Lab/CN=Root": ["*"]})


PERMIT = 'TO Issuer SELF PERMIT Subject "/O=Lab/.*"\n'
PERMITTING = {
    "self": PERMIT,
    "igtf": '#NAMESPACES-VERSION: 1.0\n# Ada\'s "CA"\nTO Issuer "/O=Lab/CN=Root" \\\n  PERMIT Subject "/O=Lab/.*"\n',
    "windows": '\ufeffto issuer self \\\r\n permit subject "/o=lab/.*" # all\r\n\r\n',
    "expression": r'TO Issuer SELF PERMIT Subject "^/O=(Else|Lab)/CN=\x41[[:alpha:]]+$"',
    "another denied": PERMIT + 'TO Issuer SELF DENY Subject "/O=Lab/CN=Ad"',
    "denied to another": PERMIT + 'TO Issuer "/O=Lab/CN=Other" DENY Subject ".*"',
}
DENYING = {
    "denied after": PERMIT + 'TO Issuer SELF DENY Subject "/O=Lab/CN=A.*"',
    "denied before": 'TO Issuer "/O=Lab/CN=Root" DENY Subject ".*/CN=ada"\n' + PERMIT,
    "part of the name": 'TO Issuer SELF PERMIT Subject "/O=Lab"',
    "another issuer": 'TO Issuer "/O=Lab/CN=Other" PERMIT Subject ".*"',
    "mistyped": PERMIT + 'TO Issuer SELF DENI Subject "/O=Lab/CN=Bob"',
    "no expression": PERMIT + 'TO Issuer SELF DENY Subject "/O=Lab/CN=(Bob"',
    "commas": PERMIT + 'TO Issuer SELF DENY Subject "CN=Bob,O=Lab"',
    "empty": "",
}


@pytest.mark.parametrize("shape", [*PERMITTING, *DENYING])
def test_a_namespaces_file_allows_what_it_permits_and_does_not_deny(root, ada, tmp_path, verdict, shape):
    install_without_policy(root, tmp_path).write_text((PERMITTING | DENYING)[shape])
    assert ("trusted" if shape in PERMITTING else "does not let it sign") in verdict(ada)
    assert "does not let it sign" in verdict(root.person("O=Far,CN=Ada"))


def test_a_deny_holds_beside_a_signing_policy(root, ada, tmp_path, verdict):
    root.install(tmp_path).with_suffix(".namespaces").write_text(DENYING["denied after"])
    assert "does not let it sign" in verdict(ada)
    assert verdict(root.person("O=Lab,CN=Bob")) == "trusted"


def test_a_roots_namespaces_cover_an_intermediate_only_once_that_is_installed(root, tmp_path, verdict):
    branch = root.authority("O=Lab,CN=Branch [G2]")
    ada, path = branch.person("DC=org,CN=Ada"), install_without_policy(root, tmp_path)
    own = 'TO Issuer SELF PERMIT Subject "/O=Lab/CN=Branch [G2]"\n'
    path.write_text(own + 'TO Issuer "/O=Lab/CN=Branch [G2]" PERMIT Subject "/DC=org/.*"')
    assert "does not let it sign" in verdict(ada)
    install_without_policy(branch, tmp_path)
    assert verdict(ada) == "trusted"
    assert "does not let it sign" in verdict(branch.person("O=Lab,CN=Ada"))
    path.write_text(own)
    assert "Branch [G2] has no signing policy" in verdict(ada)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from([*PERMIT.split(), *"\"'\\#\n(*", "DENY", PERMIT, '"/CN=(?i)"', '"/[[:x:]]"'])))
def test_any_namespaces_text_gives_rules_or_a_reason(words):
    text = " ".join(words)
    try:
        rules = list(namespaces_rules(text, "/CN=Root"))
    except ValueError:
        return
    assert len(rules) <= text.count("Subject")
