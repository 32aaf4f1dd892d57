-- Waiting or dead -> nothing, with no trace kept.
--
-- KEYS   the queue
-- ARGV   ids
-- Reply  for each, 'purged', or why not: 'running' or 'missing'

local q = queue(1)
proceed_when_full(q)

local function purge(id)
  local job = find_waiting(q, id)
  if job then
    call('ZREM', job.set, job.member)
    discard(q, job, 'cancelled', '')
  elseif call('ZSCORE', q.dead, id) then
    forget_dead(q, id)
  else
    return call('HEXISTS', q.running, id) == 1 and 'running' or 'missing'
  end
  return 'purged'
end

local replies = {}
for i, id in ipairs(ARGV) do
  replies[i] = purge(id)
end
return replies
