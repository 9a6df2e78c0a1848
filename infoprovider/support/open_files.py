"""The limit of open files. Each kind of work that callers can multiply gets a fixed share of it.

| Process | Shares                                                                                          |
|---------|-------------------------------------------------------------------------------------------------|
| server  | 5/16 for connections, 1/4 for job contacts' ports, 1/4 for agents, and 1/16 for callbacks       |
| agent   | 5/8 for transfers, 1/8 for fork jobs, 1/16 each for tools and terminals, 1/64 for idle sockets  |
"""

import resource

MAX_OPEN_FILES = 1 << 16


def share_of_open_files(fraction: float) -> int:
    """Return a fraction of the limit that the gateway's processes have. The launcher raises it to the hard limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, int(min(hard, MAX_OPEN_FILES) * fraction))
