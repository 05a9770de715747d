"""How a field is named in a request, what Solr stores for a value, and what that is in Python."""
