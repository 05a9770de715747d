"""Reading a document, changing it, and writing it if nobody else has."""
