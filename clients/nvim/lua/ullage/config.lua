-- The options, with their defaults. `setup` overwrites them.
return {
  cmd = { "ullage" },
  filetypes = { "json", "jsonl", "markdown", "text" },
  seconds_between_looks = 15,
}
