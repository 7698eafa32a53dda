-- Keeps a living worker's rank and leases. Gives its membership, and whether Redis knew it.
local known = membership()[1] >= 0
if known or call.join then enlist() end
for n, name in ipairs(call.leases) do
  local leases = KEYS[3 * n + 1]
  if redis.call('ZSCORE', leases, name) then
    lease({leases = leases}, name)
    keep(KEYS[3 * n], now + MEMORY)
  end
end
return {membership(), known and 1 or 0}
