"""Baselines: PyTorch's own layers, and loops for the models that it lacks, with provided weights.

Each loop projects all inputs at once, and skips padding through a packed sequence.
"""

from functools import partial

import torch
from torch.nn.utils.rnn import pack_padded_sequence


def apply_lstm_gates(z, c, extra=None):
    i, f, g, o = z.chunk(4, dim=1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    if extra is not None:
        c = c + extra
    return torch.sigmoid(o) * torch.tanh(c), c


def slice_rows(tensors, row_count):
    return [tensor if len(tensor) == row_count else tensor[:row_count] for tensor in tensors]


def unroll_sclstm(w, x, sizes, d):
    h = c = torch.zeros(sizes[0], w["w_h"].shape[0])
    for z, r in zip((x @ w["w_x"]).split(sizes), (x @ w["w_wr"]).split(sizes)):
        h, c, d = slice_rows([h, c, d], len(z))
        d = d * torch.sigmoid(torch.addmm(r, h, w["w_hr"], alpha=0.5))
        h, c = apply_lstm_gates(torch.addmm(z, h, w["w_h"]), c, torch.tanh(d @ w["w_dc"]))
        yield h


def unroll_mta(w, x, sizes, topics, length=20.0):
    mean = topics.mean(1, keepdim=True).expand_as(topics)
    budget = length * torch.sigmoid(torch.cat([topics, mean], 2) @ w["u_f"])[:, :, 0]
    keys, coverage = topics @ w["u"], torch.ones_like(budget)
    w_word, w_topic = w["w_x"].split(x.shape[1])
    h = c = torch.zeros(sizes[0], w["w_h"].shape[0])
    for z in torch.addmm(w["b"], x, w_word).split(sizes):
        h, c, coverage, keys, topics, budget = slice_rows(
            [h, c, coverage, keys, topics, budget], len(z)
        )
        scores = torch.tanh(keys + (h @ w["w"])[:, None]) @ w["v"][:, 0]
        a = torch.softmax(coverage * scores, 1)
        z = torch.addmm(z, (a[:, :, None] * topics).sum(1), w_topic)
        h, c = apply_lstm_gates(torch.addmm(z, h, w["w_h"]), c)
        coverage = torch.relu(coverage - a / budget)
        yield h


def unroll_indrnn(w, x, sizes, _):
    h = torch.zeros(sizes[0], len(w["u"]))
    for z in torch.addmm(w["b"], x, w["w_x"]).split(sizes):
        h = torch.relu(torch.addcmul(z, w["u"], *slice_rows([h], len(z))))
        yield h


def create_builtin_layer(layer_class, w_x, w_h, b):
    layer = layer_class(len(w_x), len(w_h), batch_first=True)
    values = (w_x.T, w_h.T, b, 0 * b)
    layer.load_state_dict(dict(zip(layer.state_dict(), values)))
    return layer


def create_network(case, packed=True):
    """Return the weights, and the loss as a function of inputs, condition and lengths."""
    w = {name: torch.tensor(value, requires_grad=True) for name, value in case.weights.items()}
    values, pack = list(w.values()), partial(pack_padded_sequence, batch_first=True)

    if case.model in ("Elman", "LSTM"):
        layer = create_builtin_layer(
            torch.nn.RNN if case.model == "Elman" else torch.nn.LSTM, *values
        )
        values = list(layer.parameters())

        def compute_outputs(x, _, lengths):
            if packed:
                return layer(pack(x, lengths, enforce_sorted=False))[0].data
            mask = torch.arange(x.shape[1]) < torch.tensor(lengths)[:, None]
            return layer(x)[0] * mask[:, :, None]

    elif case.model == "EncoderDecoder":
        encoder, decoder = (create_builtin_layer(torch.nn.LSTM, *values[i : i + 3]) for i in (0, 3))
        values = [*encoder.parameters(), *decoder.parameters(), *values[6:]]

        def compute_outputs(x, *_):
            previous = torch.nn.functional.pad(x[:, :-1], (0, 0, 1, 0))
            return decoder(previous, encoder(x)[1])[0] @ w["w_o"] + w["b_o"]

    elif case.model == "DeepIndRNN":
        moving_statistics = torch.zeros(case.units), torch.ones(case.units)

        def compute_outputs(x, *_):
            rows, sizes = x.transpose(0, 1).flatten(0, 1), [len(x)] * x.shape[1]
            for part in (values[:5], values[5:]):
                rows = torch.cat(list(unroll_indrnn(dict(zip(w, part)), rows, sizes, None)))
                training = torch.is_grad_enabled()
                rows = torch.nn.functional.batch_norm(rows, *moving_statistics, *part[3:], training)
            return rows[-len(x) :]

    else:
        unroll = {"SC-LSTM": unroll_sclstm, "MTA": unroll_mta, "IndRNN": unroll_indrnn}[case.model]

        def compute_outputs(x, condition, lengths):
            if lengths is None:
                rows, sizes = x.transpose(0, 1).flatten(0, 1), [len(x)] * x.shape[1]
            else:
                x = pack(x, lengths, enforce_sorted=False)
                rows, sizes, condition = x.data, x.batch_sizes.tolist(), condition[x.sorted_indices]
            return torch.cat(list(unroll(w, rows, sizes, condition)))

    return values, lambda *batch: compute_outputs(*batch).square().sum()


def create_training_step(case, x, lengths):
    """Return a function that computes all gradients and returns the loss."""
    weights, compute_loss = create_network(case)
    x, condition = (torch.tensor(tensor, requires_grad=True) for tensor in (x, case.condition))

    def run_step():
        loss = compute_loss(x, condition, lengths)
        torch.autograd.grad(loss, [x, condition, *weights], allow_unused=True)
        return loss.item()

    return run_step


def create_epoch_factories(case, batches, training):
    """Return, by name, the counterparts of `LossModel.create_epoch` as functions of `repeats`."""
    tensors = [(torch.tensor(x), torch.tensor(case.condition), lengths) for x, lengths in batches]

    def create_epoch(packed, repeats):
        weights, compute_loss = create_network(case, packed)
        optimizer = torch.optim.SGD(weights, 0.0)

        @torch.set_grad_enabled(training)
        def run_epoch():
            total = 0.0
            for batch in tensors * repeats:
                loss = compute_loss(*batch) / case.shape[0]
                if training:
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                total += loss.item()
            return total / (len(tensors) * repeats)

        return run_epoch

    factories = {"PyTorch": partial(create_epoch, True)}
    if case.model in ("Elman", "LSTM"):  # its fused kernel takes only padded batches
        factories["PyTorch padded"] = partial(create_epoch, False)
    return factories
