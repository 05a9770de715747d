"""The judge of health on more replicas than a real cluster here could hold."""

import threading

import solrroute
from solrroute._features.admin.asking import REQUESTS_AT_ONCE

FINGERPRINT = {"versionsHash": 1, "numVersions": 1, "maxVersionEncountered": 1}


def test_problems_asks_every_replica_but_only_some_at_a_time(plot, fakes):
    def respond(seen):
        if "getFingerprint" in seen.path:
            with changed:
                waiting.add(seen.client_port)
                counts.append(len(waiting))
                changed.notify_all()
                # Any that the client would send beyond the bound have time to arrive.
                changed.wait_for(lambda: len(waiting) > REQUESTS_AT_ONCE, 0.1)
                waiting.remove(seen.client_port)
        return 200, {"responseHeader": {"status": 0}, "fingerprint": FINGERPRINT}

    changed, waiting, counts = threading.Condition(), set(), []
    plot.collection({f"shard{number}": [each.url for each in fakes] for number in range(100)})
    for fake in fakes:
        fake.respond = respond
    with solrroute.Cluster(plot.source) as cluster:
        assert cluster.admin.problems() == []
    assert len(counts) == 200
    assert max(counts) <= REQUESTS_AT_ONCE
