"""Simulations of the components that need Ascend hardware or the vendor's programs.

The simulations use only the Kubernetes API. They write the vendor's formats without using
`reconciler.ascend`, so that a mistake in a parser is not repeated in the simulation that tests the parser.
"""
