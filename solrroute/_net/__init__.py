"""The clock, threads, HTTP and ZooKeeper. It knows nothing of Solr's routing."""
