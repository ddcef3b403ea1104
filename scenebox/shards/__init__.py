"""The shard, block index and manifest formats. docs/formats.md is their specification."""
