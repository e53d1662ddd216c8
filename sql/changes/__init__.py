"""Changes to rows and columns. Each rewrites Parquet, file for file, and never audio."""
