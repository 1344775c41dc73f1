"""From folders, patterns, shards and object storage to samples."""
