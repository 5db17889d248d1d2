"""LSP's own methods, for editors. The only importer of pygls."""
