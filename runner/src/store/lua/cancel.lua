-- Waiting -> cancelled. A running job is only marked: fail.lua ends it, unless it commits first.
--
-- KEYS   the queue
-- ARGV   ids
-- Reply  for each, 'cancelled', 'marked', or why not: 'dead', 'unfinished' or 'missing'

local q = queue(1)
proceed_when_full(q)

local function cancel(id)
  local job = find_waiting(q, id)
  if job and has(job, UNFINISHED) then
    return 'unfinished'
  elseif job then
    withdraw(q, job)
    return 'cancelled'
  end
  local entry = call('HGET', q.running, id)
  if is_owned(q, id, entry, '') then
    job = decode(entry, STAMP)
    mark(job, CANCELLED)
    update_running(q, entry, job)
    return 'marked'
  end
  return call('ZSCORE', q.dead, id) and 'dead' or 'missing'
end

local replies = {}
for i, id in ipairs(ARGV) do
  replies[i] = cancel(id)
end
return replies
