"""A request being edited, and the edits that repairs and compactions share."""
