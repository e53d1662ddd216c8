"""Changes to rows and columns. Each rewrites Parquet, never audio, and ends in one commit."""
