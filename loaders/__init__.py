"""From a selection to batches: order, batching, ranks, fetch and collate."""
