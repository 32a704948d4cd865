"""The inverted-file index, flat or product-quantized."""
