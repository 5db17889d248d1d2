-- :checkhealth ullage
local follower = require("ullage.follower")
local program = require("ullage.program")
local server = require("ullage.server")

local M = {}

local health = vim.health
local WAIT_MS = 15000

--- Waits for the answer, which only a health check may do.
local function run(arguments)
  local answer = nil
  program.run(arguments, function(failure, output)
    answer = { failure = failure, output = output }
  end)
  vim.wait(WAIT_MS, function()
    return answer ~= nil
  end)
  return answer or { failure = "ullage did not answer in time." }
end

local function check_program()
  local version = run({ "--version" })
  if version.failure then
    health.error(version.failure)
  else
    health.ok(("%s (%s)"):format(version.output, vim.fn.exepath(program.command({})[1])))
  end
  return not version.failure
end

local function check_server()
  local client = server.connect()
  vim.wait(WAIT_MS, function()
    return not client or client.initialized or server.failure() ~= nil
  end)
  if client and client.initialized and not server.failure() then
    health.ok("The server is running")
  else
    health.error("The server is not running", { "Read " .. vim.lsp.log.get_filename(), "Run :Ullage restart" })
  end
end

local function check_source()
  local reading = follower.reading
  if not reading.source then
    return health.info(run({ "newest" }).failure or "Nothing is followed yet")
  end
  local name = reading.source.path or ("session " .. reading.source.sessionId)
  if reading.error then
    health.warn(("Cannot follow %s: %s"):format(name, reading.error))
  else
    health.ok("Following " .. name)
  end
end

function M.check()
  health.start("ullage")
  if vim.fn.has("nvim-0.11") == 0 then
    return health.error("ullage needs Neovim 0.11 or later")
  end
  if vim.fn.exists("#ullage") == 0 then
    health.warn("The gauge and the editor features are off", { 'Call require("ullage").setup()' })
  end
  if check_program() then
    check_server()
    check_source()
  end
end

return M
