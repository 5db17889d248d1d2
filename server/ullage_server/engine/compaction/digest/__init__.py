"""The working memory, and the digest that shows it in place of what a compaction removes. It needs no model."""
