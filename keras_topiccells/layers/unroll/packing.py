"""Splits a padded batch into blocks that exclude most of its padding.

Valid timesteps move to the start of their row, and rows are sorted by decreasing length, so the
active rows at any timestep are a prefix of the batch::

    time    0 1 2 3 4 5 6 7
           +-------+---+---+
    row 0  |x x x x|x x|x x|
    row 1  |x x x x|x x|x .|        a block is a range of timesteps of the first rows;
    row 2  |x x x x|x .+---+        the dots are the remaining padding
    row 3  |x x x .|. .|
           +-------+---+

With two batch shards, each block is split again into its even and its odd rows. Consecutive blocks
then belong to different shards and are independent, so two cores can run them in parallel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_topiccells.layers.unroll.indexing import flatten_timesteps, gather_flat_rows


class Block(NamedTuple):
    """Consecutive timesteps of the longest rows of one shard."""

    indices: tf.Tensor  # [length, row_count], into the batch reshaped to [batch * time, ...]
    masks: list[tf.Tensor]  # one [length, row_count] mask, or empty
    length: tf.Tensor
    row_count: tf.Tensor

    def gather_valid_rows(self, values: tf.Tensor) -> tf.Tensor:
        """Flatten `[length or more, row_count, ...]` values, and drop the padding."""
        if self.masks:
            return gather_flat_rows(values, tf.where(tf.reshape(self.masks[0], [-1]))[:, 0])
        return flatten_timesteps(values)[: self.length * self.row_count]

    def scatter_valid_rows(self, values: tf.Tensor, padded_length: tf.Tensor) -> tf.Tensor:
        """Invert `gather_valid_rows`: return `[padded_length, row_count, n]`, padded with zeros."""
        if self.masks:
            indices = tf.cast(tf.where(self.masks[0]), tf.int32)
            return tf.scatter_nd(indices, values, [padded_length, self.row_count, values.shape[1]])
        values = tf.reshape(values, [self.length, self.row_count, values.shape[1]])
        return tf.pad(values, [[0, padded_length - self.length], [0, 0], [0, 0]])


class Packing:
    """The blocks of one batch.

    Args:
        inputs: `[batch, time, ...]`.
        mask: `[batch, time]`, False at padding, or None.
        block_length: the maximum number of timesteps in a block.
        shard_count: the number of batch shards.
        use_buckets: limit the number of distinct row counts, since XLA compiles for each one.
    """

    def __init__(
        self,
        inputs: tf.Tensor,
        mask: tf.Tensor | None,
        block_length: tf.Tensor,
        shard_count: int,
        use_buckets: bool,
    ) -> None:
        batch, time = tf.shape(inputs)[0], tf.shape(inputs)[1]
        self.shard_count, self._mask = shard_count, None
        if mask is None:
            order, row_counts = tf.range(batch), tf.fill([time], batch)
            self._indices = tf.range(time)[:, None] + tf.range(batch) * time
        else:
            lengths = tf.reduce_sum(tf.cast(mask, tf.int32), axis=1)
            order = tf.argsort(lengths, direction="DESCENDING", stable=True)
            timesteps = tf.range(tf.maximum(tf.reduce_max(lengths), 0))[:, None]
            self._mask = timesteps < tf.gather(lengths, order)
            active_counts = tf.reduce_sum(tf.cast(self._mask, tf.int32), 1)
            row_counts = _round_row_counts(active_counts, batch, use_buckets)
            # In `valid_indices`, timestep j of row r is at offset sum(lengths[:r]) + j.
            valid_indices = tf.cast(tf.where(tf.reshape(mask, [-1]))[:, 0], tf.int32)
            offsets = timesteps + tf.gather(tf.cumsum(lengths, exclusive=True), order)
            # Padding refers to the first valid timestep, so that every index is in range.
            self._indices = tf.gather(valid_indices, tf.where(self._mask, offsets, 0))
        self._shard_rows = [order[shard::shard_count] for shard in range(shard_count)]

        # A block starts where the row count changes, and every `block_length` timesteps after that.
        timesteps = tf.range(tf.size(row_counts))
        time_in_block = (timesteps - tf.searchsorted(-row_counts, -row_counts)) % block_length
        starts = tf.cast(tf.where(tf.equal(time_in_block, 0))[:, 0], tf.int32)
        self.block_count = tf.size(starts) * shard_count
        self._boundaries = tf.concat([starts, [tf.size(row_counts)]], axis=0)
        self._row_counts = row_counts

        # Find each element's index in the concatenated blocks, which follow one row of zeros.
        sizes = self._boundaries[1:] - starts
        shard_sizes = (row_counts[:, None] + tf.range(shard_count - 1, -1, -1)) // shard_count
        offsets = (  # [time, shard]
            (tf.cumsum(row_counts, exclusive=True) + 1 - time_in_block * row_counts)[:, None]
            + tf.repeat(sizes, sizes)[:, None] * tf.cumsum(shard_sizes, axis=1, exclusive=True)
            + time_in_block[:, None] * shard_sizes
        )
        rank = tf.math.invert_permutation(order)
        self._unpack_indices = (
            tf.gather(tf.transpose(offsets), rank % shard_count) + (rank // shard_count)[:, None]
        )
        if mask is not None:
            step_numbers = tf.cumsum(tf.cast(mask, tf.int32), axis=1) * tf.cast(mask, tf.int32)
            padded_indices = tf.pad(self._unpack_indices, [[0, 0], [1, 0]])
            self._unpack_indices = tf.gather(padded_indices, step_numbers, batch_dims=1)

    def shard_batch(self, tensors: list[tf.Tensor]) -> list[list[tf.Tensor]]:
        """Return each shard's rows of `[batch, ...]` tensors, by decreasing sequence length."""
        return [[tf.gather(each, rows) for each in tensors] for rows in self._shard_rows]

    def merge_shards(self, shards: Sequence[list[tf.Tensor]]) -> list[tf.Tensor]:
        """Invert `shard_batch`."""
        rank = tf.math.invert_permutation(tf.concat(self._shard_rows, 0))
        return [tf.gather(tf.concat(parts, 0), rank) for parts in zip(*shards)]

    def get_block(self, index: tf.Tensor) -> Block:
        """Return the block at `index`, which belongs to shard `index % shard_count`."""
        start = self._boundaries[index // self.shard_count]
        stop = self._boundaries[index // self.shard_count + 1]
        rows = slice(index % self.shard_count, self._row_counts[start], self.shard_count)
        indices = self._indices[start:stop, rows]
        masks = [] if self._mask is None else [self._mask[start:stop, rows]]
        return Block(indices, masks, stop - start, tf.shape(indices)[1])

    def create_array(self, spec: tf.TensorSpec) -> tf.TensorArray:
        """Return an array for `write_block` and `unpack_array`; `spec` is `[None, ...]`."""
        array = tf.TensorArray(
            spec.dtype, self.block_count + 1, infer_shape=False, element_shape=spec.shape
        )
        return array.write(0, tf.zeros([1, *spec.shape[1:]], spec.dtype))

    def unpack_array(self, array: tf.TensorArray) -> tf.Tensor:
        """Return the values of all blocks as `[batch, time, ...]`, with zeros as padding."""
        return tf.gather(array.concat(), self._unpack_indices)


def write_block(array: tf.TensorArray, index: tf.Tensor, values: tf.Tensor) -> tf.TensorArray:
    """Write the `[length, row_count, ...]` values of the block at `index`."""
    return array.write(index + 1, tf.reshape(values, [-1, *array.element_shape[1:]]))


def _round_row_counts(active_counts: tf.Tensor, batch: tf.Tensor, use_buckets: bool) -> tf.Tensor:
    """Round each timestep's number of active rows up to the number of rows that it computes."""
    if not use_buckets:
        return tf.minimum((active_counts + 7) // 8 * 8, batch)
    buckets = tf.constant([16 << n for n in range(27)])
    row_counts = tf.minimum(tf.gather(buckets, tf.searchsorted(buckets, active_counts)), batch)
    # A saving under 20%, as in a batch of similar lengths, does not justify more compilations.
    has_savings = tf.reduce_sum(row_counts) * 10 < 8 * batch * tf.size(row_counts)
    return tf.where(has_savings, row_counts, batch)
