"""Real programs for the Windows and Arm machines of a pool that emulates them."""

import subprocess

from tests.lab.needs import need_programs
from tests.lab.user import succeeded

COMPILERS = {"windows": "x86_64-w64-mingw32-gcc", "windows32": "i686-w64-mingw32-gcc", "arm": "aarch64-linux-gnu-gcc"}

# Prints what it was built for, and then each argument on a line of its own.
HELLO = r"""
#include <stdio.h>
int main(int argc, char **argv) {
#if defined _WIN32
    puts("windows");
#elif defined __aarch64__
    puts("arm");
#endif
    for (int i = 1; i < argc; i++) puts(argv[i]);
    return 0;
}
"""


def build(target, path, source=HELLO):
    """Compile C source into the program `path`, for one of `COMPILERS`."""
    need_programs(COMPILERS[target])
    command = [COMPILERS[target], "-x", "c", "-", "-o", path]
    succeeded(subprocess.run(command, input=source, capture_output=True, text=True))
    return path
