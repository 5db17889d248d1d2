"""Token counts: exact where the tokenizer is public, learnt from usage reports where it is not."""
