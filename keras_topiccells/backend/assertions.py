"""Checks on values that are known only when a graph runs. `checks` has those on Python values."""

import tensorflow as tf


def assert_condition(
    condition: tf.Tensor, rule: str, value: tf.Tensor, shown: tf.Tensor | str | None = None
) -> tf.Tensor:
    """Return `value`, after an assertion that all elements of `condition` are true.

    The error message is `rule`, followed by `shown` or, by default, `value`.
    """
    message = [f"{rule}, got", value if shown is None else shown]
    with tf.control_dependencies([tf.Assert(tf.reduce_all(condition), message, summarize=20)]):
        return tf.identity(value)
