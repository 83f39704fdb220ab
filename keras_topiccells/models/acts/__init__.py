"""Dialogue acts and records to text, by SC-LSTM."""
