-- The options, with their defaults. `setup` overwrites them.
return {
  cmd = { "ullage" },
  filetypes = { "json", "jsonl", "markdown", "text" },
  -- Files that Neovim may give no filetype.
  extensions = { "ndjson", "prompt", "mdc", "cursorrules" },
  seconds_between_looks = 15,
}
