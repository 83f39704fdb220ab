"""The fused loop: runs a cell over whole sequences, with a custom backward pass."""
