import base64
import hmac
import time

import orjson
import pytest
import requests

import solrroute
from solrroute.sandbox import Sandbox
from solrroute.sandbox.servers import QUICK_JVM
from tests.support import eventually

KEY = b"k" * 32


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def signed_token(key):
    claims = {"iss": "test", "sub": "reader", "exp": int(time.time()) + 3600}
    text = ".".join(encoded(orjson.dumps(part)) for part in ({"alg": "HS256"}, claims))
    return f"{text}.{encoded(hmac.digest(key, text.encode(), 'sha256'))}"


@pytest.mark.long
def test_a_bearer_token_against_solrs_jwt_plugin():
    jwk = {"kty": "oct", "alg": "HS256", "k": encoded(KEY)}
    plugin = {"class": "solr.JWTAuthPlugin", "blockUnknown": True, "iss": "test", "jwk": jwk}
    with Sandbox(nodes=1, java_options=[*QUICK_JVM, "-Dsolr.modules=jwt-auth"]) as sandbox:
        sandbox.create_collection("books")
        url = sandbox.nodes[0].url
        with solrroute.ZooKeeperAccessor(sandbox.source) as zk:
            zk.client().set("/security.json", orjson.dumps({"authentication": plugin}))
        eventually(lambda: requests.get(f"{url}/books/select").status_code == 401)

        with solrroute.connect(url, "books", token=lambda: signed_token(KEY)) as solr:
            solr.add({"id": "1"}, commit=True)
            assert solr.search("*:*").hits == 1
            forged = signed_token(b"x" * 32)
            with pytest.raises(solrroute.RejectedError) as caught:
                solr.with_options(token=forged).search("*:*")
    assert caught.value.status == 401
    assert forged not in str(caught.value)
