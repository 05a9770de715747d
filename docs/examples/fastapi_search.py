"""The search of two shops that share a collection: typos, facets, variants, distance and vectors.

pip install fastapi uvicorn
export SOLR_SOURCE=zk1:2181/solr SOLR_COLLECTION=products
python fastapi_search.py     # creates the collection, and loads a few products
uvicorn fastapi_search:app   # /acme/search?q=runing+shoe&brand=Stride
"""

import os
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Query, Request

import solrroute.aio
from solrroute import facets, fields, query

SEARCHED = {"name": 3, "description": 1}
FACETS = {
    "brands": facets.terms("brand", multi_select=True),
    "prices": facets.ranges("price", 0, 200, 50),
}
TOPICS = [{"shoe", "shoes", "boot", "sneaker", "footwear"}, {"tent", "camping"}, {"kettle", "tea"}]


@dataclass
class Product:
    id: str  # its model, an exclamation mark and its own name, so that variants share a shard
    shop: str
    model: str
    name: Annotated[str, fields.Text("text_en")]
    description: Annotated[str, fields.Text("text_en")]
    brand: str
    price: float
    sold: int
    store: Annotated[str, fields.Location()]
    embedding: Annotated[list[float], fields.Vector(len(TOPICS) + 1)]


def embed(text):
    """It only counts the words of a few topics. Put your embedding model here."""
    words = set(text.lower().split())
    return [*(float(len(words & topic)) for topic in TOPICS), 0.1]


@asynccontextmanager
async def lifespan(app):
    source, collection = os.environ["SOLR_SOURCE"], os.environ["SOLR_COLLECTION"]
    async with solrroute.aio.connect(source, collection) as solr:
        app.state.solr = solr.with_options(timeout=5)
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/{shop}/search")
async def search(
    request: Request,
    shop: Literal["acme", "bolt"],  # a real one would take this from the visitor's login
    q: str = "",
    brand: Annotated[list[str] | None, Query()] = None,
    lat: Annotated[float | None, Query(ge=-90, le=90)] = None,
    lon: Annotated[float | None, Query(ge=-180, le=180)] = None,
    by_meaning: bool = False,
    cursor: str | None = None,
):
    solr = request.app.state.solr.scoped(query.term("shop", shop))
    filters = [query.any_of("brand", brand)] if brand else []
    near = None if lat is None or lon is None else ("store", lat, lon)
    try:
        wanted = query.everything()
        if has_words := bool(q.strip()):
            wanted = query.text(q, SEARCHED, typos=True, prefix_last=True, phrase_boost=2)
        wanted = wanted.boost_by("sold")
        if by_meaning:
            wanted = query.fuse(wanted, query.knn("embedding", embed(q), top_k=3))
        page = await solr.find(
            wanted,
            filters=[*filters, query.within(*near, km=50)] if near else filters,
            near=near,
            collapse="model",
            suggest=has_words,
            facets=FACETS,
            highlight="name",
            cursor=cursor,
            into=Product,
        )
    except solrroute.UnavailableError as error:
        raise HTTPException(503, "Search is unavailable.") from error
    except solrroute.ConfigurationError as error:
        raise HTTPException(400, str(error)) from error  # a damaged cursor, or too long a text
    return {
        "total": page.total,
        "products": [
            {
                "name": product.name,
                "name_html": page.highlights[product.id]["name"],
                "price": product.price,
                "variants": page.groups[product.id],
                "km": page.distances.get(product.id),
            }
            for product in page.documents
        ],
        "did_you_mean": page.suggestion,
        **{name: {b.value: b.count for b in page.facets[name].buckets} for name in FACETS},
        "next_cursor": page.next_cursor,
    }


def products():
    berlin, paris = "52.52,13.40", "48.86,2.35"
    for shop, name, description, brand, price, sold, store, sizes in [
        ("acme", "Running shoe", "Light, for the road", "Stride", 89, 900, berlin, "SML"),
        ("acme", "Hiking boot", "A stiff shoe for trails", "Crag", 149, 40, paris, "ML"),
        ("acme", "Dome tent", "For camping in any weather", "Crag", 199, 0, berlin, "M"),
        ("bolt", "Canvas sneaker", "A shoe for every day", "Plain", 39, 300, berlin, "SM"),
        ("bolt", "Steel kettle", "For tea", "Plain", 25, 70, paris, "M"),
    ]:
        model, embedding = f"{shop} {name}", embed(f"{name} {description}")
        for size in sizes:
            values = name, description, brand, price, sold, store, embedding
            yield Product(f"{model}!{size}", shop, model, *values)


def load():
    collection = os.environ["SOLR_COLLECTION"]
    with solrroute.connect(os.environ["SOLR_SOURCE"], collection, lazy=True) as solr:
        solr.admin.migrate(collection, Product, shards=2)
        print(solr.index(products(), commit=True))


if __name__ == "__main__":
    load()
