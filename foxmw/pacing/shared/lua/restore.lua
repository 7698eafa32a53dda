-- After an outage, replaces what a budget holds of this worker with the worker's own record.
-- The record gives times as ages, since the worker's clock may be wrong.
local b = open(1)
local s, limit = b.s, b.limit
for _, key in ipairs({b.leases, b.sends}) do
  for _, name in ipairs(redis.call('ZRANGE', key, 0, -1)) do
    if name:sub(1, #call.worker) == call.worker then redis.call('ZREM', key, name) end
  end
end
for _, name in ipairs(call.leases) do lease(b, name) end
for n, age in ipairs(call.sends) do record_send(b, call.worker .. ':restored:' .. n, now - age) end
if now - call.sent > s.sent_at then s.sent_at, s.draw = now - call.sent, call.draw end
s.paced_at, s.done_at = max(s.paced_at, now - call.sent), max(s.done_at, now - call.done)
if s.admitted == 0 then s.since = now end
for name, count in pairs(call.counts) do s[name] = max(s[name], count) end
if call.drain and limit.rate > 0 then
  -- Nobody knows what the whole fleet took from the bucket meanwhile.
  s.tokens, s.filled_at, s.rate, s.burst = min(tokens(b, now), 0), now, limit.rate, limit.burst
end
save(b)
