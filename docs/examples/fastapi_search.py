"""A faceted, highlighted and paged search of the films that come with Solr.

pip install fastapi uvicorn
solrroute create zk1:2181/solr films
export SOLR_SOURCE=zk1:2181/solr SOLR_COLLECTION=films
python fastapi_search.py SOLR_FOLDER/example/films/films.json   # loads them, once
uvicorn fastapi_search:app                                      # /search?q=love&genre=Comedy
"""

import json
import os
import sys
from contextlib import asynccontextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request
from pydantic import BaseModel

import solrroute.aio
from solrroute import facets, query

SEARCHED = {"name": 3, "directed_by": 2, "genre": 1}
FACETS = {
    # Solr makes genre_str, with each genre as a whole, when it guesses the field genre.
    "genres": facets.terms("genre_str", limit=10, multi_select=True),
    "years": facets.ranges("initial_release_date", date(2000, 1, 1), date(2020, 1, 1), "+1YEAR"),
}


class Film(BaseModel):
    id: str
    name: str
    directed_by: list[str] = []
    initial_release_date: datetime | None = None


@asynccontextmanager
async def lifespan(app):
    source, collection = os.environ["SOLR_SOURCE"], os.environ["SOLR_COLLECTION"]
    async with solrroute.aio.connect(source, collection) as solr:
        app.state.solr = solr.with_options(timeout=5)
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/search")
async def search(
    request: Request,
    q: str = "",
    genre: Annotated[list[str] | None, Query()] = None,
    cursor: str | None = None,
):
    try:
        page = await request.app.state.solr.find(
            query.text(q, SEARCHED) if q.strip() else query.everything(),
            filters=[query.any_of("genre_str", genre)] if genre else [],
            cursor=cursor,
            facets=FACETS,
            highlight=["name"],
            into=Film,
        )
    except solrroute.UnavailableError as error:
        raise HTTPException(503, "Search is unavailable.") from error
    except solrroute.ConfigurationError as error:
        raise HTTPException(400, str(error)) from error  # a damaged cursor, or too long a text
    return {
        "total": page.total,
        "films": [
            {**film.model_dump(), "name_html": page.highlights[film.id]["name"]}
            for film in page.documents
        ],
        "genres": {bucket.value: bucket.count for bucket in page.facets["genres"].buckets},
        "years": {bucket.value.year: bucket.count for bucket in page.facets["years"].buckets},
        "next_cursor": page.next_cursor,
        "is_partial": page.is_partial,
    }


def load(path):
    """From the first film, ".45", Solr would guess that names are numbers."""
    types = {"name": "text_general", "initial_release_date": "pdate"}
    fields = [{"name": name, "type": kind, "multiValued": False} for name, kind in types.items()]
    with solrroute.connect(os.environ["SOLR_SOURCE"], os.environ["SOLR_COLLECTION"]) as solr:
        solr.request("POST", "schema", json={"add-field": fields})
        print(solr.index(json.loads(Path(path).read_bytes()), commit=True))


if __name__ == "__main__":
    load(sys.argv[1])
