"""One file for each validation rule, named after the rule's id."""
