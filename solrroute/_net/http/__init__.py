"""An HTTP client that knows whether a request was sent, and can abort it. It knows no Solr."""
