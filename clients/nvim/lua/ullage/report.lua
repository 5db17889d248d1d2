-- The text of `ullage report` in a split.
local colours = require("ullage.colours")
local follower = require("ullage.follower")
local program = require("ullage.program")

local M = {}

local WIDEST = 100
local buffer = -1

local function create_buffer()
  buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buffer, "ullage://report")
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].filetype = "ullage"
  vim.keymap.set("n", "q", "<Cmd>close<CR>", { buffer = buffer, desc = "Close the report" })
end

local function show(text)
  if not vim.api.nvim_buf_is_valid(buffer) then
    create_buffer()
  end
  vim.bo[buffer].modifiable = true
  colours.fill(buffer, text)
  vim.bo[buffer].modifiable = false
  if vim.fn.bufwinid(buffer) == -1 then
    vim.api.nvim_open_win(buffer, true, { split = "below", win = -1, style = "minimal" })
  end
  vim.api.nvim_set_current_win(vim.fn.bufwinid(buffer))
end

local function run(arguments, input, succeeded)
  program.run(arguments, function(failure, output)
    if failure then
      vim.notify(failure, vim.log.levels.WARN)
    else
      succeeded(output)
    end
  end, input)
end

function M.open(full)
  local width = math.min(vim.o.columns, WIDEST)
  local detail = full and "--full" or "--hint=see :Ullage report full"
  local render = { "render", "report", "--colour", "--width=" .. width, detail }
  follower.find_source(function(source)
    -- Not over LSP: Neovim 0.11 drops the nulls from a reply. With no source, the program says where it looked.
    local fetch = { "report", "--json" }
    if source then
      vim.list_extend(fetch, source.path and { "--", source.path } or { "--session=" .. source.sessionId })
    end
    run(fetch, nil, function(report)
      run(render, report, show)
    end)
  end)
end

return M
