"""Exact search: the k nearest neighbours, and every pair within a radius."""
