-- Runs the `ullage` program, never through a shell.
local config = require("ullage.config")

local M = {}

function M.command(arguments)
  return vim.list_extend(vim.deepcopy(config.cmd), arguments)
end

---@return string? reason
function M.missing()
  if vim.fn.executable(config.cmd[1]) == 0 then
    return ("Cannot find %s. Install ullage, or give its path as `cmd` in setup()."):format(config.cmd[1])
  end
end

---@param done fun(failure: string?, output: string?)
---@param input? string
function M.run(arguments, done, input)
  done = vim.schedule_wrap(done)
  local options = { text = true, stdin = input, env = { PYTHONIOENCODING = "utf-8" } }
  local started, failure = pcall(vim.system, M.command(arguments), options, function(result)
    if result.code == 0 and result.signal == 0 then
      done(nil, (result.stdout:gsub("\n$", "")))
    else
      done(result.stderr ~= "" and vim.trim(result.stderr) or "ullage ended without an answer.")
    end
  end)
  if not started then
    done(M.missing() or failure)
  end
end

return M
