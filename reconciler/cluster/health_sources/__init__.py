"""The sources of chip and node health, one file for each."""
