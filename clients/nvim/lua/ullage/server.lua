-- The connection to `ullage serve`: one for all buffers and the gauge, started on first need.
local config = require("ullage.config")
local program = require("ullage.program")

local M = {
  --- Subscriptions do not outlive a call of this.
  on_connection_changed = function() end,
  on_snapshot_changed = function(_) end,
}

local STOPPED = "The server has stopped. See :checkhealth ullage, then run :Ullage restart."
local client_id ---@type integer?
local stopped = false

local function settings()
  return {
    name = "ullage",
    cmd = program.command({ "serve" }),
    handlers = {
      ["context/changed"] = function(_, change, context)
        if context.client_id == client_id then
          M.on_snapshot_changed(change)
        end
      end,
    },
    on_init = function(client)
      -- Neovim's own restart commands come here too.
      client_id, stopped = client.id, false
      M.on_connection_changed()
    end,
    on_attach = function(_, buffer)
      if vim.lsp.codelens.enable then
        vim.lsp.codelens.enable(true, { bufnr = buffer })
      end
    end,
    on_exit = vim.schedule_wrap(function(_, _, id)
      if id == client_id then
        client_id, stopped = nil, true
        M.on_connection_changed()
      end
    end),
  }
end

--- Why there can be no server. One that has stopped stays so: it may fail at every start.
---@return string?
function M.failure()
  return program.missing() or (stopped and STOPPED or nil)
end

--- Starts the server if need be. The client may not be initialized yet.
---@return vim.lsp.Client?
function M.connect()
  if not client_id and not M.failure() then
    client_id = vim.lsp.start(settings(), {
      attach = false,
      -- After a restart, the old client is still on its way out.
      reuse_client = function()
        return false
      end,
    })
    stopped = not client_id
  end
  return client_id and vim.lsp.get_client_by_id(client_id)
end

local function is_wanted(buffer)
  local name = vim.api.nvim_buf_get_name(buffer)
  if name == "" or vim.bo[buffer].buftype ~= "" or not vim.api.nvim_buf_is_loaded(buffer) then
    return false
  end
  return vim.list_contains(config.filetypes, vim.bo[buffer].filetype)
    or vim.list_contains(config.extensions, name:match("%.(%w+)$"))
end

function M.attach(buffer)
  local client = is_wanted(buffer) and M.connect()
  if client then
    vim.lsp.buf_attach_client(buffer, client.id)
  end
end

function M.restart()
  local old = client_id and vim.lsp.get_client_by_id(client_id)
  client_id, stopped = nil, false
  if old then
    old:stop()
  end
  vim.tbl_map(M.attach, vim.api.nvim_list_bufs())
  M.on_connection_changed()
end

return M
