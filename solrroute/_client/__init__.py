"""`Solr`, `AsyncSolr` and `Cluster`: their verbs and options, and the state in each process."""
