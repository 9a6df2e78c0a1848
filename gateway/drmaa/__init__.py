"""DRMAA 1.0 over a gateway, with the names of PyPI's drmaa. `import drmaa` gives it too. See docs/drmaa.md."""

from gateway.drmaa.const import *
from gateway.drmaa.errors import *
from gateway.drmaa.session import Session as Session
from gateway.drmaa.template import JobTemplate as JobTemplate
from gateway.drmaa.version import VERSION as VERSION
from gateway.drmaa.version import __version__ as __version__
