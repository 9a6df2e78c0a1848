"""The installed certificate authorities, with the signing policies and revocation lists of each."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from gateway.security import ca_files
from gateway.security.names import comparable, subject_text, unescape
from gateway.security.proxies import Chain
from gateway.security.revocations import Revocations, read_revocations
from gateway.security.signing_policies import SigningPolicy, namespaces_rules, signing_policy_rules, wildcard_rules

SETTING = "security.signing_policies"
SitePolicies = Mapping[str, Sequence[str]]  # that setting's value


@dataclass(frozen=True)
class Authority:
    """An installed certificate authority."""

    certificate: x509.Certificate
    policies: tuple[SigningPolicy, ...]  # from its own files and the setting; they may also cover its intermediates
    revocations: Revocations

    @property
    def name(self) -> str:
        return subject_text(self.certificate.subject)

    def revocation_problem(self, now: float) -> str:
        """Return why its revocation list cannot be relied on, or ""."""
        if self.revocations.valid_until < now:
            end = datetime.fromtimestamp(self.revocations.valid_until, UTC)
            return f"the revocation list of {self.name} ran out on {end:%F}: run fetch-crl"
        if self.revocations.problem:
            return f"the revocation list of {self.name} {self.revocations.problem}"
        return ""


class Authorities:
    """The authorities in the CA folder. The folder is read once, when this object is made."""

    def __init__(self, folder: Path, site_policies: SitePolicies) -> None:
        self._files = ca_files.find_ca_files(folder)
        self._site_policies = site_policies
        self.installed = {
            certificate: _read_authority(certificate, paths, site_policies)
            for certificate, paths in self._files.by_authority.items()
        }
        self.names = {comparable(authority.name) for authority in self.installed.values()}

    def check_issuers(self, chain: Chain, now: float) -> float:
        """Check each certificate of a verified chain, which has no proxies, against the rules for its issuer.

        Returns the time when the first of the revocation lists expires. Raises ValueError, with the reason, if a check
        fails or cannot be made.
        """
        valid_until = float("inf")
        for position, issued in enumerate(chain[:-1], 1):
            issuer = chain[position]
            above = [self.installed[signer] for signer in chain[position:] if signer in self.installed]
            authority = above[0]
            _check_policies(issued, authority.certificate, above)
            if problem := authority.revocation_problem(now):
                raise ValueError(problem)
            if issuer != authority.certificate:
                self._check_uninstalled(issued, issuer, above)
            elif issued.serial_number in authority.revocations.serials:
                raise ValueError(f"the certificate of {subject_text(issued.subject)} is revoked")
            valid_until = min(valid_until, authority.revocations.valid_until)
        return valid_until

    def _check_uninstalled(self, issued: x509.Certificate, issuer: x509.Certificate, above: list[Authority]) -> None:
        """Check a certificate whose issuer is an intermediate that came with the chain and is not installed.

        No revocation list is read for such an issuer. `above` has the installed authorities above it, nearest first.
        """
        if _policies_for(issuer, above):
            _check_policies(issued, issuer, above)
        stem = ca_files.hashed_stem(issuer)
        if above[0].revocations.named_in or any(path.stem == stem for path in self._files.unused):
            name = subject_text(issuer.subject)
            raise ValueError(f"the authority {name} is not installed here, so its revocations cannot be checked")

    def problems(self) -> Iterator[tuple[str, str]]:
        """Yield each fault in the authorities' certificates and policies that shuts users out, with its remedy."""
        for path, reason in self._files.unreadable.items():
            yield f"{path} is passed over: {reason}", "reinstall or remove it"
        for authority in self.installed.values():
            for policy in authority.policies:
                if policy.problem:
                    yield f"{authority.name} vouches for nobody: {policy.source}: {policy.problem}", "correct it"
            if not authority.policies and not _policies_for(authority.certificate, self._with_ancestors(authority)):
                remedy = f"install its .signing_policy, or list its names in {SETTING}"
                yield f"{authority.name} has no signing policy, so it vouches for nobody", remedy
        for name in self._site_policies:
            if comparable(unescape(name)) not in self.names:
                remedy = "write the authority's name as /O=Site/CN=Authority, or remove the entry"
                yield f"{SETTING}: {name} is not an installed authority", remedy

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Yield each file or rule that may not do what the admin intended, with its remedy."""
        for path, reason in self._files.unused.items():
            yield f"{path} is passed over: {reason}", "correct that, or remove the file"
        for authority in self.installed.values():
            sources = [policy.source for policy in authority.policies]
            if SETTING in sources and len(sources) > 1:
                text = f"{authority.name} has a policy in {sources[0]}, which {SETTING} can narrow but not widen"
                yield text, "keep one of the two"
            for policy in authority.policies:
                denied = {rule.issuer for rule in policy.rules if not rule.permits}
                for issuer in sorted(denied - self.names):
                    yield f"{policy.source} has a DENY for {issuer}, which is not installed", "check that name"

    def _with_ancestors(self, authority: Authority) -> list[Authority]:
        """Return the authority and the installed authorities above it, found by their names."""
        found = [authority]
        for child in found:  # The list grows during the loop.
            for parent in self.installed.values():
                if parent.certificate.subject == child.certificate.issuer and parent not in found:
                    found.append(parent)
        return found


def _policies_for(issuer: x509.Certificate, above: Sequence[Authority]) -> list[SigningPolicy]:
    """Return the policies that apply to an issuer: all of its own, and those of higher authorities that name it."""
    return [
        policy
        for authority in above
        for policy in authority.policies
        if authority.certificate == issuer or policy.rules_for(issuer.subject)
    ]


def _check_policies(issued: x509.Certificate, issuer: x509.Certificate, above: Sequence[Authority]) -> None:
    """Raise ValueError unless the issuer has a signing policy, and all of its policies allow the subject."""
    name, subject = subject_text(issuer.subject), subject_text(issued.subject)
    policies = _policies_for(issuer, above)
    if not policies:
        raise ValueError(f"{name} has no signing policy at this site, so it may not vouch for {subject}")
    for policy in policies:
        if not policy.allows(issuer.subject, issued.subject):
            source = f"{policy.source}: {policy.problem}" if policy.problem else policy.source
            raise ValueError(f"the signing policy of {name} does not let it sign {subject} ({source})")


def _read_authority(certificate: x509.Certificate, paths: list[Path], site_policies: SitePolicies) -> Authority:
    """Read an authority's signing policies and revocation lists from its files and the site's setting."""
    name = subject_text(certificate.subject)
    # IGTF's files under the hashes are links to the one under the alias.
    policy_files = {os.path.realpath(path): path for path in paths if path.suffix in ca_files.POLICY_SUFFIXES}
    policies = [_read_policy(path, certificate.subject) for path in policy_files.values()]
    for key, patterns in site_policies.items():
        if comparable(unescape(key)) == comparable(name):
            try:
                policies.append(SigningPolicy(SETTING, tuple(wildcard_rules(name, patterns))))
            except ValueError as error:
                policies.append(SigningPolicy(SETTING, problem=str(error)))
    named_in = next((path.name for path in paths if ca_files.names_revocation_list(path)), "")
    lists = [path for path in paths if ca_files.is_revocation_list(path)]
    return Authority(certificate, tuple(policies), read_revocations(lists, certificate, named_in))


def _read_policy(path: Path, authority: x509.Name) -> SigningPolicy:
    """Read a policy file. A faulty one gives a policy with a `problem`, which allows no subject."""
    try:
        text = ca_files.read_ca_file(path).decode()
        if path.suffix == ".namespaces":
            rules = namespaces_rules(text, subject_text(authority))
        else:
            rules = signing_policy_rules(text)
        policy = SigningPolicy(path.name, tuple(rules))
    except ValueError as error:
        return SigningPolicy(path.name, problem=str(error))
    if not any(rule.permits for rule in policy.rules_for(authority)):
        return SigningPolicy(path.name, policy.rules, "it permits this authority no name")
    return policy
