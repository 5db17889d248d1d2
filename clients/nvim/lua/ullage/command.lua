-- :Ullage and its completion.
local follower = require("ullage.follower")
local report = require("ullage.report")
local server = require("ullage.server")

local M = {}

local USAGE = "Usage: :Ullage report [full] | follow [FILE] | session ID | restart"
local COMPLETION_WAIT_MS = 3000

local function session_ids()
  local client = server.connect()
  local reply = client and client.initialized and client:request_sync("session/list", nil, COMPLETION_WAIT_MS)
  return vim.tbl_map(function(session)
    return session.sessionId
  end, reply and reply.result and reply.result.sessions or {})
end

local function absolute(file)
  return file == "%" and vim.api.nvim_buf_get_name(0) or vim.fn.fnamemodify(file, ":p")
end

function M.run(call)
  local action = call.fargs[1] or "report"
  local argument = call.fargs[2] and table.concat(call.fargs, " ", 2)
  if action == "report" and (not argument or argument == "full") then
    report.open(argument == "full")
  elseif action == "follow" then
    follower.follow(argument and { path = absolute(argument) })
  elseif action == "session" and argument then
    follower.follow({ sessionId = argument })
  elseif action == "restart" and not argument then
    server.restart()
  else
    vim.notify(USAGE, vim.log.levels.WARN)
  end
end

function M.complete(lead, line)
  local action = line:match("^%s*%S+%s+(%S+)%s")
  if action == "follow" then
    return vim.fn.getcompletion(lead, "file")
  end
  local words = action == "session" and session_ids()
    or action == "report" and { "full" }
    or action and {}
    or { "report", "follow", "session", "restart" }
  return vim.tbl_filter(function(word)
    return vim.startswith(word, lead)
  end, words)
end

return M
