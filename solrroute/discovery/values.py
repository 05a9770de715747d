"""JSON values as the registry stores them."""

import json
from collections.abc import Mapping

from solrroute.errors import ConfigurationError

# ZooKeeper drops the connection over about 1 MiB, and etcd refuses 1.5 MiB.
MAX_VALUE_BYTES = 512 * 2**10


def encode_value(value: object) -> bytes:
    try:
        # Not orjson, which would turn NaN into null.
        data = json.dumps(
            value, allow_nan=False, ensure_ascii=False, separators=(",", ":")
        ).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"The value cannot be stored as JSON: {error}") from error
    if len(data) > MAX_VALUE_BYTES:
        raise ConfigurationError(
            f"The value takes {len(data):,} bytes, and the limit is {MAX_VALUE_BYTES:,}."
        )
    return data


def comparable(value: object) -> object:
    """A form of a JSON value in which true is not 1, as it is to Python."""
    if isinstance(value, Mapping):
        return {name: comparable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return (value,) if isinstance(value, bool) else value
