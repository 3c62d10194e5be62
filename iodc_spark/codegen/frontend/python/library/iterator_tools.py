"""`itertools`. As in `iteration`, each function calls `iter` at once, and returns a generator."""

from collections.abc import Iterator
from typing import Any

from iodc_spark.codegen.frontend.python.library.iteration import convert_index
from iodc_spark.codegen.frontend.python.library.protocols import (
    fall_back,
    pack_arguments,
    release_tuple,
)
from iodc_spark.codegen.frontend.python.library.registry import implement_function


@implement_function("itertools.chain")
def _chain_iterables(*iterables: Any) -> Any:
    return _flatten_iterables(iterables)


@implement_function("itertools.chain.from_iterable")
def _flatten_iterables(iterables: Any, /) -> Any:
    return (item for iterable in iterables for item in iterable)


@implement_function("itertools.islice")
def _slice_iterable(iterable: Any, first: Any, /, *rest: Any) -> Any:
    start, stop = (first or 0, rest[0]) if rest else (0, first)
    if len(rest) > 1 or type(start) is not int or start < 0:
        fall_back("`islice` with these bounds")
    if stop is not None and (type(stop) is not int or stop < start):
        fall_back("`islice` with these bounds")
    return _generate_slice(iter(iterable), start, stop)


def _generate_slice(iterator: Any, start: int, stop: int | None) -> Iterator[Any]:
    if stop != 0:
        for index, item in enumerate(iterator):
            if index >= start:
                yield item
            if index + 1 == stop:
                return


@implement_function("itertools.pairwise")
def _pair_items(iterable: Any, /) -> Any:
    return _generate_pairs(iter(iterable))


def _generate_pairs(iterator: Any) -> Iterator[Any]:
    for previous in iterator:
        for item in iterator:
            yield previous, item
            previous = item
        return


@implement_function("itertools.accumulate")
def _accumulate_items(iterable: Any, func: Any = None) -> Any:
    return _generate_totals(iter(iterable), func)


def _generate_totals(iterator: Any, function: Any) -> Iterator[Any]:
    for total in iterator:
        yield total
        for item in iterator:
            total = total + item if function is None else function(total, item)
            yield total
        return


@implement_function("itertools.combinations")
def _combine_items(iterable: Any, r: Any) -> Any:
    length = convert_index(r)
    if length < 0:
        fall_back("`combinations` of a negative length")
    return _generate_combinations(tuple(iterable), length)


def _generate_combinations(items: Any, length: int) -> Iterator[Any]:
    indexes = list(range(length))
    position = 0 if length <= len(items) else -1
    while position >= 0:
        yield tuple([items[index] for index in indexes])
        position = length - 1
        while position >= 0 and indexes[position] == len(items) - length + position:
            position -= 1
        if position >= 0:
            first = indexes[position] + 1
            for offset in range(length - position):
                indexes[position + offset] = first + offset


@implement_function("itertools.product")
def _multiply_iterables(*iterables: Any, repeat: Any = 1) -> Any:
    pools = pack_arguments()
    for iterable in iterables:
        pools += pack_arguments(tuple(iterable))
    if type(repeat) is not int or repeat not in (1, 2):
        fall_back("`product` with this `repeat`")
    if repeat == 2:
        pools += pools
    return (release_tuple(items) for items in _generate_product(pools))


def _generate_product(pools: Any) -> Iterator[Any]:
    if not pools:
        yield pack_arguments()
        return
    for items in _generate_product(pools[:-1]):
        for item in pools[-1]:
            yield items + pack_arguments(item)


@implement_function("itertools.permutations")
def _permute_items(iterable: Any, r: Any = None) -> Any:
    items = tuple(iterable)
    length = len(items) if r is None else convert_index(r)
    if length < 0:
        fall_back("`permutations` of a negative length")
    return _generate_permutations(items, length)


