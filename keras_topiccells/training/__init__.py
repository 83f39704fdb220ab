"""Training the generators on TensorFlow. `Generator.train` and `fit` import this on demand.

`trainer` takes a user's call to a saved model; `acts` and `topics` supply what differs between the
generators. `model` holds a generator's weights as Keras variables, `steps` compiles one update, and
`loop` runs the epochs.
"""
