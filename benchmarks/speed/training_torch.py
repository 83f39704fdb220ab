"""Baselines: the generators' networks as PyTorch loops over packed sequences."""

import math

import torch
import torch.nn.functional as F
from layers_torch import apply_lstm_gates, slice_rows
from torch.nn.utils.rnn import pack_padded_sequence

MASKED_LOGIT = -1e9


def pack_indices(batch):
    """Return the row and time of each unpadded position, and the batch size at each step."""
    mask = batch["targets"] != 0
    indices = torch.arange(mask.numel()).view_as(mask)
    pack = pack_padded_sequence(indices, mask.sum(1), batch_first=True, enforce_sorted=False)
    return pack.data // mask.shape[1], pack.data % mask.shape[1], pack.batch_sizes.tolist()


def step_sclstm(z, r, h, c, d, w_h, w_d, w_dc, w_hr, w_dr):
    r = torch.sigmoid(torch.addmm(torch.addmm(r, d, w_dr), h, w_hr, alpha=0.5))
    next_d = d * F.pad(r, [d.shape[1] - r.shape[1], 0], value=1.0)
    z = torch.addmm(torch.addmm(z, next_d, w_d), h, w_h)
    return *apply_lstm_gates(z, c, torch.tanh(next_d @ w_dc)), next_d, d - next_d


def compute_act_loss(w, batch, dropout, training):
    rows, times, sizes = pack_indices(batch)
    table, cell, gate = w["embedding/embeddings"], "forward/cell/cell/", "forward/cell/gate/"
    x = F.embedding(batch["inputs"][rows, times], table) * table.shape[1] ** 0.5
    x = F.dropout(x, dropout, training)
    zs = torch.addmm(w[cell + "bias"], x, w[cell + "kernel"]).split(sizes)
    rs = torch.addmm(w[gate + "w_wr/bias"], x, w[gate + "w_wr/kernel"]).split(sizes)
    matrices = [w[f"{cell}{name}_kernel"] for name in ("recurrent", "action_gate", "action")]
    matrices += [w[f"{gate}{name}/kernel"] for name in ("w_hr", "w_dr")]
    d, steps = batch["action"][rows[: sizes[0]]], []
    h = c = torch.zeros(len(d), len(matrices[0]))
    for z, r in zip(zs, rs):
        h, c, d, spent = step_sclstm(z, r, *slice_rows([h, c, d], len(z)), *matrices)
        steps.append((h, spent))
    h, spent = map(torch.cat, zip(*steps))
    o = apply_dense(w, "forward/projection", F.dropout(h, dropout, training))
    logits = F.linear(o, table, w["forward/word_bias"])
    remaining = batch["action"][:, -rs[0].shape[1] :].sum() - spent.sum()
    penalty = remaining + 1e-4 * torch.exp(spent * math.log(100)).sum()
    return F.cross_entropy(logits, batch["targets"][rows, times], reduction="sum") + penalty


def apply_dense(w, name, *inputs):
    x = torch.cat(inputs, -1) if inputs[1:] else inputs[0]
    return F.linear(x, w[f"{name}/kernel"].T, w.get(f"{name}/bias"))


def step_mta(z, h, c, coverage, keys, embeddings, absent, rate, w_q, v, w_topic, w_h):
    scores = torch.tanh(keys + (h @ w_q)[:, None]) @ v
    a = torch.softmax((coverage * scores).masked_fill(absent, MASKED_LOGIT), 1)
    z = torch.addmm(z, (a[:, :, None] * embeddings).sum(1), w_topic)
    return *apply_lstm_gates(torch.addmm(z, h, w_h), c), torch.relu(coverage - a * rate)


