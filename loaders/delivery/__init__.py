"""From planned rows to tensors: gathering, reading ahead, decoding and padding."""
