vim.api.nvim_create_user_command("Ullage", function(call)
  require("ullage.command").run(call)
end, {
  nargs = "*",
  desc = "Report on an agent's context window, or choose what to follow",
  complete = function(lead, line, column)
    return require("ullage.command").complete(lead, line:sub(1, column))
  end,
})
