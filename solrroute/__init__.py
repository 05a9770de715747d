"""A pysolr-compatible SolrCloud client that follows the cluster and fails over by itself."""

import importlib
import logging
import sys
from typing import TYPE_CHECKING

logging.getLogger("solrroute").addHandler(logging.NullHandler())

# Released pickles name these modules. Their classes are public, so this package stands in for them.
for _former in ("indexing", "indexing.report", "rebuilding", "rebuilding.plan"):
    sys.modules[f"{__name__}.{_former}"] = sys.modules[__name__]

if TYPE_CHECKING:
    from solrroute._public import *  # noqa: F403
else:
    # Loaded on first use, because pytest imports this package for its plugin in every run.
    def __getattr__(name):
        if name in ("aio", "discovery", "errors", "facets", "fields", "query", "sandbox"):
            return importlib.import_module(f"solrroute.{name}")
        public = importlib.import_module("solrroute._public")
        if name == "__all__" or name in public.__all__:
            return globals().setdefault(name, getattr(public, name))
        raise AttributeError(f"module 'solrroute' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
