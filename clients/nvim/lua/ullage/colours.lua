-- Puts the output of `ullage render --colour` in a buffer, with its styles as highlights.
local M = {}

local namespace = vim.api.nvim_create_namespace("ullage")
-- By SGR code. A colour scheme has no "magenta", so these are groups that most schemes tell apart.
local GROUPS = {
  ["1"] = "Title",
  ["2"] = "Comment",
  ["31"] = "DiagnosticError",
  ["32"] = "DiagnosticOk",
  ["33"] = "DiagnosticWarn",
  ["34"] = "DiagnosticHint",
  ["35"] = "Statement",
  ["36"] = "DiagnosticInfo",
  ["90"] = "NonText",
  ["94"] = "Constant",
}
local STYLE = "\27%[[%d;]*m"

function M.fill(buffer, text)
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, vim.split(text:gsub(STYLE, ""), "\n"))
  for row, line in ipairs(vim.split(text, "\n")) do
    for start, code, span in line:gmatch("()\27%[(%d+)m(.-)\27%[0m") do
      local column = #line:sub(1, start - 1):gsub(STYLE, "")
      vim.api.nvim_buf_set_extmark(buffer, namespace, row - 1, column, {
        end_col = column + #span,
        hl_group = GROUPS[code],
      })
    end
  end
end

return M
