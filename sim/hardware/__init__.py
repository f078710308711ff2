"""Kernel times on a device, and collectives as bytes on each link."""
