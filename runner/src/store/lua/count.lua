-- A queue's figures at one instant. MULTI would do, but a full Redis refuses it.
--
-- KEYS   the queue
-- Reply  {waiting, running, dead, done, failed, paused}

local q = queue(1)
local done, failed, paused = unpack(call('HMGET', q.meta, 'done', 'failed', 'paused'))

return {
  call('ZCARD', q.waiting) + call('ZCARD', q.parked), call('HLEN', q.running), call('ZCARD', q.dead),
  done or 0, failed or 0, paused or 0,
}
