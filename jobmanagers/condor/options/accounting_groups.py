"""Check the accounting group that a request names. The group decides whose share of the pool the job uses."""

import re
from collections.abc import Collection, Mapping

from jobmanagers.condor.options.commands import GROUP_KEYS, refusal
from jobmanagers.faults import Cause

_NAME = r"[\w-]+(?:\.[\w-]+)*"

_GROUP = re.compile(rf'\\?"?({_NAME})\\?"?')


def check_group(given: Mapping[str, str], account: str, allowed: Collection[str], site_allows: Collection[str]) -> None:
    """Refuse a group that is neither in `allowed` nor a subgroup of one. HTCondor ignores case in these names.

    `given` holds the `condorsubmit` pairs. `site_allows` holds keys, in lower case, that may have any value.
    """
    for key, value in given.items():
        if key.lower() not in GROUP_KEYS or key.lower() in site_allows:
            continue
        if key.lower() == "accounting_group_user":
            if value != account:
                raise refusal(key, f"your jobs here are charged to {account}; write that, or leave this out")
            continue
        group = _group_in(key, value, account)
        if not any(f"{group.lower()}.".startswith(f"{name.lower()}.") for name in allowed):
            yours = f"; you may use {', '.join(sorted(allowed))}" if allowed else ""
            problem = f"the site has not opened the group {group} to you, in condor.accounting_groups{yours}"
            raise refusal(key, problem, Cause.NOT_AUTHORISED)


def with_group(pairs: Mapping[str, str], default: str | None) -> dict[str, str]:
    """Return checked pairs with their group, or else `default`, in the command `accounting_group`.

    HTCondor charges no group for `+AcctGroup` alone, and takes quotes as part of a name. `+AccountingGroup` is already
    what the negotiator reads, so it stays.
    """
    others, groups = {}, set()
    for key, value in pairs.items():
        if key.lower() in ("accounting_group", "+acctgroup") and (found := _GROUP.fullmatch(value)):
            groups.add(found[1])
        else:
            others[key] = value
    if len({group.lower() for group in groups}) > 1:
        raise refusal("accounting_group", "+AcctGroup names another group; give only one of them")
    if default and not groups and "+accountinggroup" not in map(str.lower, others):
        groups.add(default)
    return others | {"accounting_group": min(groups)} if groups else others


def _group_in(key: str, value: str, account: str) -> str:
    """Return the group that the value names. `+AccountingGroup` has the form GROUP.USER, and USER must be `account`."""
    if key.lower() == "+accountinggroup":
        if found := re.fullmatch(rf'\\?"({_NAME})\.{re.escape(account)}\\?"', value):
            return found[1]
        raise refusal(key, f'this could pass the job off as another user\'s than {account}; write "GROUP.{account}"')
    if found := _GROUP.fullmatch(value):
        return found[1]
    raise refusal(key, f"{value[:200]!r} is not the name of a group")
