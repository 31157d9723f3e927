"""Parts of the keys that say which nodes are alike. A new field of the facts is in each key that does not name it."""

import operator
from collections.abc import Callable, Hashable

from msgspec import Struct

from gresgen.facts.schema import Driver


def fields_except(record: type[Struct], *left_out: str) -> Callable[[object], Hashable]:
    """Return a function that gives the values of all of a record's other fields."""
    return operator.attrgetter(*(field for field in record.__struct_fields__ if field not in left_out))


_DRIVER = fields_except(Driver, "params")


def driver_key(driver: Driver | None) -> Hashable:
    return driver and (_DRIVER(driver), *driver.params, *driver.params.values())