def compute_topic_loss(w, batch, dropout, training):
    def apply_dropout(x, rows=slice(None)):  # one mask for each text
        keep = F.dropout(torch.ones(len(batch["inputs"]), x.shape[-1]), dropout, training)
        return x * keep[rows]

    def embed_tokens(ids):
        return F.embedding(indices[torch.where((ids >= 4) & (ids < 24), 3, ids)], table) * scale

    def compute_pointer_scores(name, query):
        query, by_status = apply_dense(w, f"pointer/{name}", query).split([width, 4], 1)
        return (row_keys * query[:, None]).sum(2) / scale + by_status.gather(1, status)

    # The sampled softmax's words. Only their embedding rows are computed.
    probabilities = torch.ones_like(w["prior"])
    if training:
        probabilities = (200 / torch.arange(1, len(probabilities) + 1)).clamp(max=1)
        probabilities[batch["targets"]] = probabilities[batch["forms"]] = 1
    is_sampled = torch.rand_like(probabilities) < probabilities
    words, indices = is_sampled.nonzero()[:, 0], is_sampled.cumsum(0) - 1
    suffix = w["suffixes"][words]
    lemma, own = F.embedding(torch.stack([w["lemma_ids"][words], words]), w["embedding/embeddings"])
    table = lemma + suffix @ w["endings"] + own * (suffix.sum(1, keepdim=True) / 2)
    bias = (w["word_bias"] + w["prior"] - probabilities.log())[words]
    width, scale = table.shape[1], table.shape[1] ** 0.5

    tokens = batch["forms"][..., 0]
    counts = (tokens != 0).sum(2, keepdim=True)
    e = (embed_tokens(tokens) * (tokens != 0)[..., None]).sum(2) * counts.clamp(min=1).rsqrt()
    e, absent = F.dropout(e, dropout, training), counts[..., 0] == 0
    mean = (e.sum(1, keepdim=True) / (counts > 0).sum(1, keepdim=True)).expand_as(e)
    keys = e + apply_dense(w, "pointer/narrow", apply_dense(w, "pointer/widen", e, mean).relu())
    budget_fraction = apply_dense(w, "attention/u_f", e, mean)[..., 0].sigmoid()
    rate = 1 / ((batch["planned_length"][:, None] + 1) * budget_fraction).clamp(min=1e-3)

    rows, times, sizes = pack_indices(batch)
    row_keys = (keys * (counts > 0)).index_select(0, rows)
    realized, status, forms = (
        batch[name][rows, times] for name in ("realized", "status", "next_forms")
    )
    length = batch["requested_length"][rows, None]
    count = torch.where(length > 0, (length - times[:, None]).relu(), times[:, None])
    length_features, has_length = torch.exp(-count / 2.0 ** torch.arange(-1, 8)), length.sign()
    x = apply_dropout(embed_tokens(batch["inputs"][rows, times]), rows)
    x = x + 4 * apply_dense(
        w, "clock", has_length * length_features, (1 - has_length) * length_features
    )
    x = x + ((1 - realized)[..., None] / 2 * row_keys).sum(1)

    w_word, w_topic = w["cell/kernel"].split(width)
    matrices = w["attention/query_layer/kernel"], w["attention/v/kernel"][:, 0], w_topic
    context = apply_dense(w, "attention/memory_layer", e), e, absent, rate
    context, steps = [tensor[rows[: sizes[0]]] for tensor in context], []
    h = c = torch.zeros(sizes[0], len(matrices[0]))
    coverage = torch.ones_like(rate)
    for z in torch.addmm(w["cell/bias"], x, w_word).split(sizes):
        state = slice_rows([h, c, coverage, *context], len(z))
        h, c, coverage = step_mta(z, *state, *matrices, w["cell/recurrent_kernel"])
        steps.append(h)
    h = apply_dropout(torch.cat(steps), rows)

    plan_weights = (
        compute_pointer_scores("planner", h).masked_fill(absent[rows], MASKED_LOGIT).softmax(1)
    )
    hidden = apply_dense(w, "hidden", h, x + (plan_weights[..., None] * row_keys).sum(1)).relu()
    o = F.rms_norm(apply_dense(w, "projection", h, apply_dropout(hidden, rows)), [width], eps=1e-6)
    logits, columns, word = F.linear(o, table, bias), indices[forms].flatten(1), forms.amax(2)
    form_logits = logits.gather(1, columns).view_as(forms).masked_fill(forms == 0, MASKED_LOGIT)
    copy_logits, same = (
        compute_pointer_scores("chooser", o) - form_logits.logsumexp(2),
        word[..., None] == word[:, None],
    )
    gain = F.softplus(
        torch.where(same, copy_logits[:, None], MASKED_LOGIT).logsumexp(2)
    ) / same.sum(2)
    logits = logits.scatter_add(1, columns, (gain[..., None] * (forms != 0)).flatten(1))
    return F.cross_entropy(logits, indices[batch["targets"][rows, times]], reduction="sum")


def create_baseline(kind, weights, constants, dropout, schedule):
    """Return two functions of a batch: its loss without dropout, and a training step on it."""
    torch.set_flush_denormal(True)  # as TensorFlow does
    compute_model_loss = {"acts": compute_act_loss, "topics": compute_topic_loss}[kind]
    trainable = {name: torch.tensor(value, requires_grad=True) for name, value in weights.items()}
    w = {**trainable, **{name: torch.tensor(value) for name, value in constants.items()}}
    groups = [
        {"params": [x for x in trainable.values() if x.ndim == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, schedule.weight_decay))
    ]
    optimizer = torch.optim.AdamW(groups, schedule.learning_rate, (0.9, 0.98), fused=True)

    def compute_loss(batch, training):
        batch = {name: torch.from_numpy(value) for name, value in batch.items()}
        batch = {name: x if x.is_floating_point() else x.long() for name, x in batch.items()}
        return compute_model_loss(w, batch, dropout, training)

    def run_training_step(batch):
        optimizer.zero_grad()
        value = compute_loss(batch, True)
        (value / batch["inputs"].size).backward()
        torch.nn.utils.clip_grad_norm_(trainable.values(), 5.0, foreach=True)
        optimizer.step()
        return value.item()

    return lambda batch: compute_loss(batch, False).item(), run_training_step
