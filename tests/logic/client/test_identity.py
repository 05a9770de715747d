"""One caller's identity never reaches another, and the newest credentials count."""

import itertools
from contextvars import ContextVar

import pytest
import requests

import solrroute
from tests.support import eventually
from tests.support.fake_solr import FakeSolr, healthy
from tests.support.loopback import site_fixture

site = site_fixture(adapters=("sockets", "aiohttp"), schemes=("https",))

BASIC = "Basic dTpw"  # u:p
user = ContextVar("user", default="nobody")


def signing(name):
    def sign(request):
        request.headers["Authorization"] = name or user.get()
        return request

    return sign


def set_cookie(seen):
    return *healthy(seen), {"Set-Cookie": f"login={seen.headers['Authorization']}; Path=/"}


def sent(site, header):
    return [seen.headers.get(header) for seen in site.requests("/select")]


def test_auth_objects_share_no_cookie_and_no_connection(site):
    site.leader.respond, cluster = set_cookie, site.cluster()
    ann, bob = (site.client(cluster, auth=signing(name)) for name in ("ann", "bob"))
    for solr in (ann, bob, ann.with_options(auth=signing("cy")), ann.with_options(token="t"), ann):
        site.call(solr.search, "x")
    assert sent(site, "Cookie") == [None] * 5
    *ports, anns_again = (seen.client_port for seen in site.requests("/select"))
    assert (len(set(ports)), anns_again) == (4, ports[0])


def test_a_view_for_each_request_does_not_pile_up_connections(site, monkeypatch):
    monkeypatch.setattr("solrroute._net.http.idle.MAX_IDLE_PER_NODE", 3)
    solr = site.client()
    for name in "abcdefgh":
        site.call(solr.with_options(auth=signing(name)).search, "x")
    eventually(lambda: len(site.leader.connections) <= 3, timeout=5)


def test_an_inherited_session_keeps_its_cookies_from_other_credentials(site):
    site.leader.respond, session = set_cookie, requests.Session()
    session.headers["Team"], session.verify = "search", site.verify
    cluster = site.cluster(session=session, auth=signing("ann"))
    ann, bob = site.client(cluster), site.client(cluster, auth=signing("bob"))
    cy = ann.with_options(timeout=9)
    cy.auth = signing("cy")
    for solr in (ann, bob, cy, ann.with_options(token="t"), bob, ann.with_options(timeout=9)):
        site.call(solr.search, "x")
    assert sent(site, "Cookie") == [None, None, None, None, "login=bob", "login=ann"]
    assert set(sent(site, "Team")) == {"search"}


@pytest.mark.parametrize("way", ["token", "auth", "hook"])
def test_the_callers_code_sees_the_callers_context(site, way):
    hooked, session = [], requests.Session()
    session.hooks["response"].append(lambda response, **_: hooked.append(user.get()))
    options = {"token": user.get, "auth": signing(None), "session": session}
    solr = site.client(**{name: options[name] for name in (way.replace("hook", "session"),)})
    site.leader.awake.clear()  # so that probes go too
    for name in ("ann", "bob"):
        reset = user.set(name)
        site.call(solr.search, name)
        user.reset(reset)
    assert site.requests("/admin/info/key")
    if way == "hook":
        assert set(hooked) == {"ann", "bob"}
        return
    for seen in site.requests(""):
        expected = [name for name in ("ann", "bob") if f"q={name}" in seen.path] or ["ann", "bob"]
        assert seen.headers["Authorization"].removeprefix("Bearer ") in expected


@pytest.mark.parametrize("way", ["attribute", "view", "cluster", "attribute over cluster"])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"token": "t"}, {"auth": ("u", "p")}, BASIC),
        ({"token": "t"}, {"auth": signing("ann")}, "ann"),
        ({"auth": ("u", "p")}, {"token": "t"}, "Bearer t"),
        ({"auth": signing("ann")}, {"token": "t"}, "Bearer t"),
    ],
)
def test_the_newer_credentials_count(site, way, old, new, expected):
    if way == "cluster":
        solr = site.client(site.cluster(**old), **new)
    elif way == "view":
        solr = site.client(**old).with_options(**new)
    else:
        solr = site.client(site.cluster(**old)) if "cluster" in way else site.client(**old)
        setattr(solr, *next(iter(new.items())))
    site.call(solr.search, "x")
    assert sent(site, "Authorization") == [expected]


@pytest.mark.parametrize("old", [{}, {"token": "t"}])
def test_credentials_set_afterwards_reach_the_state_source(old, request):
    server = FakeSolr()
    request.addfinalizer(server.close)
    server.respond = lambda seen: (401, {})
    with solrroute.connect(server.url, "books", lazy=True, **old) as solr:
        solr.auth = ("u", "p")
        solr.with_options().token = "only for the view"
        with pytest.raises(solrroute.RejectedError):
            solr.search("x")
    assert {seen.headers["Authorization"] for seen in server.seen} == {BASIC}


def test_a_token_function_is_asked_for_each_request(site):
    tokens = (f"token{number}" for number in itertools.count())
    solr = site.client(token=tokens.__next__)
    site.call(solr.search, "x"), site.call(solr.search, "x")
    with pytest.raises(solrroute.ConfigurationError) as caught:
        site.call(solr.with_options(token="hunter2\r\nX: y").search, "x")
    assert len(set(sent(site, "Authorization"))) == 2
    assert "hunter2" not in str(caught.value)


def test_an_auth_object_takes_only_the_authorities_from_the_environment(site, monkeypatch):
    proxy = site.serve(None)
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", site.verify)
    solr = site.client(auth=signing("ann"), verify=True, timeout=5)
    assert site.call(solr.search, "x").hits == 1


def test_a_session_from_get_session_is_honoured(site):
    with site.cluster().client("books", auth=signing("ann"), verify=site.verify) as solr:
        own = {"Team": "search", "User-Agent": "mine", "Accept-Encoding": "identity"}
        solr.get_session().headers.update(own)
        solr.search("x")
    assert site.requests("/select")[0].headers.items() >= {"Authorization": "ann", **own}.items()
