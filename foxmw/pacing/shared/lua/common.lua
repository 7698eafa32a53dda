-- Goes before every script. Times are whole microseconds on Redis's clock.
-- KEYS: the fleet's two keys, then three for each budget. ARGV[1]: the call, as JSON.
local call = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local WORKERS, ALIVE = KEYS[1], KEYS[2]
local SECOND = 1000000
local MEMORY = 60 * SECOND -- Crawl-delay counts from a send that was made before it was known.
local PACE_MEMORY = 600 * SECOND
local max, min = math.max, math.min

local function millis_until(till) return math.ceil(min(max(till - now, 1), 1e15) / 1000) end

local function keep(key, till)
  if redis.call('PTTL', key) < millis_until(till) then redis.call('PEXPIRE', key, millis_until(till)) end
end

-- The call's nth budget. `b.s` is its stored state, with the fields of Budget in memory.py.
local function open(n)
  local b = {key = KEYS[3 * n], leases = KEYS[3 * n + 1], sends = KEYS[3 * n + 2], limit = call.limits[n]}
  local packed = redis.call('GET', b.key)
  b.s = packed and cmsgpack.unpack(packed) or {
    admitted = 0, served = 0, refused = 0, since = 0, mean_gap = 0, mean_busy = 0, draw = 0, line = {},
    sent_at = 0, done_at = 0, paced_at = 0, held_until = 0, expires = 0,
    tokens = 0, filled_at = 0, rate = 0, burst = 0, pace = {version = 0, gap = 0, concurrency = 0, text = ''},
  }
  -- State that an earlier release stored lacks these.
  for name, value in pairs({remaining = -1, reset_at = 0, published_at = 0, handed_at = 0}) do
    b.s[name] = b.s[name] or value
  end
  redis.call('ZREMRANGEBYSCORE', b.leases, '-inf', now)
  b.in_flight = redis.call('ZCARD', b.leases)
  return b
end

local function save(b)
  local s, limit = b.s, b.limit
  local lasts = max(MEMORY, limit.delay_max, limit.rest_max, limit.window)
  if s.rate > 0 then lasts = max(lasts, (s.burst - s.tokens) / s.rate * SECOND) end
  if s.pace.version > 0 then lasts = max(lasts, PACE_MEMORY) end
  s.expires = max(s.expires, s.held_until, s.reset_at + MEMORY, max(now, s.sent_at) + lasts)
  redis.call('SET', b.key, cmsgpack.pack(s), 'PX', millis_until(s.expires))
end

local function lease(b, name)
  redis.call('ZADD', b.leases, now + call.lease_time, name)
  keep(b.leases, now + call.lease_time)
end

local function record_send(b, name, at)
  redis.call('ZADD', b.sends, at, name)
  keep(b.sends, at + b.limit.window + MEMORY)
end

-- WORKERS is in order of name, which ranks the fleet, and ALIVE in order of expiry.
local function enlist()
  for _, dead in ipairs(redis.call('ZRANGEBYSCORE', ALIVE, '-inf', now)) do
    redis.call('ZREM', WORKERS, dead)
    redis.call('ZREM', ALIVE, dead)
  end
  redis.call('ZADD', WORKERS, 0, call.worker)
  redis.call('ZADD', ALIVE, now + 3 * call.lease_time, call.worker)
  keep(WORKERS, now + 10 * MEMORY)
  keep(ALIVE, now + 10 * MEMORY)
end

-- The worker's rank (-1 if Redis does not know it), the fleet's size, the time, and the last time by which
-- every worker had been told the fleet's size.
local function membership()
  redis.call('ZADD', ALIVE, 'XX', now + 3 * call.lease_time, call.worker)
  local oldest = redis.call('ZRANGE', ALIVE, 0, 0, 'WITHSCORES')[2] or 0
  local rank = redis.call('ZRANK', WORKERS, call.worker) or -1
  return {rank, redis.call('ZCARD', WORKERS), now, oldest - 3 * call.lease_time}
end
