-- Refused workers wait in a queue for each budget (`line` in the stored state), so that they take turns.
local GRACE = SECOND / 50 -- A worker that is later than this keeps nobody waiting...
local LAPSE = SECOND -- ...and after this it loses its place.
local LONGEST_ABSENCE = 5 * SECOND -- So a dead worker's place lapses soon, however slow the rate.

-- Sets `b.ahead`, the workers that go before this one, and `b.place`, its index if it is in the queue.
local function find_place(b)
  local line = {}
  b.ahead = 0
  for _, entry in ipairs(b.s.line) do
    if entry.due + LAPSE > now then
      line[#line + 1] = entry
      if entry.worker == call.worker then
        b.place = #line
      elseif not b.place and entry.due + GRACE > now then
        b.ahead = b.ahead + 1
      end
    end
  end
  b.s.line = line
end

-- Takes or keeps a place, and gives the time until the worker should ask again.
local function join_queue(b, term, micros)
  if micros == 0 then
    -- Nobody hears of another worker's release, so the first in the queue asks a few times in a download.
    local busy = b.s.mean_busy > 0 and b.s.mean_busy or SECOND / 4
    micros = max(min(busy / 5, SECOND / 2) + 0.75 * b.ahead * handover_gap(b), SECOND / 500)
  elseif term == 'rate' then
    micros = micros - call.lead / 2
  end
  micros = math.ceil(min(max(micros, 0), LONGEST_ABSENCE))
  b.s.line[b.place or #b.s.line + 1] = {worker = call.worker, due = now + micros}
  return micros
end
