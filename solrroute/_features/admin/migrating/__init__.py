"""Makes a schema fit a class of documents, and changes synonyms."""
