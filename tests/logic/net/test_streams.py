import threading

from solrroute._net.streams import MAX_BACKLOG, observable
from tests.support import eventually


def mailbox_of(on_next, on_completed=None):
    mailboxes = []
    stream = observable(lambda mailbox: mailboxes.append(mailbox) or (lambda: None))
    stream.subscribe(on_next, on_completed=on_completed)
    return mailboxes[0]


def test_a_subscriber_far_behind_skips_ahead_in_order():
    seen, go, done = [], threading.Event(), threading.Event()
    mailbox = mailbox_of(lambda value: go.wait() and seen.append(value), done.set)
    for number in range(10_000):
        mailbox.put_changed(number)
    mailbox.end()
    go.set()
    assert done.wait(30)
    assert seen == sorted(seen)
    assert seen[-1] == 9999
    assert len(seen) <= MAX_BACKLOG + 1


def test_a_subscriber_that_raises_keeps_hearing(caplog):
    seen = []
    mailbox = mailbox_of(lambda value: seen.append(1 / value))
    for number in (0, 1, 1, 2):
        mailbox.put_changed(number)
    eventually(lambda: seen == [1, 0.5])
    assert "ZeroDivisionError" in caplog.text
