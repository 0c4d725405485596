"""The validation rules, which find mistakes in the rendered objects without asking a cluster.

To add a rule, write a file in `checks/` that defines a `rule.Rule`, and list it in `registry.RULES`.
"""
