-- A queue's figures at one instant. MULTI would do, but a full Redis refuses it.
--
-- KEYS   the queue
-- Reply  {waiting, running, dead, blocked, done, failed, paused, 1 if claims wait for Redis to have
--        free memory, now in ms}

local q = queue(1)
local done, failed, paused, overshoot = unpack(call('HMGET', q.meta, 'done', 'failed', 'paused', 'overshoot'))

return {
  call('ZCARD', q.waiting) + call('ZCARD', q.parked), call('HLEN', q.running), call('ZCARD', q.dead),
  call('ZCARD', q.blocked), done or 0, failed or 0, paused or 0,
  (tonumber(overshoot) or 0) > MAX_OVERSHOOT and 1 or 0, now,
}
