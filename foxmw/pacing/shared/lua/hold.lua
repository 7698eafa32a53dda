-- A hold only ever grows, and a pace gives way only to a newer one.
local b = open(1)
b.s.held_until = max(b.s.held_until, now + call.hold)
if call.pace.version > b.s.pace.version then b.s.pace = call.pace end
save(b)
