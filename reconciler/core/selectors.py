"""Checks the form of label selectors and node selector terms that no API server has validated."""

from typing import Any


def is_valid_selector(selector: Any) -> bool:
    """Return whether a label selector or a node selector term can be evaluated. None is valid."""
    if not isinstance(selector, dict):
        return selector is None
    lists = (selector.get(field) or [] for field in ("matchExpressions", "matchFields"))
    return isinstance(selector.get("matchLabels") or {}, dict) and all(
        isinstance(expressions, list) and all(map(_is_valid_expression, expressions)) for expressions in lists
    )


def are_valid_node_terms(terms: Any) -> bool:
    """Return whether a value of `nodeSelectorTerms` can be evaluated. None is valid."""
    if not isinstance(terms, list):
        return terms is None
    return all(term is not None and is_valid_selector(term) for term in terms)


def _is_valid_expression(expression: Any) -> bool:
    if not isinstance(expression, dict):
        return False
    operator, values = expression.get("operator"), expression.get("values") or []
    return (
        isinstance(values, list)
        and all(isinstance(text, str) for text in (expression.get("key"), operator, *values))
        and (operator not in ("Gt", "Lt") or len(values) == 1)
    )
