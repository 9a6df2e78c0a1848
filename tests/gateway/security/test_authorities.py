"""The CA folder, as IGTF's packages and fetch-crl leave it."""

import pytest

from gateway.security.trust import Trust
from jobmanagers.faults import JobError
from tests.lab.pki import Holder, key_for


@pytest.fixture(scope="module")
def root():
    return Holder.root()


@pytest.fixture(scope="module")
def ada(root):
    return root.person("O=Lab,CN=Ada")


@pytest.fixture
def verdict(tmp_path):
    def verdict(holder):
        try:
            Trust(tmp_path).identify(holder.proxy().chain)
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


def test_files_that_hold_no_authority_are_passed_over(root, ada, tmp_path, verdict):
    root.install(tmp_path).with_suffix(".namespaces").write_text("TO Issuer SELF PERMIT Subject '.*'")
    (tmp_path / "12345678.0").write_text("no certificate")
    (tmp_path / "87654321.0").symlink_to("gone")
    assert verdict(ada) == "trusted"
