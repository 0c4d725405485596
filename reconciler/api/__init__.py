"""The models of the reconciler's own kinds, such as NodePool and NPUJob, and of YAML documents.

Write each model's docstring and each field's description for users. `reconciler schema` prints these texts,
and code editors show them.
"""
