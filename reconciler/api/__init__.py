"""The models of our own kinds, such as NodePool and NPUJob, and the YAML documents that declare them.

`reconciler schema` prints the docstring of each model and the description of each field, and editors show
them. Write both for users.
"""
