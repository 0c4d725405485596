"""Internal. The vendor's products, labels and report formats, with each string stated once."""
