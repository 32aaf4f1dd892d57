-- Cron source -> waiting. Every runner offers each tick, and the first to do so moves the cursor.
--
-- KEYS   the queue
-- ARGV   the cursor's field; then, to offer a tick, the cursor as it was read, the tick's time, a
--        nonce and the job's body
-- Reply  {the cursor, now, 1 if ticks are being taken}

local q = queue(1)
local field, seen, tick, nonce, body = unpack(ARGV)
local last, paused, deployed, overshoot = unpack(call('HMGET', q.meta, field, 'paused', 'deployed', 'overshoot'))
-- A full Redis takes ticks too, since one may be the job that cleans up. A held queue would only pile them up.
local is_held = proceed_when_full(q) and (tonumber(overshoot) or 0) > MAX_OVERSHOOT
local taking = deployed == '1' and not paused and not is_held

if not last then
  last = now
  call('HSET', q.meta, field, last)
elseif taking and last == seen and tonumber(tick) <= now then
  last = tick
  add_from_source(q, tonumber(tick), nonce, body)
  call('HSET', q.meta, field, last)
end
return { last, now, taking and 1 or 0 }
