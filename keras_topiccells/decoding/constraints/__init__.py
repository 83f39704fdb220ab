"""Lexical constraints: the phrases that a sequence must or must not contain.

`automata` defines them. Before a search, `planning` checks that they can be satisfied and packs
their automata into integer tables. During the search, `masks` restricts each step with the tables.
"""
