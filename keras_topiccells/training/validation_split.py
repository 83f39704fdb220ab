"""Holding out validation pairs."""

import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from keras_topiccells.models.corpus import Condition, Pair

_MAX_VALIDATION_SIZE = 2000  # more would cost training data without improving the estimate


def split_pairs(
    pairs: Sequence[Pair[Condition]],
    fraction: float,
    get_strata: Callable[[Condition], Iterable[Hashable]] = lambda _: (),
) -> tuple[list[Pair[Condition]], list[Pair[Condition]]]:
    """Return the training and the validation pairs.

    All texts of an input go to one side, so that validation measures unseen inputs, unless there
    are too few inputs. The split hashes `repr(condition)` and uses no seed, so further training
    holds out the same pairs.

    Args:
        get_strata: returns the classes that a condition belongs to, such as its slots. Most pairs
            of each class stay in training.
    """
    remaining_count = min(int(fraction * len(pairs)), _MAX_VALIDATION_SIZE)
    keys = [repr(condition) for condition, _ in pairs]
    if len(set(keys)) * fraction < 3:
        keys = [repr(pair) for pair in pairs]
    group_sizes, validation_keys = Counter(keys), set()
    strata = {key: set(get_strata(condition)) for key, (condition, _) in zip(keys, pairs)}
    totals = Counter(stratum for key in keys for stratum in strata[key])
    quotas = {stratum: (total - 1) // 2 for stratum, total in totals.items()}
    for key in sorted(group_sizes, key=lambda key: zlib.crc32(key.encode())):
        size = group_sizes[key]
        if size <= min([remaining_count, *(quotas[stratum] for stratum in strata[key])]):
            validation_keys.add(key)
            remaining_count -= size
            quotas.update({stratum: quotas[stratum] - size for stratum in strata[key]})
    return (
        [pair for pair, key in zip(pairs, keys) if key not in validation_keys],
        [pair for pair, key in zip(pairs, keys) if key in validation_keys],
    )
