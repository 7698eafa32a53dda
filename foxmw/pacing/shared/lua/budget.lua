-- The arithmetic of one budget. It decides as Budget in memory.py does.
local function tokens(b, at)
  local s, limit = b.s, b.limit
  if s.rate == 0 then return s.admitted > 0 and min(limit.cost, limit.burst) or limit.burst end
  return min(s.tokens + (at - s.filled_at) * limit.rate / SECOND, limit.burst, max(s.burst, limit.cost))
end

-- The lowest cap on requests in flight, or 0, and its term.
local function cap_of(b)
  local cap, term = b.limit.concurrency, 'concurrency'
  local function consider(name, other)
    if other > 0 and (cap == 0 or (other < cap and b.in_flight < cap)) then cap, term = other, name end
  end
  consider('learned', b.s.pace.concurrency)
  if b.s.remaining >= 0 then consider('budget', max(b.s.remaining, 1)) end
  return cap, term
end

-- A place that changes workers stands empty until the next one asks. So a worker may take its own place again,
-- and the first in the queue is handed one only this often.
local function handover_gap(b) return max(4 * b.s.mean_busy, SECOND / 10) / cap_of(b) end

-- The term that binds if `ahead` requests go first, or nil, and its wait.
-- A bucket that fills within `call.lead` does not bind: the request is booked for that moment.
local function wait(b, ahead)
  local s, limit = b.s, b.limit
  local term, longest = nil, 0
  local function consider(name, micros)
    if micros > 1 and micros >= longest then term, longest = name, micros end
  end
  local function after(last, least, most) return max(last + least + (most - least) * s.draw - now, 0) end

  if limit.delay_max > 0 then
    local step = limit.delay > 0 and limit.delay or limit.delay_max / 2
    consider('delay', after(s.sent_at, limit.delay, limit.delay_max) + ahead * step)
  end
  if limit.rest_max > 0 then
    consider('delay', after(s.done_at, limit.rest, limit.rest_max) + ahead * limit.rest)
  end
  if s.remaining == 0 then consider('budget', s.reset_at - now) end
  consider('hold', s.held_until - now)
  if s.pace.gap > 0 then consider('learned', max(s.paced_at + s.pace.gap - now, 0) + ahead * s.pace.gap) end
  if limit.quota > 0 then
    local back = ahead % limit.quota - limit.quota
    local sent = redis.call('ZRANGE', b.sends, back, back, 'WITHSCORES')[2]
    local due = sent and sent + limit.window or now
    consider('quota', max(due - now, 0) + math.floor(ahead / limit.quota) * limit.window)
  end
  local filling = 0
  if limit.rate > 0 then
    filling = (min(limit.cost, limit.burst) + ahead * limit.cost - tokens(b, now)) / limit.rate * SECOND
    if term or filling > call.lead then consider('rate', filling) end
  end
  if term then return term, longest end
  local cap, name = cap_of(b)
  local kept_free = now >= s.handed_at + handover_gap(b) and min(ahead, 1) or 0
  if cap > 0 and cap <= b.in_flight + kept_free then return name, 0 end
  return nil, filling > 1 and filling or 0
end

local function book(b, at)
  local s, limit = b.s, b.limit
  if limit.rate > 0 then
    s.tokens, s.filled_at, s.rate, s.burst = tokens(b, at) - limit.cost, at, limit.rate, limit.burst
  end
  if limit.quota > 0 then
    redis.call('ZREMRANGEBYSCORE', b.sends, '-inf', now - limit.window)
    record_send(b, call.lease, at)
  end
  if s.admitted > 0 then
    s.mean_gap = s.mean_gap + (at - s.sent_at - s.mean_gap) / min(s.admitted, 16)
  else
    s.since = at
  end
  local due = s.paced_at + s.pace.gap
  s.paced_at = (due <= at and at - due < s.pace.gap / 2) and due or at
  s.sent_at, s.draw, s.admitted = max(s.sent_at, at), call.draw, s.admitted + 1
  lease(b, call.lease)
end
