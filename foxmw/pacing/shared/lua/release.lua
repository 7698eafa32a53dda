-- Ends a lease, and gives the host's counters.

-- As Budget._publish in memory.py.
local function publish(s, remaining, reset)
  local current = now < s.reset_at and s.remaining >= 0
  if not current or call.at >= s.published_at or remaining <= s.remaining then
    local same_window = current and remaining < s.remaining and now + reset < s.reset_at + SECOND
    s.remaining, s.reset_at = remaining, min(now + reset, same_window and s.reset_at or math.huge)
  end
  s.published_at = now
end

local host
for n = #call.limits, 1, -1 do
  local b = open(n)
  local s, limit = b.s, b.limit
  b.in_flight = b.in_flight - redis.call('ZREM', b.leases, call.lease)
  s.done_at = now
  s.mean_busy = s.mean_busy + (now - call.at - s.mean_busy) / (s.mean_busy > 0 and 8 or 1)
  if call.late > 0 then
    local written = min(call.at + call.late, now)
    s.sent_at = max(s.sent_at, written)
    if limit.rate > 0 then
      s.tokens = min(s.tokens, s.burst - limit.cost + (s.filled_at - written) * s.rate / SECOND)
    end
    if limit.quota > 0 then record_send(b, call.lease, written) end
  end
  if n == 1 then
    host = b
    s.served, s.refused = s.served + call.served, s.refused + call.refused
    s.held_until = max(s.held_until, now + call.hold)
    if call.allowance then
      publish(s, unpack(call.allowance))
    elseif s.remaining > 1 and call.served == 0 then
      s.remaining = s.remaining - 1
    elseif call.served == 1 and now >= s.reset_at then
      s.remaining = -1
    end
  end
  save(b)
end
local s = host.s
return {now, s.since, s.admitted, s.served, s.refused, host.in_flight, math.floor(s.mean_gap + 0.5), s.pace.text}
