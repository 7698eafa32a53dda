-- Keeps a living worker's seat and leases. Gives its seat, and whether Redis knew it.
local known = seat()[1] >= 0
if known or call.join then enlist() end
for n, name in ipairs(call.leases) do
  local leases = KEYS[3 * n + 1]
  if redis.call('ZSCORE', leases, name) then
    lease({leases = leases}, name)
    keep(KEYS[3 * n], now + MEMORY)
  end
end
return {seat(), known and 1 or 0}
