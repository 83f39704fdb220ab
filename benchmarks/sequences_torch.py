"""Compare `ElmanRNN` with `torch.nn.RNN` on the same weights: outputs and all gradients.

python benchmarks/sequences_torch.py
"""

import numpy as np
import tensorflow as tf
import torch

import keras_topiccells as ktc

rng = np.random.default_rng(0)
x, u, w, b = (rng.uniform(-0.5, 0.5, shape) for shape in [(4, 50, 3), (3, 8), (8, 8), (8,)])

layer, inputs = ktc.ElmanRNN(8, return_sequences=True, dtype="float64"), tf.constant(x)
layer.build(x.shape)
layer.set_weights([u, w, b])
with tf.GradientTape() as tape:
    tape.watch(inputs)
    outputs = layer(inputs)
    loss = tf.reduce_sum(outputs**2)
keras_results = [outputs, *tape.gradient(loss, [inputs, *layer.trainable_weights])]

torch_rnn, inputs = (
    torch.nn.RNN(3, 8, batch_first=True).double(),
    torch.tensor(x, requires_grad=True),
)
for parameter, values in zip(torch_rnn.parameters(), [u.T, w.T, b, 0 * b]):
    parameter.data.copy_(torch.tensor(values))
outputs, _ = torch_rnn(inputs)
(outputs**2).sum().backward()
d_u, d_w, d_b, _ = (parameter.grad for parameter in torch_rnn.parameters())
torch_results = [outputs.detach(), inputs.grad, d_u.T, d_w.T, d_b]

for name, a, b in zip(["outputs", "d inputs", "d U", "d W", "d b"], keras_results, torch_results):
    print(f"{name}: maximum difference {np.abs(a.numpy() - b.numpy()).max():.1e}")
