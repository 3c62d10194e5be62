"""Connects a translated function to Arrow buffers: its slots, and the C of its batch loop."""
