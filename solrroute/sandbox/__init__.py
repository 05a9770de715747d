"""Real servers on loopback ports, which tests and demos can break at will. POSIX only."""

import importlib
from typing import TYPE_CHECKING

_HOMES = {"EtcdSandbox": "etcd", "Sandbox": "solrcloud", "StandaloneSandbox": "standalone"}
__all__ = ["EtcdSandbox", "Sandbox", "StandaloneSandbox"]

if TYPE_CHECKING:
    from solrroute.sandbox.etcd import EtcdSandbox
    from solrroute.sandbox.solrcloud import Sandbox
    from solrroute.sandbox.standalone import StandaloneSandbox
else:
    # Loaded on first use, so that the pytest plugin in this package works without the extra.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'solrroute.sandbox' has no attribute {name!r}")
        from solrroute._extras import needs_extra

        with needs_extra("sandbox"):
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
