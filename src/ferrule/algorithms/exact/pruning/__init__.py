"""Radius searches that skip most pairs by proof. docs/exactness.md has the bound."""
