"""What a class of documents says of a field beyond its type, as in `Annotated[str, Text()]`."""

from dataclasses import dataclass
from typing import Literal

__all__ = ["Location", "Name", "Text", "Type", "Vector"]


@dataclass(frozen=True)
class Text:
    """Text that is searched by its words. A plain `str` is an exact value.

    Attributes:
        type: The schema's field type, such as `text_en` for English.
    """

    type: str = "text_general"


@dataclass(frozen=True)
class Location:
    """A place on earth, as text such as `"52.52,13.40"`: the latitude, and then the longitude."""


@dataclass(frozen=True)
class Vector:
    """A list of floats that `knn` searches.

    Attributes:
        dimensions: How many it has.
        similarity: How two are compared.
    """

    dimensions: int
    similarity: Literal["cosine", "dot_product", "euclidean"] = "cosine"


@dataclass(frozen=True)
class Type:
    """Another of the schema's field types than the one that the Python type would get.

    Attributes:
        name: Such as `pint` or `pfloat`.
    """

    name: str


@dataclass(frozen=True)
class Name:
    """The field's name in Solr, where that is not the attribute's.

    Attributes:
        name: Such as `dc:title`.
    """

    name: str
