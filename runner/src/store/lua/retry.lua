-- Dead -> waiting, with all its attempts again. Its history, steps and unapplied effects stay.
--
-- KEYS   the queue
-- ARGV   ids
-- Reply  for each, 'retried', or why not: 'waiting', 'running' or 'missing'

local q = queue(1)
proceed_when_full(q)

local function retry(id)
  local record = call('HGET', q.details, 'dead' .. id)
  if not (record and is_record(record, 0)) then
    return find_waiting(q, id) and 'waiting' or call('HEXISTS', q.running, id) == 1 and 'running' or 'missing'
  end
  call('ZREM', q.dead, id)
  call('HDEL', q.details, 'dead' .. id, 'cause' .. id)
  local job = decode(record, 0)
  job.attempts = 0
  -- A job that has committed is past being replaced or cancelled by its key.
  if job.key ~= '' and not has(job, UNFINISHED) then
    call('HSETNX', q.holders, 'key' .. job.key, id)
  end
  line_up(q, new_position(q, id, now), job)
  return 'retried'
end

local replies = {}
for i, id in ipairs(ARGV) do
  replies[i] = retry(id)
end
return replies
