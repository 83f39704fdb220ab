"""Text processing for the generators. Nothing here imports TensorFlow.

- Input: `files`, `rows` and `datasets`, with the file formats in `readers`.
- Both generators: `tokens`.
- Dialogue acts: `acts`, `delexicalization`, `inventory` and `slot_errors`.
- Topics: `topics` and `topic_encoder`.
- Training only: `learning`.
"""
