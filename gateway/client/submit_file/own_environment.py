"""Which of this process's variables `getenv` sends with a job."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from gateway.client.submit_file.statements import truth

# These are never sent. A job gets a proxy by delegation, and the site sets the rest.
_GRID = re.compile(r"(X509|BEARER_TOKEN|SCITOKEN|GRIDGATE|_CONDOR).*|CONDOR_CONFIG", re.IGNORECASE)
# The next are sent only if the file gives their whole names.
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CRED|COOKIE|AUTH(?!OR)|KEYS?(_|$)|(^|_)(PASS|PWD|PAT|PW)(_|$)"
)
_SECRET_VALUE = re.compile(r"://[^/\s]*@|eyJ[\w-]{8,}\.[\w-]{8,}\.|PRIVATE KEY|(?i:password|token|secret)=")
_OF_THIS_MACHINE = re.compile(
    r"_|PATH|HOME|USER(NAME)?|LOGNAME|SHELL|SHLVL|(OLD)?PWD|TE?MP(DIR)?|HOST(NAME|TYPE)?|OSTYPE|MAIL|LANG(UAGE)?|ENV"
    r"|(WAYLAND_)?DISPLAY|(COLOR)?TERM\w*|TMUX\w*|STY|PS[1-4]|PROMPT_COMMAND|LS_?COLORS|LESS\w*|PAGER|EDITOR|VISUAL"
    r"|(MAN|INFO|PYTHON|CLASS|MODULE|C|LIBRARY_|PKG_CONFIG_)PATH|PYTHON(HOME|STARTUP)|PERL5LIB|(JAVA|R|GEM)_HOME"
    r"|R_LIBS\w*|LOADEDMODULES|MODULESHOME|\w+_VISIBLE_DEVICES|(?i:\w+_proxy)|\w+_CA_(BUNDLE|CERTS)|_.*"
    r"|(LD|DYLD|LC|SSH|XDG|DBUS|GPG|BASH|SUDO|CONDA|MAMBA|VIRTUAL|PYENV|LMOD|SSL_CERT|GLOBUS|VOMS|SLURM|PBS|XPC)_.*"
    r"|(GNOME|KDE|GTK|QT|VSCODE|HOMEBREW|SYSTEMD)_.*|KRB5.*"
)


def own_variables(wanted: str) -> tuple[dict[str, str], str]:
    """Return the variables that a value of `getenv` chooses, and a sentence that says which they are."""
    patterns = re.findall(r"[^\s,;]+", wanted.upper())
    if len(patterns) == 1 and patterns[0] in ("TRUE", "FALSE", "YES", "NO", "T", "F", "1", "0"):
        patterns = ["*"] if truth(patterns[0]) else ["!*"]
    excluded = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    included = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    sent, withheld = {}, []
    for name, value in sorted(os.environ.items()):
        if not _matches(name, included) or _matches(name, excluded):
            continue
        is_secret = _SECRET_NAME.search(name.upper()) or _SECRET_VALUE.search(value)
        is_unfit = is_secret or _OF_THIS_MACHINE.fullmatch(name) or not (name.isidentifier() and value.isprintable())
        if _GRID.fullmatch(name) or (is_unfit and name.upper() not in included):
            withheld.append(name)
        else:
            sent[name] = value
    if not withheld and {name.upper() for name in sent} <= set(included):
        return sent, ""  # The file itself says what is sent.
    report = f"the job gets {', '.join(sent) or 'no variable'} from here"
    if withheld:
        report += f". It does not get {', '.join(withheld)}, which are secret or belong to this machine"
    return sent, report


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern) for pattern in patterns)
