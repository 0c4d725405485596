"""Fault handling: decides which chips to isolate and which pods to evict, and carries that out."""
