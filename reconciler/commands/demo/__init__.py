"""`demo`: a guided tour on a local sandbox cluster."""
