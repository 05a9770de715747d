"""A pysolr-compatible SolrCloud client that follows the cluster and fails over by itself."""

import importlib
import logging
from typing import TYPE_CHECKING

logging.getLogger("solrroute").addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from solrroute._public import *  # noqa: F403
else:
    # Loaded on first use, because pytest imports this package for its plugin in every run.
    def __getattr__(name):
        if name in ("aio", "discovery", "errors", "facets", "query", "sandbox"):
            return importlib.import_module(f"solrroute.{name}")
        public = importlib.import_module("solrroute._public")
        if name == "__all__" or name in public.__all__:
            return globals().setdefault(name, getattr(public, name))
        raise AttributeError(f"module 'solrroute' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
