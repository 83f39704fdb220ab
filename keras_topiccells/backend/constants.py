"""The values that represent a masked logit on every framework."""

NEG_INF = -1e30  # a masked logit; finite, so that sums and differences of masked logits are not NaN
MIN_LOG_PROBABILITY = -1e8  # lower values count as masked, since models often mask with -1e9
