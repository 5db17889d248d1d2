-- What the scripts in test_nvim.py use to look at Neovim.

function gauge()
  return vim.api.nvim_eval_statusline("%{%v:lua.require'ullage'.statusline()%}", { highlights = true, maxwidth = 200 })
end

--- Waits until `look` gives text that holds `expected`, and returns the text.
function await(look, expected)
  local seen
  local found = vim.wait(40000, function()
    seen = look()
    return seen:find(expected, 1, true) ~= nil
  end, 20)
  assert(found, ("waited for %q, but saw %q"):format(expected, seen))
  return seen
end

function await_gauge(expected)
  local text = await(function()
    return gauge().str
  end, expected)
  return { text, gauge().highlights[1].group }
end

function buffer_text()
  return table.concat(vim.api.nvim_buf_get_lines(0, 0, -1, true), "\n")
end

function health()
  vim.cmd("checkhealth ullage")
  local text = await(buffer_text, "ullage ~")
  vim.cmd("bwipeout")
  return text
end
