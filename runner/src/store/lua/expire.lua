-- Expiry source -> waiting. Follows what happened to some keys, and then fires the timers that are due.
--
-- KEYS   the queue, the source's timers, its fired keys
-- ARGV   a nonce, the start of its jobs' bodies, the tenant's key prefix, the prefix to strip, 1 to fire
--        timers, then for each key its name, 'Expired' | 'Deleted' | 'Evicted' | 'Changed', and a
--        time before that
-- Reply  {ms until the next timer is due, or -1; the keys that were evicted before they had a timer}
--
-- Every runner reports every event, and a timer may get there first. So a key that has fired is
-- remembered with the time, and an expiry that may be no later than that is a repeat, unless a new
-- timer has come due since.

local MAX_FIRED = 200
local MEMORY = 3600 * 1000

local q, timers, fired = queue(1), KEYS[QUEUE_KEYS + 1], KEYS[QUEUE_KEYS + 2]
local nonce, body, tenant_prefix, strip_prefix = next_arg(), next_arg(), next_arg(), next_arg()
local most_fired = next_arg() == '1' and MAX_FIRED or 0
proceed_when_full(q)

local function fire(key, due)
  local name = sub(key, #tenant_prefix + 1)
  if sub(name, 1, #strip_prefix) == strip_prefix then
    name = sub(name, #strip_prefix + 1)
  end
  add_from_source(q, math.min(due, now), nonce, body .. name)
  call('ZADD', fired, now, key)
  call('ZREM', timers, key)
end

-- Sets the timer by the key's time to live. Gives false if the key is gone.
local function follow(key)
  local ttl, timer = call('PTTL', key), tonumber(call('ZSCORE', timers, key))
  -- It has outlived its timer, by being extended or by being made again. In the second case an
  -- expiry is yet to be reported, and that is no repeat.
  if ttl ~= -2 and timer and timer <= now then
    call('ZREM', fired, key)
  end
  if ttl >= 0 then
    call('ZADD', timers, now + ttl + 1, key)
  elseif ttl == -1 then
    call('ZREM', timers, key)
  end
  return ttl ~= -2
end

local unseen = {}
while more_args() do
  local key, event, since = next_arg(), next_arg(), tonumber(next_arg())
  if event == 'Expired' then
    local timer = tonumber(call('ZSCORE', timers, key))
    local is_news = since > now - MEMORY and (tonumber(call('ZSCORE', fired, key)) or 0) < since
    if is_news or timer and timer <= now then
      fire(key, timer or now)
    end
  end
  local is_gone = not follow(key)
  if is_gone and event == 'Deleted' then
    call('ZREM', timers, key)
  elseif is_gone and event == 'Evicted' and not call('ZSCORE', timers, key) then
    if (tonumber(call('ZSCORE', fired, key)) or 0) < since then
      unseen[#unseen + 1] = key
    end
  end
end

local due = call('ZRANGEBYSCORE', timers, '-inf', now, 'WITHSCORES', 'LIMIT', 0, most_fired)
for i = 1, #due, 2 do
  if not follow(due[i]) then
    fire(due[i], tonumber(due[i + 1]))
  end
end

local forgotten = math.min(1000, call('ZCOUNT', fired, '-inf', now - MEMORY))
if forgotten > 0 then
  call('ZREMRANGEBYRANK', fired, 0, forgotten - 1)
end

local next_due = call('ZRANGE', timers, 0, 0, 'WITHSCORES')[2]
return { next_due and math.max(0, next_due - now) or -1, unseen }
