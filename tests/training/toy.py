"""A bigram generator that only trains, and is traced almost instantly."""

import numpy as np
import tensorflow as tf

from keras_topiccells.backend.compat import keras
from keras_topiccells.models.generator import Generator
from keras_topiccells.models.network import Example, Network
from keras_topiccells.models.settings import EMBEDDINGS, Architecture, Settings
from keras_topiccells.text.tokens import Vocabulary
from keras_topiccells.training.losses import sum_token_losses
from keras_topiccells.training.model import TrainableModel
from keras_topiccells.training.options import Schedule
from keras_topiccells.training.trainer import Trainer

PAIRS = [(str(i), " ".join("abcdefg"[(i * j) % 7] for j in range(2 + i % 5))) for i in range(30)]


class ToySettings(Settings):
    def get_weight_shapes(self, vocabulary_size):
        return {EMBEDDINGS: (vocabulary_size, vocabulary_size)}


class ToyGenerator(Generator):
    kind, network_class, trainer_name = "toy", Network, f"{__name__}:ToyTrainer"
    parse_input = staticmethod(str)
    get_default_options = generate_outputs = compute_metrics = None
    generate = staticmethod(lambda *_, **__: [])  # nothing to replay

    def encode_pairs(self, pairs):
        ids = [self.vocabulary.encode(text.split()) for _, text in pairs]
        return [Example(each, {"scale": np.float32(0)}) for each in ids]


class BigramModel(TrainableModel):
    """A batch's "scale" weights a penalty whose gradients are large enough to be clipped."""

    def call(self, batch, training=False):
        network = self.create_network(training)
        logits = network.apply_dropout(tf.gather(network.weights[EMBEDDINGS], batch["inputs"]))
        indices = network.xp.flatnonzero(tf.reshape(batch["targets"] > 0, [-1]))
        rows = tf.gather(tf.reshape(logits, [-1, logits.shape[2]]), indices)
        penalties = 10 * tf.reduce_sum(logits[:, 0] ** 2, axis=1) * batch["scale"]
        return sum_token_losses(rows, batch["targets"], indices), penalties


class ToyTrainer(Trainer):
    model_class, augments_each_epoch = BigramModel, True
    sample_conditions = staticmethod(lambda *_: [])

    @staticmethod
    def create_settings(pairs, tokenizer, dropout=0.3):
        vocabulary = Vocabulary.from_corpus([list("abcdefg")], 1)
        return tokenizer, vocabulary, ToySettings(Architecture(1, 1, len(vocabulary), dropout))

    def augment_pairs(self, pairs, rng):
        examples = self.generator.encode_pairs(pairs)
        return [Example(ids, {"scale": np.float32(rng.exponential())}) for ids, _ in examples]

    def create_schedule(self, examples):
        return Schedule(12, 7, 0.2, weight_decay=0.1, patience=3)  # 29 rows end in a batch of one


def create_bigram_model(size=10, dropout=0.0):
    weights = {EMBEDDINGS: np.random.default_rng(0).normal(0, 0.3, (size, size)).astype("float32")}
    settings = ToySettings(Architecture(1, 1, size, dropout))
    return BigramModel(ToyGenerator(None, None, settings, weights))


def train_toy(generator=None, data=PAIRS[:29], **options):
    """The validation loss soon rises, and a callback lowers the learning rate in each epoch."""
    decay = keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) * 0.9)
    options["callbacks"] = [decay, *options.get("callbacks", ())]
    options = {"valid": [("x", "g f e"), ("y", "b b"), ("z", "a c")], "verbose": False, **options}
    return generator.fit(data, **options) if generator else ToyGenerator.train(data, **options)


def summarize_training(generator):
    history = generator.history
    return {
        "weights": list(generator.network.weights.values()),
        "losses": [list(logs.values()) for logs in history.epochs],
        "status": (history.best_epoch, history.interrupted),
    }


def create_step_callback(step_number, action):
    """Return a callback that calls `action` on itself after that step of this process."""
    numbers = iter(range(1, 10**6))
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: (
            action(callback) if next(numbers) == step_number else None
        )
    )
    return callback


def raise_interrupt(*_):
    raise KeyboardInterrupt
