"""Reading a whole collection, or a stream: what to ask each shard, and how far it has got."""
