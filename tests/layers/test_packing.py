import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.layers.unroll.indexing import gather_flat_rows
from keras_topiccells.layers.unroll.packing import Packing, write_block


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 12)),
    block_length=st.integers(1, 5),
    shard_count=st.integers(1, 3),
    density=st.none() | st.floats(0, 1),
    use_buckets=st.booleans(),
)
def test_blocks_contain_valid_timesteps_in_order_and_unpack(
    shape, block_length, shard_count, density, use_buckets
):
    values = np.arange(1, np.prod(shape) + 1).reshape(*shape, 1)
    valid = np.random.default_rng(0).random(shape) < (1 if density is None else density)
    mask = None if density is None else tf.constant(valid)
    packing = Packing(
        tf.constant(values), mask, tf.constant(block_length), shard_count, use_buckets
    )
    shards = packing.shard_batch([tf.range(shape[0])])
    assert packing.merge_shards(shards)[0].numpy().tolist() == list(range(shape[0]))

    array, sequences = packing.create_array(tf.TensorSpec([None, 1], tf.int64)), [[] for _ in valid]
    for index in range(packing.block_count):
        block = packing.get_block(index)
        gathered = gather_flat_rows(tf.constant(values), block.indices)
        gathered = block.scatter_valid_rows(block.gather_valid_rows(gathered), block.length)
        array = write_block(array, index, gathered)
        block_mask = block.masks[0].numpy() if block.masks else np.ones(gathered.shape[:2], bool)
        rows = shards[index % shard_count][0].numpy()
        for row, column, column_mask in zip(rows, gathered.numpy().T[0], block_mask.T):
            sequences[row] += column[column_mask].tolist()
    assert sequences == [row[row_mask, 0].tolist() for row, row_mask in zip(values, valid)]
    np.testing.assert_array_equal(packing.unpack_array(array), values * valid[:, :, None])
