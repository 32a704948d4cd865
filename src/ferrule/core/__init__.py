"""What every call shares: its context, loading, filters, sizing, progress and results."""
