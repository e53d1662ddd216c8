"""The way in and out: one module per outside format, and the engines that run them."""
