"""The equations of the cells and wrappers, as functions of arrays. Nothing here imports Keras.

`xp` is an array namespace from `backend`, and `weights` maps Keras's weight paths, such as
"kernel" or "w_wr/bias", to arrays. These functions return a `recurrence.Recurrence`::

    simple.create_elman(xp, weights, [h])
    simple.create_indrnn(xp, weights, [h])
    lstm.create_lstm(xp, weights, [h, c])              an SC-LSTM for the state [h, c, d]
    lstm.create_lstm_stack(xp, [weights, ...], [h_1, c_1, ...])
    recurrence.stack_recurrences([recurrence, ...])
    lstm.create_reading_gate(xp, [sclstm, ...], weights)
    attention.create_topic_attention(xp, inner, weights, topics, mask)            TAT
    attention.create_topic_attention(xp, inner, weights, topics, mask, budget)    MTA

These return arrays::

    attention.compute_budget(xp, weights, topics, mask, length)
    attention.average_topics(xp, topics, mask)
    attention.compute_average_state(xp, weights, topics, mask, part_count)        TAV
    penalties.compute_semantic_cost(xp, action, spent, mask)
    penalties.compute_attention_sum_cost(xp, budget, attention, mask)
"""