def _generate_permutations(items: Any, length: int) -> Iterator[Any]:
    """A depth-first search, in which `candidate` is the next index to try after `indexes`."""
    indexes: list[int] = []
    candidate = 0 if length <= len(items) else len(items)
    while True:
        if len(indexes) == length:
            yield tuple([items[index] for index in indexes])
            candidate = len(items)
        while candidate in indexes:
            candidate += 1
        if candidate < len(items):
            indexes.append(candidate)
            candidate = 0
        elif indexes:
            candidate = indexes.pop() + 1
        else:
            return


@implement_function("itertools.groupby")
def _group_items(iterable: Any, key: Any = None) -> Any:
    return _generate_groups(iter(iterable), key)


def _generate_groups(iterator: Any, key: Any) -> Iterator[Any]:
    item: Any = None
    item_key: Any = None
    has_item, group_index = False, 0

    def fetch_item() -> bool:
        """Returns whether there is an item that no group has yielded or skipped."""
        nonlocal item, item_key, has_item
        if not has_item:
            for item in iterator:
                item_key, has_item = item if key is None else key(item), True
                if item_key != item_key:  # CPython would compare it by identity
                    fall_back("`groupby` with a NaN key")
                break
        return has_item

    def generate_group(group_key: Any, index: int) -> Iterator[Any]:
        nonlocal has_item
        while index == group_index and fetch_item() and group_key == item_key:
            has_item = False
            yield item

    while fetch_item():
        group_key = item_key
        yield group_key, generate_group(group_key, group_index)
        group_index += 1
        while fetch_item() and group_key == item_key:
            has_item = False


@implement_function("itertools.zip_longest")
def _zip_longest(first: Any, second: Any, /, *, fillvalue: Any = None) -> Any:
    return _generate_padded_pairs(iter(first), iter(second), fillvalue)


def _generate_padded_pairs(first: Any, second: Any, padding: Any) -> Iterator[Any]:
    while True:
        left, right, has_item = padding, padding, False
        for left in first:  # noqa: B007
            has_item = True
            break
        for right in second:  # noqa: B007
            has_item = True
            break
        if not has_item:
            return
        yield left, right


@implement_function("itertools.count")
def _count_from(start: Any = 0, step: Any = 1) -> Any:
    if type(start) is not int or type(step) is not int:
        fall_back("`count` of numbers that are not ints")
    return _generate_count(start, step)


def _generate_count(number: int, step: int) -> Iterator[int]:
    while True:
        yield number
        number += step


@implement_function("itertools.repeat")
def _repeat_item(object: Any, times: Any) -> Any:
    return (object for _ in range(times))


@implement_function("itertools.cycle")
def _cycle_items(iterable: Any, /) -> Any:
    return _generate_cycle(iter(iterable))


def _generate_cycle(iterator: Any) -> Iterator[Any]:
    items = []
    for item in iterator:
        items.append(item)
        yield item
    while items:
        yield from items


@implement_function("itertools.starmap")
def _map_arguments(function: Any, iterable: Any, /) -> Any:
    return (function(*arguments) for arguments in iterable)


@implement_function("itertools.compress")
def _select_flagged(data: Any, selectors: Any) -> Any:
    return (item for item, flag in zip(data, selectors, strict=False) if flag)


@implement_function("itertools.filterfalse")
def _reject_items(predicate: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if not (item if predicate is None else predicate(item)))


@implement_function("itertools.takewhile")
def _take_while(predicate: Any, iterable: Any, /) -> Any:
    return _generate_prefix(predicate, iter(iterable))


def _generate_prefix(predicate: Any, iterator: Any) -> Iterator[Any]:
    for item in iterator:
        if not predicate(item):
            return
        yield item


@implement_function("itertools.dropwhile")
def _drop_while(predicate: Any, iterable: Any, /) -> Any:
    return _generate_suffix(predicate, iter(iterable))


def _generate_suffix(predicate: Any, iterator: Any) -> Iterator[Any]:
    is_dropping = True
    for item in iterator:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item
