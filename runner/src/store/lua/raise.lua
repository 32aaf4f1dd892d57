-- Raises a queue from layout 1 to layout 2. It is safe to repeat.
--
-- KEYS   the queue
-- Reply  1 if it is to be called again
--
-- A runner of layout 1 reads the layout only at its start, so one that was frozen may wake at any
-- time. Each of its scripts that could harm a record uses `parked`, `running` or `leases` before it
-- writes. Those three therefore move, and leave a string behind on which such a script fails.

local q = queue(1)
proceed_when_full(q)

if q.layout == 1 then
  local old = q
  call('HSET', q.meta, 'layout', 2, 'raising', 0)
  q = queue(1)
  for _, key in ipairs({ 'parked', 'running', 'leases' }) do
    if call('EXISTS', old[key]) == 1 then
      call('RENAME', old[key], q[key])
    end
    call('SET', old[key], 'this queue is in layout 2')
  end
  -- A runner of layout 1 may have retried some of these, and left them in the set.
  for _, id in ipairs(call('ZRANGE', q.blocked, 0, -1)) do
    if call('HEXISTS', q.details, 'dead' .. id) == 0 or call('ZSCORE', q.dead, id) then
      call('ZREM', q.blocked, id)
    end
  end
end

-- Layout 1 keeps blocked jobs among the dead, and has no index of the jobs that lost their keys.
local function refile(field, value)
  local kind, id = sub(field, 1, -ID - 1), sub(field, -ID)
  if kind == 'dead' and is_record(value, 0) and has(decode(value, 0), COMMITTED) then
    call('ZADD', q.blocked, 'NX', call('ZSCORE', q.dead, id) or now, id)
    call('ZREM', q.dead, id)
  elseif kind == 'place' then
    local job = find_waiting(q, id)
    if job and job.key ~= '' and call('HGET', q.holders, 'key' .. job.key) ~= id then
      index_keyless(q, job)
    end
  end
end

local scan = call('HGET', q.meta, 'raising')
if not scan then
  return 0
end
local following, found = unpack(call('HSCAN', q.details, scan, 'MATCH', '[dp]*', 'COUNT', 500))
for i = 1, #found, 2 do
  refile(found[i], found[i + 1])
end
if following == '0' then
  call('HDEL', q.meta, 'raising')
  return 0
end
call('HSET', q.meta, 'raising', following)
return 1
