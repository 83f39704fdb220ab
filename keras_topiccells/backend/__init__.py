"""All that depends on a framework or its version.

`numpy_namespace` and `tensorflow_namespace` define the same array functions. Code that runs on
several frameworks takes one of them as its argument `xp`.
"""
