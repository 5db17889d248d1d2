-- The gauge. It holds only figures, so no transcript's text is ever read as 'statusline' syntax.
local M = {}

local HIGHLIGHTS = {
  UllageLow = "DiagnosticOk",
  UllageHigh = "DiagnosticWarn",
  UllageFull = "DiagnosticError",
  UllageUnknown = "Comment",
}

function M.define_highlights()
  for name, link in pairs(HIGHLIGHTS) do
    vim.api.nvim_set_hl(0, name, { link = link, default = true })
  end
end

local function tokens(count)
  if count < 1000 then
    return tostring(count)
  end
  -- 999,950 would round to 1000.0k.
  return count < 999950 and ("%.1fk"):format(count / 1e3) or ("%.1fM"):format(count / 1e6)
end

local function highlight(snapshot)
  local pressure = snapshot.pressurePercent
  if not pressure then
    -- With a window, no pressure means that the reserve leaves no room at all.
    return snapshot.contextWindow and "UllageFull" or "UllageUnknown"
  end
  return pressure >= 90 and "UllageFull" or pressure >= 70 and "UllageHigh" or "UllageLow"
end

local function label(snapshot)
  local pressure, headroom = snapshot.pressurePercent, snapshot.headroomTokens
  local used = pressure and math.floor(pressure) .. "%%" or tokens(snapshot.usedTokens)
  local left = headroom and (" · %s left"):format(tokens(headroom)) or ""
  return (snapshot.approximationNote and "~" or "") .. used .. left
end

---@param reading ullage.Reading
function M.render(reading)
  if reading.snapshot then
    return ("%%#%s#ctx %s%%*"):format(highlight(reading.snapshot), label(reading.snapshot))
  end
  return reading.error and "%#UllageUnknown#ctx ?%*" or ""
end

return M
