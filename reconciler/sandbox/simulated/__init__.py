"""Internal. Stand-ins for what needs Ascend hardware or the vendor's programs. They use the API alone."""
