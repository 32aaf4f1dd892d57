-- Adds what one runner did in the step that has just ended to each of a queue's charts.
--
-- KEYS   the charts, the finest first
-- ARGV   the due rows of table sources; attempts done, attempts failed, their ms of run time,
--        attempts whose lateness is known, their ms of lateness; then for each chart its step in ms
--        and the points that it keeps
-- Reply  now in ms
--
-- A chart is a list of points, the newest first, with none for a step in which nothing changed.
-- Its reads arm the wake-ups, so an idle queue is not sampled.

local CHART_FORMAT = 1
local POINT = '>BI6I4I4I4I4dI4d' -- format, start, due at the end, most due, then the five sums

due = due + tonumber(next_arg())
local sums = {}
for i = 1, 5 do
  sums[i] = tonumber(next_arg())
end
local moment = now - ARGV[cursor + 1] / 2
call('HEXISTS', q.meta, 'done')

for n = QUEUE_KEYS + sources + 1, #KEYS do
  local step, kept = tonumber(next_arg()), tonumber(next_arg())
  local start, newest = moment - moment % step, call('LINDEX', KEYS[n], 0)
  local last = newest and #newest == struct.size(POINT) and { struct.unpack(POINT, newest) }
  if sums[1] + sums[2] == 0 and due == (last and last[3] or 0) then
    break
  elseif last and last[2] >= start then
    last[3], last[4] = due, math.max(last[4], due)
    for i = 1, #sums do
      last[4 + i] = last[4 + i] + sums[i]
    end
    call('LSET', KEYS[n], 0, pack(POINT, unpack(last, 1, 4 + #sums)))
  else
    call('LPUSH', KEYS[n], pack(POINT, CHART_FORMAT, start, due, due, unpack(sums)))
    call('LTRIM', KEYS[n], 0, kept)
  end
end
return now
