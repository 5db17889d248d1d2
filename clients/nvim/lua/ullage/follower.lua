-- Keeps one subscription: to the user's choice, or else to the folder's newest transcript.
local config = require("ullage.config")
local program = require("ullage.program")
local server = require("ullage.server")

---@alias ullage.Source { path: string } | { sessionId: string }
---@alias ullage.Reading { source?: ullage.Source, snapshot?: table, error?: string }

local M = { reading = {} }

local timer = assert(vim.uv.new_timer())
local choice ---@type ullage.Source?
local subscription ---@type { source: ullage.Source, client: vim.lsp.Client, id?: string }?
local looks = 0

--- JSON's null arrives as vim.NIL, which counts as true.
local function without_nulls(object)
  local result = {}
  for key, value in pairs(object) do
    if value ~= vim.NIL then
      result[key] = type(value) == "table" and without_nulls(value) or value
    end
  end
  return result
end

local function publish(reading)
  reading = without_nulls(reading)
  if not vim.deep_equal(reading, M.reading) then
    M.reading = reading
    vim.api.nvim_exec_autocmds("User", { pattern = "UllageChanged", modeline = false })
    vim.cmd.redrawstatus({ bang = true })
  end
end

local function cancel(old)
  if old and old.id then
    old.client:request("context/unsubscribe", { subscriptionId = old.id }, function() end)
  end
end

local function subscribe(source)
  if subscription and vim.deep_equal(source, subscription.source) then
    return
  end
  cancel(subscription)
  subscription = nil
  local client = source and server.connect()
  if not (client and client.initialized) then
    return publish({ source = source, error = server.failure() })
  end

  local this = { source = source, client = client }
  subscription = this
  client:request("context/subscribe", source, function(failure, result)
    this.id = not failure and result.subscriptionId
    if this ~= subscription then
      cancel(this)
    elseif failure then
      subscription = nil -- The next look tries again.
      publish({ source = source, error = failure.message })
    else
      publish({ source = source, snapshot = result.snapshot })
    end
  end)
end

function server.on_snapshot_changed(change)
  if subscription and subscription.id == change.subscriptionId then
    publish({ source = subscription.source, snapshot = change.snapshot, error = change.error })
  end
end

function server.on_connection_changed()
  subscription = nil
  vim.schedule(M.look)
end

---@param found fun(source: ullage.Source?)
function M.find_source(found)
  if choice then
    return found(choice)
  end
  -- It fails when the folder has no transcript. :checkhealth shows any other cause.
  program.run({ "newest" }, function(_, path)
    found(path and { path = path })
  end)
end

function M.look()
  looks = looks + 1
  local this = looks
  M.find_source(function(source)
    if this == looks then
      subscribe(source)
    end
  end)
end

---@param source ullage.Source? With none, goes back to the newest transcript.
function M.follow(source)
  choice = source
  M.look()
end

function M.start()
  timer:start(0, config.seconds_between_looks * 1000, vim.schedule_wrap(M.look))
end

return M
