"""Compares sets of documents: a rebuild's copy with what it sent, and Solr with its source."""
