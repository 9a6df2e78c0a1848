"""The checks of who gets in: the map files, the VOs, the pools of accounts and the bans."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from gateway.checks.accounts import account_problem, checked_account, readable_mapping
from gateway.config import Config, ConfigError
from gateway.security import fqans
from gateway.security.ban_orders import read_orders
from gateway.security.bans import check_spelling
from gateway.security.gridmap import GridMap
from gateway.security.gridmapdir import PoolAccount, holder_of, in_pool, is_pool, read_accounts
from gateway.security.rules import read_mapping, read_rules, read_vomsdir
from gateway.security.trust import Trust
from jobmanagers.faults import JobError, describe_error
from jobmanagers.findings import Finding, ok, problem, warning

_IGNORED = "correct the line, which is ignored until then"
_MAP_TO_AN_ACCOUNT = "map it to an ordinary account that exists"


def mappings(config: Config) -> Iterator[Finding]:
    """Check the grid-mapfile and the voms-mapfiles, and the accounts that they name."""
    try:
        mapping = read_mapping(config)
    except OSError as error:
        example = "/O=Site/CN=Subject" if error.filename == str(config.security.grid_mapfile) else "/vo/*"
        yield problem(describe_error(error), f'make it, with a line such as: "{example}" account')
        return
    yield from (problem(text, _IGNORED) for text in (*mapping.gridmap.problems, *mapping.vomsmap.problems))
    yield from _subjects(mapping.gridmap, config)
    for line in mapping.vomsmap.lines:
        for name in line.accounts:
            if text := account_problem(name, config):
                yield problem(f"{line.source}: {text}", _MAP_TO_AN_ACCOUNT)
    text = f"{len(mapping.gridmap.accounts)} in {config.security.grid_mapfile}"
    if mapping.vomsmap.lines:
        yield ok(f"{text}, and {len(mapping.vomsmap.lines)} for FQANs")
    elif mapping.gridmap.accounts:
        yield ok(text)
    else:
        yield warning(text, "add a line for each user who has a certificate")


def _subjects(gridmap: GridMap, config: Config) -> Iterator[Finding]:
    identities = defaultdict(set)
    for subject, names in gridmap.accounts.items():
        for name in names:
            try:
                if not is_pool(name):
                    identities[checked_account(name, config).name].add(subject)
            except JobError as error:
                yield problem(f"{subject}: {error}", _MAP_TO_AN_ACCOUNT)
    for name, subjects in identities.items():
        if len(subjects) > 1:
            text = f"{len(subjects)} identities share the account {name}, and can reach each other's files and proxies"
            yield warning(text, "give each an account of its own, unless they trust each other")


def vos(config: Config) -> Iterator[Finding]:
    """Check the vomsdir, and that it has each VO that a voms-mapfile names."""
    settings = config.security
    try:
        trust = Trust(settings.ca_dir, settings.signing_policies)
    except OSError:
        return  # The check of the authorities reports that.
    try:
        voms = read_vomsdir(config, trust)
    except OSError as error:
        yield problem(describe_error(error), "set security.voms_dir to a folder with a VO/HOST.lsc for each server")
        return
    yield from (problem(text, "correct it; until then that server's attributes are refused") for text in voms.problems)
    for path, authority in voms.missing_authorities():
        yield problem(f"{path} names {authority}, which is not installed", f"install it in {settings.ca_dir}")
    patterns = [line.pattern for line in readable_mapping(config).vomsmap.lines]
    if unknown := sorted({fqans.vo_of(pattern) for pattern in patterns if not voms.knows(pattern)}):
        text = f"{settings.voms_dir} has no .lsc file for {', '.join(unknown)}, so their mappings let nobody in"
        yield warning(text, "add VO/HOST.lsc for each VO that the site supports")
    if voms.vos:
        yield ok(f"{', '.join(sorted(voms.vos))} in {settings.voms_dir}")


def pools(config: Config) -> Iterator[Finding]:
    """Check that each pool has accounts that exist, and that some are free."""
    named, folder = readable_mapping(config).accounts, config.security.gridmapdir
    wanted = sorted(filter(is_pool, named))
    if folder is None:
        if wanted:
            yield problem(f"the pools {', '.join(wanted)} have no gridmapdir", "set security.gridmapdir")
        return
    try:
        accounts = read_accounts(folder)
    except OSError as error:
        yield problem(describe_error(error), "make the folder, with an empty file named after each pool account")
        return
    known = {lease for account in accounts for lease in account.leases}
    if broken := sorted(path.name for path in folder.glob("*%*") if path.name not in known):
        text = f"{len(broken)} leases in {folder} are linked to no account, such as {broken[0]}"
        yield problem(text, "if the folder was copied, copy it again with its hard links; otherwise remove them")
    for pool in wanted:
        yield from _pool(pool, [account for account in accounts if in_pool(account.name, pool)], named, config)


def _pool(pool: str, accounts: list[PoolAccount], named: set[str], config: Config) -> Iterator[Finding]:
    folder = config.security.gridmapdir
    more = f"make accounts such as {pool[1:]}001, and an empty file of each name in {folder}"
    if not accounts:
        yield problem(f"the pool {pool} has no accounts", more)
        return
    if faults := [text for account in accounts if (text := account_problem(account.name, config))]:
        text = f"{len(faults)} accounts of the pool {pool} cannot be used; for one, {faults[0]}"
        yield problem(text, f"make each an ordinary account, or remove its file from {folder}")
    for account in accounts:
        if len(account.holders) > 1:
            text = f"{account.name} is leased to {len(account.holders)} identities, so none of them gets it"
            yield problem(text, f"remove all but one of {', '.join(account.leases)} from {folder}")
        if account.name in named:
            text = f"a rule names {account.name}, so the pool {pool} does not lease it"
            yield warning(text, f"map that rule to the pool, or remove the account's file from {folder}")
    free = sum(not account.leases and account.name not in named for account in accounts)
    text = f"{pool} has {len(accounts)} accounts, of which {free} are free"
    yield ok(text) if free else warning(text, f"run `gridgate admin leases --free`, or {more}")


def bans(config: Config) -> Iterator[Finding]:
    """Check that the bans can be read, and that each line of the ban files matches someone."""
    try:
        read_orders(config)
    except OSError as error:
        yield problem(describe_error(error), "correct it, or remove it and its bans; until then nobody is let in")
    paths = list(map(str, config.security.ban_files))
    if not paths:
        return
    try:
        rules = read_rules(config)
    except ConfigError:
        return  # The other checks report the other settings and files.
    except OSError as error:
        if error.filename in paths:
            yield problem(describe_error(error), "correct it; until then nobody is let in")
        return
    accounts: list[PoolAccount] = []
    if config.security.gridmapdir:
        with suppress(OSError):
            accounts = read_accounts(config.security.gridmapdir)
    holders = [holder_of(lease) for account in accounts for lease in account.leases]
    findings = {}
    for ban in rules.bans.entries:
        path, _, line = ban.source.rpartition(", ")
        try:
            if not ban.is_known:
                check_spelling(ban.name, holders, (account.name for account in accounts))
        except ValueError as error:
            findings[ban.source] = problem(f"{ban.source}: {error}", "correct it; until then it bans nobody")
            continue
        if rules.can_apply(ban):
            continue
        if fqans.is_pattern(ban.name):
            text = f"{path}: the FQAN on {line} is of no VO in {config.security.voms_dir}"
        else:
            text = f"{path}: the name on {line} is neither in the grid-mapfile nor an installed authority"
        findings[text] = warning(text, "check its spelling; if it is right, the ban will apply if that is ever let in")
    yield from findings.values() or [ok(f"every line of {' and '.join(paths)} applies")]
