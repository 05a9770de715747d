"""A self-healing ZooKeeper session and watches on it. The only home of kazoo."""
