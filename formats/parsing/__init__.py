"""What readers share: text, JSON, CSV, Parquet and tar files into Arrow, and the meaning of columns."""
