"""Makes `import drmaa` give `gateway.drmaa`, unless PyPI's package of that name is installed.

The wheel has this file at its top. In the same folder, Python prefers a package to it. Later folders are searched here.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

for _folder in sys.path:
    _spec = PathFinder.find_spec("drmaa", [_folder])
    if _spec and _spec.loader and _spec.submodule_search_locations:
        sys.modules["drmaa"] = module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules["drmaa"])
        break
else:
    from gateway.drmaa.alias import take_name

    take_name()
