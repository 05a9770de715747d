"""Holds one set of documents against another, in the form that a schema stores them."""
