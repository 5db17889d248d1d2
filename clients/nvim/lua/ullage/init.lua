local config = require("ullage.config")
local follower = require("ullage.follower")
local server = require("ullage.server")
local statusline = require("ullage.statusline")

local M = {}

---@param options? { cmd?: string[], filetypes?: string[], extensions?: string[], seconds_between_looks?: number }
function M.setup(options)
  assert(vim.fn.has("nvim-0.11") == 1, "ullage needs Neovim 0.11 or later")
  for name, value in pairs(options or {}) do
    assert(config[name], "ullage has no option " .. name)
    vim.validate(name, value, type(config[name]))
    config[name] = value
  end

  local group = vim.api.nvim_create_augroup("ullage", {})
  local function on(events, callback)
    vim.api.nvim_create_autocmd(events, { group = group, callback = callback })
  end
  on({ "FileType", "BufReadPost", "BufNewFile" }, function(event)
    server.attach(event.buf)
  end)
  on({ "DirChanged", "FocusGained" }, function()
    follower.look()
  end)
  on("ColorScheme", statusline.define_highlights)

  statusline.define_highlights()
  vim.tbl_map(server.attach, vim.api.nvim_list_bufs())
  follower.start()
end

--- The gauge, in 'statusline' syntax. It does no IO, so it is cheap to call on every redraw.
function M.statusline()
  return statusline.render(follower.reading)
end

--- What the gauge shows, for drawing your own. `User UllageChanged` fires when it changes.
---@return ullage.Reading
function M.reading()
  return follower.reading
end

return M
