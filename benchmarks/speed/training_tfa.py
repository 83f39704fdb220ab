"""Baselines: the generators' networks around tfa's `BasicDecoder`, with provided weights.

They reuse the library's penalty, copy mechanism and negative sampling, which involve no loop.
"""

import tensorflow as tf
import tensorflow_addons as tfa

from keras_topiccells import semantic_cost
from keras_topiccells.backend import tensorflow_namespace
from keras_topiccells.models.topics.checklist import add_copy_logits
from keras_topiccells.training.losses import sample_candidates

MASKED_LOGIT = -1e9
RANDOM = tf.random.Generator.from_seed(0)


class Cell(tf.keras.layers.AbstractRNNCell):
    """A cell from a function `(inputs, state) -> (output, state)`."""

    def __init__(self, step, state, width):
        super().__init__()
        self.step, self.sizes, self.width = step, tuple(x.shape[1] for x in state), width

    state_size = property(lambda self: self.sizes)
    output_size = property(lambda self: self.width)

    def call(self, inputs, state):
        return self.step(inputs, *state)


def unroll_decoder(step, inputs, state, width, mask):
    """Return the outputs of all steps. The inputs are already projected, which is faster."""
    decoder = tfa.seq2seq.BasicDecoder(
        Cell(step, state, width),
        tfa.seq2seq.TrainingSampler(),
        maximum_iterations=tf.shape(inputs)[1],
    )
    lengths = tf.math.count_nonzero(mask, 1, dtype=tf.int32)
    return decoder(inputs, initial_state=state, sequence_length=lengths)[0].rnn_output


def apply_lstm_gates(z, c, extra=None):
    i, f, g, o = tf.split(z, 4, 1)
    c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
    c = c if extra is None else c + extra
    return tf.sigmoid(o) * tf.tanh(c), c


def apply_dense(w, name, *inputs):
    y = tf.tensordot(tf.concat(inputs, -1), w[f"{name}/kernel"], 1)
    return tf.nn.bias_add(y, w[f"{name}/bias"]) if f"{name}/bias" in w else y


def sum_cross_entropy(targets, logits):
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))


def compute_act_loss(w, batch, dropout, training):
    table, cell, gate = w["embedding/embeddings"], "forward/cell/cell", "forward/cell/gate"
    size, units = w[f"{cell}/action_kernel"].shape
    slot_count, mask = w[f"{gate}/w_wr/bias"].shape[0], batch["targets"] != 0

    def step_cell(inputs, h, c, d):
        z, r = tf.split(inputs, [4 * units, slot_count], 1)
        r += 0.5 * h @ w[f"{gate}/w_hr/kernel"] + d @ w[f"{gate}/w_dr/kernel"]
        next_d = d * tf.pad(tf.sigmoid(r), [[0, 0], [size - slot_count, 0]], constant_values=1)
        z += next_d @ w[f"{cell}/action_gate_kernel"] + h @ w[f"{cell}/recurrent_kernel"]
        h, c = apply_lstm_gates(z, c, tf.tanh(next_d @ w[f"{cell}/action_kernel"]))
        return tf.concat([h, d - next_d], 1), (h, c, next_d)

    x = tf.nn.dropout(tf.gather(table, batch["inputs"]) * table.shape[1] ** 0.5, dropout)
    inputs = tf.concat([apply_dense(w, cell, x), apply_dense(w, f"{gate}/w_wr", x)], 2)
    zeros = tf.zeros([tf.shape(x)[0], units])
    outputs = unroll_decoder(step_cell, inputs, (zeros, zeros, batch["action"]), units + size, mask)
    h, spent = tf.split(outputs, [units, size], 2)
    o = apply_dense(w, "forward/projection", tf.nn.dropout(h[mask], dropout))
    logits = o @ tf.transpose(table) + w["forward/word_bias"]
    remaining = batch["action"] - tf.reduce_sum(tf.where(mask[..., None], spent, 0.0), 1)
    penalty = semantic_cost(remaining[:, -slot_count:], spent, mask, per_feature=True)
    return sum_cross_entropy(batch["targets"][mask], logits) + tf.reduce_sum(penalty)


