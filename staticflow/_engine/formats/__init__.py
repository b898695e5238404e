"""Programs as bytes. Internal; its modules load protobuf, so import them only when needed."""
