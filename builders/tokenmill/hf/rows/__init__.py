"""The rows that loaders give, as Arrow tables that can be read by shard and from a cursor."""