def compute_topic_loss(w, batch, dropout, training):
    def apply_dropout(x):  # one mask for each text
        return tf.nn.dropout(x, dropout, [tf.shape(x)[0], 1, x.shape[2]])

    def embed_tokens(ids):
        return (
            tf.gather(table, tf.gather(indices, tf.where((ids >= 4) & (ids < 24), 3, ids))) * scale
        )

    def compute_pointer_scores(name, query):
        query, by_status = tf.split(apply_dense(w, f"pointer/{name}", query), [width, 4], 2)
        status = tf.reduce_sum(tf.one_hot(batch["status"], 4) * by_status[:, :, None], 3)
        return tf.matmul(query, keys, transpose_b=True) / scale + status

    def step_cell(z, h, c, coverage):
        query = h @ w["attention/query_layer/kernel"]
        scores = tf.reduce_sum(tf.tanh(memory + query[:, None]) * v, 2)
        a = tf.nn.softmax(tf.where(present, coverage * scores, MASKED_LOGIT))
        z += tf.reduce_sum(a[:, :, None] * e, 1) @ w_topic + h @ w["cell/recurrent_kernel"]
        h, c = apply_lstm_gates(z, c)
        return h, (h, c, tf.nn.relu(coverage - a * rate))

    # The sampled softmax's words. Only their embedding rows are computed.
    words = indices = tf.range(w["prior"].shape[0])
    correction, mask = 0.0, batch["targets"] != 0
    if training:
        words, indices, correction = sample_candidates(
            words.shape[0], [batch["targets"], batch["forms"]], RANDOM
        )
    suffix, rows = tf.gather(w["suffixes"], words), w["embedding/embeddings"]
    table = tf.gather(rows, tf.gather(w["lemma_ids"], words)) + suffix @ w["endings"]
    table += tf.gather(rows, words) * (tf.reduce_sum(suffix, 1, keepdims=True) / 2)
    bias = tf.gather(w["word_bias"] + w["prior"], words) + correction
    width, scale = table.shape[1], table.shape[1] ** 0.5

    tokens = batch["forms"][..., 0]
    token_mask = tf.cast(tokens != 0, tf.float32)[..., None]
    counts = tf.reduce_sum(token_mask, 2)
    e = tf.reduce_sum(embed_tokens(tokens) * token_mask, 2) * tf.math.rsqrt(tf.maximum(counts, 1))
    e, present, topic_mask = tf.nn.dropout(e, dropout), counts[..., 0] > 0, tf.sign(counts)
    mean = tf.reduce_sum(e, 1, keepdims=True) / tf.reduce_sum(topic_mask, 1, keepdims=True) + 0 * e
    keys = (
        e + apply_dense(w, "pointer/narrow", tf.nn.relu(apply_dense(w, "pointer/widen", e, mean)))
    ) * topic_mask
    budget_fraction = tf.sigmoid(apply_dense(w, "attention/u_f", e, mean))[..., 0]
    rate = 1 / tf.maximum((batch["planned_length"][:, None] + 1) * budget_fraction, 1e-3)
    memory, v = apply_dense(w, "attention/memory_layer", e), w["attention/v/kernel"][:, 0]

    time = tf.range(tf.shape(mask)[1], dtype=tf.float32)[:, None]
    length = batch["requested_length"][:, None, None]
    count = tf.where(length > 0, tf.nn.relu(length - time), time)
    length_features, has_length = tf.exp(-count / 2.0 ** tf.range(-1.0, 8)), tf.sign(length)
    x = apply_dropout(embed_tokens(batch["inputs"])) + 4 * apply_dense(
        w, "clock", has_length * length_features, (1 - has_length) * length_features
    )
    x += tf.cast(1 - batch["realized"], tf.float32) / 2 @ keys

    w_word, w_topic = tf.split(w["cell/kernel"], 2)
    zeros = tf.zeros([tf.shape(x)[0], w["cell/recurrent_kernel"].shape[0]])
    inputs = tf.nn.bias_add(tf.tensordot(x, w_word, 1), w["cell/bias"])
    h = apply_dropout(
        unroll_decoder(step_cell, inputs, (zeros, zeros, tf.ones_like(rate)), zeros.shape[1], mask)
    )

    x += (
        tf.nn.softmax(
            tf.where(present[:, None], compute_pointer_scores("planner", h), MASKED_LOGIT)
        )
        @ keys
    )
    o = apply_dense(w, "projection", h, apply_dropout(tf.nn.relu(apply_dense(w, "hidden", h, x))))
    o *= tf.math.rsqrt(tf.reduce_mean(tf.square(o), 2, keepdims=True) + 1e-6)
    logits = tf.nn.bias_add(o[mask] @ tf.transpose(table), bias)
    forms, targets = (tf.gather(indices, batch[name][mask]) for name in ("next_forms", "targets"))
    return sum_cross_entropy(
        targets,
        add_copy_logits(
            tensorflow_namespace, logits, compute_pointer_scores("chooser", o)[mask], forms
        ),
    )


def create_baseline(kind, weights, constants, dropout, schedule, example):
    """Return two functions of a batch: its loss without dropout, and a training step on it."""
    compute_model_loss = {"acts": compute_act_loss, "topics": compute_topic_loss}[kind]
    trainable = {name: tf.Variable(value) for name, value in weights.items()}
    variables = list(trainable.values())
    optimizer = tf.keras.optimizers.AdamW(
        schedule.learning_rate, schedule.weight_decay, beta_2=0.98, global_clipnorm=5.0
    )
    optimizer.exclude_from_weight_decay([x for x in variables if x.shape.rank < 2])
    optimizer.build(variables)
    update = tf.function(lambda d: optimizer.apply_gradients(zip(d, variables)), jit_compile=True)

    def compute_loss(batch, training):
        w = tf.nest.map_structure(tf.convert_to_tensor, {**trainable, **constants})
        return compute_model_loss(w, batch, dropout * training, training)

    def run_training_step(batch):
        with tf.GradientTape() as tape:
            value = compute_loss(batch, True)
            objective = value / tf.cast(tf.size(batch["inputs"]), tf.float32)
        update(list(map(tf.convert_to_tensor, tape.gradient(objective, variables))))
        return value

    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in example.items()}
    for name in specs.keys() - {"forms", "action", "requested_length", "planned_length"}:
        specs[name] = tf.TensorSpec([None, None, *specs[name].shape[2:]], tf.int32)
    specs = {name: tf.TensorSpec([None, *x.shape[1:]], x.dtype) for name, x in specs.items()}
    run_training_step = tf.function(run_training_step, [specs], autograph=False)
    return lambda batch: float(compute_loss(batch, False)), lambda batch: float(
        run_training_step(batch)
    )
