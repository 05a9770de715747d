"""Seeded documents of about 350 bytes, and a server that accepts anything, after a delay."""

import asyncio
import contextlib
import itertools
import random
import subprocess
import sys

import orjson

_random = random.Random(1)
WORDS = [
    "".join(_random.choices("abcdefghijklmnopqrstuvwxyz", k=_random.randint(4, 9)))
    for _ in range(5000)
]
_TEMPLATES = [
    {
        "title_t": " ".join(_random.choices(WORDS, k=5)),
        "body_t": " ".join(_random.choices(WORDS, k=26)),
        "author_s": _random.choice(WORDS),
        "tags_ss": _random.choices(WORDS, k=2),
        "year_i": _random.randint(1900, 2025),
    }
    for _ in range(5000)
]
_VERSION = 1_812_345_678_901_234_567
_KINDS = {"s": "StrField", "t": "TextField", "i": "IntPointField"}
_SCHEMA = {
    "uniqueKey": "id",
    "fieldTypes": [{"name": name, "class": f"solr.{kind}"} for name, kind in _KINDS.items()],
    "fields": [{"name": "id", "type": "s"}],
    "dynamicFields": [
        *({"name": f"*_{name}", "type": name} for name in _KINDS),
        {"name": "*_ss", "type": "s", "multiValued": True},
    ],
    "copyFields": [],
}


def documents(count):
    for number in range(count):
        yield {"id": f"doc{number}", **_TEMPLATES[number % len(_TEMPLATES)]}


@contextlib.contextmanager
def stub(delay=0):
    """Gives the base URL. Each reply has the number of the request, as `seen`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", __name__, str(delay)], **pipes) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/solr"


def _answer(head, body):
    """The schema and the receipts, which it costs the client something to read and to apply."""
    if b"versions=true" in head:
        ids = [document["id"] for document in orjson.loads(body)]
        return {"adds": [each for id_ in ids for each in (id_, _VERSION)]}
    return {"schema": _SCHEMA, **_SCHEMA} if b"showDefaults" in head else {}


async def _serve_until_input_closes(delay):
    async def accept_everything(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
                asked = await reader.readexactly(int(length or 0))
                body = orjson.dumps({**reply, **_answer(head, asked), "seen": next(numbers)})
                if delay and (b"/update" in head or b"rows=10" in head):
                    await asyncio.sleep(delay)
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    reply, numbers = {"responseHeader": {"status": 0}, "uniqueKey": "id"}, itertools.count()
    server = await asyncio.start_server(accept_everything, "127.0.0.1", 0, limit=2**22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve_until_input_closes(float(sys.argv[1])))
