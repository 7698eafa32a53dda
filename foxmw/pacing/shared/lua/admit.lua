-- Books a request on every budget, or on none.
if call.join then enlist() end
local member = membership()
if member[1] < 0 then return {member} end

local budgets, my_turn = {}, false
for n = 1, #call.limits do
  local b = open(n)
  find_place(b)
  budgets[n], my_turn = b, my_turn or (b.place and b.ahead == 0)
end

local binding, term, longest, start = nil, nil, -1, now
for n, b in ipairs(budgets) do
  -- The first in one budget's queue skips the other queues, which could otherwise send it back and forth for ever.
  if my_turn then b.ahead = 0 end
  local name, micros = wait(b, b.ahead)
  if name and micros > longest then binding, term, longest = n, name, micros end
  start = max(start, now + math.ceil(select(2, wait(b, 0))))
end

if binding then
  local b = budgets[binding]
  local ask_in = join_queue(b, term, longest)
  save(b)
  -- Those ahead may never come, so only the budgets' own wait is certain.
  local known = longest > 0 and min(start - now, 1e15) or 0
  return {member, 'wait', binding, term, known, ask_in}
end

local room = nil
for _, b in ipairs(budgets) do
  if b.place and b.ahead == 0 then b.s.handed_at = now end
  if b.place then table.remove(b.s.line, b.place) end
  book(b, start)
  save(b)
  if b.limit.quota > 0 then room = min(room or math.huge, b.limit.quota - redis.call('ZCARD', b.sends)) end
end
local host = budgets[1]
return {member, 'go', start, host.s.admitted, host.in_flight + 1, host.s.pace.text, room or 0}
