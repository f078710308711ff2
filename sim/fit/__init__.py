"""Holding predictions against measurements (`validate`), and fitting constants to them (`calibrate`)."""
