"""One batch of our cells in tfa's `BasicDecoder`, beside baseline cells."""

import cells
import tensorflow as tf
from tensorflow_addons import seq2seq


def wrap_in_decoder(cell, create_state):
    decoder = seq2seq.BasicDecoder(cell, seq2seq.TrainingSampler())

    def run_network(x, condition, mask, training=None):
        state = (
            create_state(condition) if create_state else [tf.zeros([x.shape[0], cell.output_size])]
        )
        lengths = tf.math.count_nonzero(mask, 1, dtype=tf.int32)
        outputs, *_ = decoder(x, initial_state=state, sequence_length=lengths, training=training)
        return outputs.rnn_output * tf.cast(mask, x.dtype)[:, :, None]

    return [decoder], run_network


def measure_rows(options):
    return cells.measure_rows(options, wrap_in_decoder)
