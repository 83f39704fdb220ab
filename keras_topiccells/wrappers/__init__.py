"""Keras wrappers that add a reading gate or topic attention to a cell, and their weights."""

from keras_topiccells.wrappers.action import ActionWrapper
from keras_topiccells.wrappers.penalties import attention_sum_cost, semantic_cost
from keras_topiccells.wrappers.shared_weights import ReadingGate, TopicAttention
from keras_topiccells.wrappers.topic_state import TopicAverage
from keras_topiccells.wrappers.topics import MTAWrapper, TopicAttentionWrapper

__all__ = [
    "ActionWrapper",
    "MTAWrapper",
    "ReadingGate",
    "TopicAttention",
    "TopicAttentionWrapper",
    "TopicAverage",
    "attention_sum_cost",
    "semantic_cost",
]
